"""Encoders that aggregate local features into one vector: projections, codebooks, mixtures and sparse codes.

Every estimator is exported here, and its module is imported on first access.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
