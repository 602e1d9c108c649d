"""The judgement of a capture."""
