"""Numba only: arrays in, arrays out. Callers check the arguments; nothing here does."""
