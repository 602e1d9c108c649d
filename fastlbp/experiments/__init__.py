"""Whole experiments on a database: `evaluate`, `inspect`, and the two papers."""
