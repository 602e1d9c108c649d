"""Kernels that measure or move an image's pixels, before any method sees them."""
