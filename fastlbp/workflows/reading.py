from fastlbp.store.reader import *  # noqa: F403
