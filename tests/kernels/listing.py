import importlib
import pkgutil

import fastlbp.kernels
from fastlbp.kernels.jit import Kernel


def every_kernel():
    """By their full names."""
    return {
        f"{module.name}.{name}": value
        for module in pkgutil.walk_packages(fastlbp.kernels.__path__, "fastlbp.kernels.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Kernel)
    }
