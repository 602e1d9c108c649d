from fastlbp.matching.matchers.vectors import *  # noqa: F403
