"""Whole jobs, from paths to results: all that a command does, for Python too."""
