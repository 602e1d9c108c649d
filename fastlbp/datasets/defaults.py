from fastlbp.datasets.loading import default_preset, default_roi  # noqa: F401
