import sys

from fastlbp.matching.walk import *  # noqa: F403

sys.modules[__name__] = sys.modules["fastlbp.matching.walk"]  # so that tests can patch its constants
