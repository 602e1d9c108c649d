"""Scores pairs of features: the metrics, the walk over tiles of scores, and what is kept of each tile."""
