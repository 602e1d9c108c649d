"""Fast, exact palmprint and hand-vein recognition."""

__version__ = "0.1.0"
