"""Explicit vectors: the instructions that kernels are written in."""
