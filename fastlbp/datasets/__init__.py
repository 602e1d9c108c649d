"""Reading databases: layouts, manifests, decoding, regions of interest and synthetic hands."""
