from fastlbp.scores.reading import DIRECTIONS  # noqa: F401
