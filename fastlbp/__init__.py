"""Fast, exact palmprint and hand-vein recognition."""

from importlib import import_module
from typing import Any

from fastlbp.errors import InputError
from fastlbp.methods.table import METHODS
from fastlbp.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

# Names are imported on first use, so that `fastlbp --help` does not wait for Numba.
_MODULES = {
    "datasets.dataset": "Dataset",
    "datasets.loading": "load_dataset",
    "captures.quality.assessment": "assess featureless",
    "captures.roi": "centroid_roi",
    "datasets.synthetic": "synthetic_palms synthetic_veins",
    "methods.base": "Method",
    "methods.histogram": "block_histograms",
    "methods.hog": "hog_orientation",
    "methods.lbp": "lbp",
    "methods.lobp": "cbp gabor_orientation obp",
    "methods.wdolbp": "wdolbp",
    "methods.wld": "wld wld_excitation wld_orientation",
    "store.extraction": "extract",
    "store.feature_file": "open_features",
    "store.feature_set": "FeatureSet",
    "matching.matrix": "cdist pdist",
    "matching.search": "Gallery search",
    "evaluation.identification": "Identification identify",
    "evaluation.pca": "PCA",
    "evaluation.rates": "Rates rates",
    "evaluation.verification": "Verification verify",
    "report.scores": "export_scores",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
_HOMES |= {name: f"methods.{module}" for module, name in METHODS.values()}

__all__ = ["InputError", "get_num_threads", "set_num_threads"]
__all__ += sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastlbp' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"fastlbp.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
