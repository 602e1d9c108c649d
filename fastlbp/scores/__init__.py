"""Score files: their formats, reading them a block at a time, rating them, and writing our own."""
