"""Verification and identification of labelled features, with their error rates and intervals."""
