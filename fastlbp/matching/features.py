from fastlbp.matching.comparison import *  # noqa: F403
