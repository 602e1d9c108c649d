"""Fast, exact palmprint and hand-vein recognition."""

import lazy_loader

__version__ = "0.3.0"

# The names are listed in the stub, and imported on first use, so that `fastlbp --help` does not wait for Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
