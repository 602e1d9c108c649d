"""The scripts that make the API reference and a figure of the manual."""
