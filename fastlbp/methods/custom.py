"""Methods that are not built in: a user's function or class, and what stands for one in a feature file."""

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_128

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.methods import method_class
from fastlbp.methods.base import Method, call_alone, specimens
from fastlbp.methods.coding import CodingMethod, Search, Symbol
from fastlbp.methods.histogram import HistogramMethod, flat_histograms

MethodLike = str | Method | type[Method] | Callable[[Array], ArrayLike]


@dataclass(frozen=True)
class FunctionMethod(Method):
    """A method made of a plain function. `evaluate` and `extract` make one of any function that they are given.

    Parameters
    ----------
    function : callable
        It takes one grey image (h, w) and gives an array of numbers.
    metric : str, optional
        The distance to use. The default is chi-square for counts, and Euclidean for the rest.
    name : str, optional
        The default is the name of the function.

    Examples
    --------
    >>> method = fastlbp.FunctionMethod(lambda image: image[::8, ::8] - image.mean(), metric="cosine", name="thumbnail")
    >>> method.transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 256)
    """

    function: Callable[[Array], ArrayLike] = field(repr=False)
    metric: str | None = field(default=None, repr=False, kw_only=True)  # type: ignore[misc]
    name: str = field(default="", repr=False, kw_only=True)  # type: ignore[misc]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a method must be a name, a Method or a function of one image, not {self.function!r}")
        own = getattr(self.function, "__name__", type(self.function).__name__)
        object.__setattr__(self, "name", self.name or own.strip("<>"))

    def __repr__(self) -> str:
        return f"FunctionMethod({self.name})"

    def describe(self, image: Array) -> ArrayLike:
        return call_alone(self.function, image)


def resolved(method: MethodLike) -> Method | type[Method]:
    """Give the method, or the class, that a name or a function stands for."""
    if isinstance(method, str):
        method = _imported(method) if ":" in method else method_class(method.strip().lower())
    if isinstance(method, Method) or (isinstance(method, type) and issubclass(method, Method)):
        return method
    if isinstance(method, type):
        raise InputError(f"{method.__name__} must be a subclass of fastlbp.Method, or a function of one image")
    return FunctionMethod(method)


def _imported(target: str) -> Any:
    module, _, name = (part.strip() for part in target.rpartition(":"))
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        imported = import_module(module)
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{target}: {module} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(str(folder))
    if not hasattr(imported, name):
        raise InputError(f"{target}: {getattr(imported, '__file__', module)} has no {name!r}")
    return getattr(imported, name)


def own_code(method: Method) -> list[Any]:
    """List the function or the classes of a method that are not the package's."""
    if isinstance(method, FunctionMethod):
        return [method.function]
    return [kind for kind in type(method).__mro__[:-1] if kind.__module__.partition(".")[0] not in ("fastlbp", "abc")]


def fingerprint(method: Method, size: int) -> str | None:
    """Give a digest that changes with a user's method, or None if the method cannot be cached.

    It covers the source, which shows an edit that affects only a few images. It also covers the features of two fixed
    images, which show a change in another module or in a model's weights.
    """
    digest = xxh3_128(method.transform(specimens(size, size)).tobytes() + repr(vars(method).keys()).encode())
    try:
        for code in own_code(method):
            digest.update(code.__qualname__.encode() + Path(inspect.getfile(code)).read_bytes())
            if getattr(code, "__closure__", None) or "<lambda>" in code.__qualname__:
                return None  # its source does not say which it is, or what it holds
    except (OSError, TypeError, AttributeError):
        return None
    return digest.hexdigest()


def description(method: Method) -> str:
    """Write as JSON all that scoring a user's features needs, so that their file opens without the code."""
    about: dict[str, Any] = {"metric": method.metric, "matching": method.matching_parameters}
    if isinstance(method, HistogramMethod) and type(method).blank is HistogramMethod.blank:
        about["bins"] = int(method.bins)
    if isinstance(method, CodingMethod):
        symbols = method.symbols()
        about["coding"] = {
            "planes": method.planes,
            "masks": method.masks,
            "symbols": [(symbol.planes, symbol.costs.tolist()) for symbol in symbols],
            "cell_cost": method.cell_cost(symbols),
            "search": method.search(),
        }
    return json.dumps(about)


@dataclass(frozen=True, kw_only=True)
class StoredMethod(Method):
    """This stands for a user's method in a feature file. No code is ever imported because a file names it."""

    name: str = ""  # type: ignore[misc]
    version: int = 1  # type: ignore[misc]
    parameters_json: str = "{}"
    description_json: str = field(default="{}", repr=False)

    def __post_init__(self) -> None:
        vars(self).update(metric=self._about["metric"], matching_parameters=tuple(self._about["matching"]))

    @cached_property
    def _about(self) -> dict[str, Any]:
        return json.loads(self.description_json)

    def parameters(self) -> dict[str, Any]:
        return json.loads(self.parameters_json)

    def stands_for(self, method: Method) -> bool:
        theirs = json.loads(json.dumps(method.feature_parameters(), default=repr))
        return (self.name, self.version, self.feature_parameters()) == (method.name, method.version, theirs)

    def blank(self, features: Array) -> Array:
        bins = self._about.get("bins")
        return flat_histograms(features, bins) if bins else super().blank(features)

    def _encode(self, images: Array) -> Array:
        raise InputError(f"the file holds features of {self.name} without its code: give the method as module:Name")


@dataclass(frozen=True, kw_only=True)
class StoredCoding(StoredMethod, CodingMethod):
    """This stands for a user's coding method, whose templates can be scored from its description."""

    @property
    def planes(self) -> int:
        return self._about["coding"]["planes"]

    @property
    def masks(self) -> bool:  # type: ignore[override]
        return self._about["coding"]["masks"]

    def filters(self) -> Array:
        return self._encode(np.empty(0))  # it raises the error that the code is missing

    def symbols(self) -> list[Symbol]:
        return [Symbol(tuple(planes), np.array(costs)) for planes, costs in self._about["coding"]["symbols"]]

    def cell_cost(self, symbols: list[Symbol]) -> int:
        return super().cell_cost(symbols) if self.masks else self._about["coding"]["cell_cost"]

    def search(self) -> Search:
        shifts, *rest = self._about["coding"]["search"]
        return Search(list(map(tuple, shifts)), *rest)

    blank = CodingMethod.blank


def stored_method(name: str, version: int, parameters: str, about: str) -> StoredMethod:
    kind = StoredCoding if "coding" in json.loads(about) else StoredMethod
    return kind(name=name, version=version, parameters_json=parameters, description_json=about)
