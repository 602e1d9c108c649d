"""Compiling kernels, keeping their code, and spreading their work over the cores."""
