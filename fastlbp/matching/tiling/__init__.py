"""The walk over a score matrix in tiles, here or on a cluster."""
