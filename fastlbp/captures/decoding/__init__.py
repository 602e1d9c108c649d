"""Reads the pixels of image files."""
