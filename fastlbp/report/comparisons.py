from fastlbp.report.sections import *  # noqa: F403
