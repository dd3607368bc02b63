"""Tasks beyond classification: retrieval, detection, segmentation and pose, each with its own metric.

Names are imported on first use, so that importing one module does not import all the others.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
