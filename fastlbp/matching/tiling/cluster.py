from fastlbp.matching.walk import *  # noqa: F403
