from fastlbp.evaluation.inspection import *  # noqa: F403
