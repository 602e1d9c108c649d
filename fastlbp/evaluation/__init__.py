"""Protocols, rates, intervals and PCA."""
