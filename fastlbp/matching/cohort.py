from fastlbp.matching.passes import *  # noqa: F403
