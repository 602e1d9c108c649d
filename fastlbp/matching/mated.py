from fastlbp.matching.pairs import *  # noqa: F403
