"""Scores pairs of features: the distances, the walk over the tiles of a score matrix, and what is kept of each tile."""
