from fastlbp.evaluation.systems import Distances  # noqa: F401
from fastlbp.store.reader import rows_of  # noqa: F401
