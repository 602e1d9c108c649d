from fastlbp.scores.writing import export_scores, score_files  # noqa: F401
