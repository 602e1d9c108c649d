from fastlbp.report.document import *  # noqa: F403
