"""Kernels that turn images into codes and histograms."""
