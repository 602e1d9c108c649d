from fastlbp.evaluation.diagnosis import *  # noqa: F403
from fastlbp.report.text import warnings_of  # noqa: F401
