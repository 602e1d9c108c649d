"""Kernels from two sets of features to a tile of distances."""
