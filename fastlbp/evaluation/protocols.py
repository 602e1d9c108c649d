from fastlbp.evaluation.experiment import *  # noqa: F403
