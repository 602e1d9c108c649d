"""One small module for each method: its parameters, their checks, and which kernels it calls."""
