"""Classifiers trained by gradient descent: a `Network` trains a `Head` on `Maps`, and can fine-tune the backbones.

Names are imported on first use, so that importing one module does not import all the others.

A head is the model between a backbone's outputs and the class scores, and `Maps` extracts those outputs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
