from fastlbp.datasets.manifest import read_pair_list  # noqa: F401
