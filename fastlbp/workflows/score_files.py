from fastlbp.scores.matrix import score_matrix  # noqa: F401
