"""Results as text, tables, figures and score files."""
