"""Whole experiments on databases: `evaluate`, `benchmark`, `reproduce` and `inspect`."""
