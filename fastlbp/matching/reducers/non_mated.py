from fastlbp.matching.reducers import *  # noqa: F403
