"""Kernels from images to codes and histograms."""
