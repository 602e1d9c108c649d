"""The two papers' experiments and claims."""
