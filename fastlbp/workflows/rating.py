from fastlbp.scores.rating import Rating, rate_files  # noqa: F401
