from fastlbp.evaluation.papers import *  # noqa: F403
