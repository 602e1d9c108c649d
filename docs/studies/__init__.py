"""Studies of accuracy and flaws that the manual quotes. Run one with `python -m docs.studies.NAME`."""
