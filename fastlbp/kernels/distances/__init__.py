"""Kernels that compute a tile of distances between two sets of features."""
