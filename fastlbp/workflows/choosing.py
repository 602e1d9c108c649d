from fastlbp.methods.choice import *  # noqa: F403
