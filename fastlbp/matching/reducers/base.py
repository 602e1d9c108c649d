from fastlbp.matching.tiles import *  # noqa: F403
