"""Reads the score files of this and other tools, a block at a time."""
