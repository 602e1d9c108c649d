"""A matcher scores one tile: a block of probes against a block of references."""
