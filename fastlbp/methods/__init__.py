"""One module for each method: its parameters, their checks, and the kernels that it calls."""

from importlib import import_module
from typing import TYPE_CHECKING

from fastlbp.errors import InputError

if TYPE_CHECKING:
    from fastlbp.methods.base import Method

# The module and the class of each method. A module is imported on use, so that listing the names does not load Numba.
METHODS = {
    "lobp": ("lobp", "LOBP"),
    "obp": ("lobp", "OBP"),
    "cbp": ("lobp", "CBP"),
    "lbp": ("lbp", "LBP"),
    "wld": ("wld", "WLD"),
    "wdolbp": ("wdolbp", "WDOLBP"),
    "hog": ("hog", "HOG"),
    "compcode": ("compcode", "CompCode"),
    "ordinal": ("ordinal", "OrdinalCode"),
    "bocv": ("bocv", "BOCV"),
    "ebocv": ("ebocv", "EBOCV"),
    "hoc": ("hoc", "HOC"),
    "drcc": ("drcc", "DRCC"),
    "elastic": ("elastic", "Elastic"),
    "elastic-wide": ("elastic_wide", "ElasticWide"),
}


def method_class(name: str) -> "type[Method]":
    """Give the class of a built-in method."""
    if name not in METHODS:
        raise InputError(
            f"there is no method {name!r}; the methods are {', '.join(METHODS)}, or your own as module:Name"
        )
    module, attribute = METHODS[name]
    return getattr(import_module(f"fastlbp.methods.{module}"), attribute)
