"""Classifiers of feature vectors. Each selects its regularisation by cross-validation on its training data.

Names are imported on first use, so that importing one module does not import all the others.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
