"""Decisions on single captures, and the gallery of enrolled hands that they are made against."""
