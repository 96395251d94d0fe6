"""Compare sets of feature vectors with the Dimension Amnesic Pyramid Match Kernel."""

import lazy_loader

# The public names are listed in __init__.pyi and load on first use, so the command starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
