"""Methods that are not built in: a user's function or class, and how files describe it and notice its edits."""

import copy
import inspect
import json
import logging
import pickle
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import shake_128
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_128

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.methods import method_class
from fastlbp.methods.base import OWN_DISTANCE, Method, call_alone, is_users_code, specimens
from fastlbp.methods.coding import MOST_SHIFT, CodingMethod, Search, Symbol, template_form
from fastlbp.methods.histogram import HistogramMethod, flat_histograms

MethodLike = str | Method | type[Method] | Callable[[Array], ArrayLike]

_BASELINE_CELLS = 32  # the side of the built-in coding methods' grid, in an ROI of the usual size

# The images on which a user's method is tried: the side of their squares, their darkest level and their range.
# They must never change, because stored signatures depend on them.
_TRIAL_IMAGES = (1, 0, 256), (3, 10, 60), (5, 100, 60), (9, 190, 60)
_SUMS_AN_IMAGE = 64
_ROUNDING = 1e-3  # of the sums' spread: what another processor or library may change
_FLIPPED_SUMS = 2  # rounding may also flip a bit or a code, and that changes a sum by more

log = logging.getLogger("fastlbp")


@dataclass(frozen=True)
class FunctionMethod(Method):
    """A method made of a plain function. `evaluate` and `extract` make one of any function that they are given.

    Parameters
    ----------
    function : callable
        It takes one grey image (h, w) and gives an array of numbers. Booleans shaped (planes, rows, columns) make it
        a coding method, which is matched over shifts, unless it has a `metric` or a `distance`.
    distance : callable, optional
        It takes rows of features (n, d) and (m, d), and gives their distances (n, m). It must be symmetric.
    metric : str, optional
        A built-in distance. The default is chi-square for counts, and Euclidean for the rest.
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
    distance: Callable[[Array, Array], ArrayLike] | None = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"a method must be a name, a Method or a function of one image, not {self.function!r}")
        if self.distance is not None and (self.metric or not self.own_distance):
            raise InputError("distance= must be a function of two blocks of rows, and takes the place of metric=")
        own = getattr(self.function, "__name__", type(self.function).__name__)
        object.__setattr__(self, "name", self.name or own.strip("<>"))

    def __repr__(self) -> str:
        return f"FunctionMethod({self.name})"

    def describe(self, image: Array) -> ArrayLike:
        return call_alone(self.function, image)

    def _from_code(self, bits: Array) -> Array:
        return FunctionCoding.of(self, *bits.shape[1:]).templates_of(bits)

    def for_size(self, size: int) -> Method:
        """Try the function on an ROI of this size. If it gives planes of bits, give a coding method in its place."""
        if self.metric or self.distance:
            return self
        features = self._described(specimens(size, size)[:1])
        if self._is_code(features):
            return FunctionCoding.of(self, *features.shape[1:])
        if features.ndim > 2 and np.array_equal(np.unique(features), [0, 1]):
            _warn_of_plain_map(self)
        return self


@lru_cache(maxsize=1)  # a run tries its functions more than once
def _warn_of_plain_map(method: FunctionMethod) -> None:
    log.warning(
        "%s gives a map of 0 and 1, which is compared with no shifts. To match it as the coding methods are "
        "matched, return booleans shaped (planes, rows, columns)",
        method.name,
    )


@dataclass(frozen=True, kw_only=True)
class FunctionCoding(CodingMethod):
    """The coding method of a function that gives planes of bits."""

    tolerates: ClassVar[frozenset[str]] = frozenset()  # noise need not make these bits random

    source: FunctionMethod = field(repr=False)
    shape: tuple[int, int, int] = field(repr=False)  # planes, rows and columns
    step: int = field(default=1, repr=False)  # the function lays its own grid

    def __post_init__(self) -> None:
        vars(self)["name"] = self.source.name
        super().__post_init__()

    @classmethod
    def of(cls, source: FunctionMethod, planes: int, rows: int, columns: int) -> Self:
        """Make the method for this grid. It shifts as far as the baselines do, but by at most a quarter of its side."""
        if planes == rows > columns:
            raise InputError(
                f"{source.name} gives bits shaped {planes, rows, columns}, which seem to have their planes last: "
                "return np.moveaxis(bits, -1, 0), or give a FunctionMethod a metric to compare them with no shifts"
            )
        side, usual = min(rows, columns), CodingMethod.shift
        shift = min(max(usual, round(usual * side / _BASELINE_CELLS)), side // 4, MOST_SHIFT)
        return cls(source=source, shape=(planes, rows, columns), shift=shift)

    @property
    def planes(self) -> int:
        return self.shape[0]

    def describe(self, image: Array) -> ArrayLike:
        return self.source.describe(image)


def for_templates(method: Method | None, dtype: np.dtype[Any]) -> Method | None:
    """Give the method that scores features of a type. For a function, that type shows whether it is a coding method."""
    if isinstance(method, FunctionMethod) and not method.metric and (form := template_form(dtype)):
        return FunctionCoding.of(method, form[1], *form[2])
    return method


def resolved(method: MethodLike, size: int | None = None) -> Method | type[Method]:
    """Give the method, or the class, that a name or a function stands for. Given a `size`, a function is tried."""
    if isinstance(method, str):
        method = _imported(method) if ":" in method else method_class(method.strip().lower())
    if isinstance(method, type) and not issubclass(method, Method):
        raise InputError(f"{method.__name__} must be a subclass of fastlbp.Method, or a function of one image")
    kind = method if isinstance(method, Method | type) else FunctionMethod(method)
    return kind.for_size(size) if size and isinstance(kind, FunctionMethod) else kind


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


def learns(method: Any) -> bool:
    return callable(getattr(method, "fit", None))


def fitted_copy(method: Method, images: Array, labels: Array) -> Method:
    """Fit a copy of a method that learns. The user's own object must not carry anything into another run."""
    learner: Any = copy.deepcopy(method)
    returned = learner.fit(images, labels)
    fitted = learner if returned is None else returned
    try:
        hash((fitted, *fitted.parameters().values()))
    except (TypeError, AttributeError):
        raise InputError(
            f"the fit of {method.name} must return the fitted method, and keep what it learns in a plain attribute "
            "or in a field(default=None, repr=False, compare=False)"
        ) from None
    return fitted


def own_code(method: Method) -> list[Any]:
    """List the function or the classes of a method that are not the package's."""
    if isinstance(method, FunctionCoding):
        method = method.source
    if isinstance(method, FunctionMethod):
        return [method.function, method.distance] if method.distance else [method.function]
    return [kind for kind in type(method).__mro__[:-1] if is_users_code(kind) and kind.__module__ != "abc"]


def fingerprint(method: Method, results: Array) -> str | None:
    """Give a digest that changes with a user's method, or None if what the method computes cannot be cached.

    It covers the source, which shows an edit that affects only a few images. It also covers some `results` of the
    method, which show a change in another module or in a model's weights.
    """
    digest = xxh3_128(results.tobytes() + repr(vars(method).keys()).encode())
    try:
        for code in own_code(method):
            digest.update(code.__qualname__.encode() + Path(inspect.getfile(code)).read_bytes())
            if getattr(code, "__closure__", None) or "<lambda>" in code.__qualname__:
                return None  # the source does not show which lambda it is, or what a closure holds
    except (OSError, TypeError, AttributeError):
        return None
    return digest.hexdigest()


class WithCode:
    """Wraps a value, so that it is pickled with the code of users' methods, which a Dask worker cannot import."""

    def __init__(self, value: Any, methods: Iterable[Method]) -> None:
        self._value, self._methods = value, methods

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        for module in {inspect.getmodule(code) for method in self._methods for code in own_code(method)}:
            if module and "site-packages" not in getattr(module, "__file__", "site-packages"):
                cloudpickle.register_pickle_by_value(module)
        return pickle.loads, (cloudpickle.dumps(self._value),)


def description(method: Method) -> str:
    """Write as JSON all that scoring a user's features needs, so that their file opens without the code."""
    metric = OWN_DISTANCE if method.own_distance else method.metric
    about: dict[str, Any] = {"metric": metric, "matching": method.matching_parameters}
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

    @property
    def own_distance(self) -> Callable[..., NoReturn] | None:
        return self._refuse if self.metric == OWN_DISTANCE else None

    def parameters(self) -> dict[str, Any]:
        return json.loads(self.parameters_json)

    def stands_for(self, method: Method) -> bool:
        """Say whether this is the description of that method. Parameters are compared as JSON would store them."""
        theirs = json.loads(json.dumps(method.feature_parameters(), default=repr))
        return (self.name, self.version, self.feature_parameters()) == (method.name, method.version, theirs)

    def blank(self, features: Array) -> Array:
        bins = self._about.get("bins")
        return flat_histograms(features, bins) if bins else super().blank(features)

    def _refuse(self, *arguments: Any) -> NoReturn:
        what = "its code and its own distance" if self.own_distance else "its code"
        raise InputError(f"the file holds features of {self.name} without {what}: give the method as module:Name")

    def _encode(self, images: Array) -> Array:
        self._refuse()


@dataclass(frozen=True, kw_only=True)
class StoredCoding(StoredMethod, CodingMethod):
    """This stands for a user's coding method, whose templates can be scored from its description."""

    @property
    def planes(self) -> int:
        return self._about["coding"]["planes"]

    @property
    def masks(self) -> bool:  # type: ignore[override]
        return self._about["coding"]["masks"]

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


def signature_of(method: Method, size: int) -> list[float] | None:
    """Give the signature to store. A method that is random has none, since it would always seem edited."""
    signature = _signature(method, size)
    return None if is_edited(method, size, signature) else signature


def is_edited(method: Method, size: int, signature: list[float] | None) -> bool:
    """Say whether a method's signature differs from a stored one. If either is unknown, the answer is no."""
    if signature is None or (present := _signature(method, size)) is None:
        return False
    if len(present) != len(signature):
        return True
    changed = abs(np.subtract(present, signature)) > _ROUNDING * np.std(signature)
    return bool(changed.sum() > _FLIPPED_SUMS)


def _signature(method: Method, size: int) -> list[float] | None:
    """Give weighted sums of a user's method's features of some fixed images. A built-in method has none.

    Unlike a digest of the source, this changes with a closure's values, a helper or a network's weights, and stays the
    same after a new comment or a move to another folder.
    """
    if method.built_in:
        return None
    if isinstance(method, StoredMethod):
        return json.loads(method.description_json).get("signature")
    noise = _noise(size * size).reshape(size, size)
    images = [
        darkest + noise.repeat(side, 0)[:size].repeat(side, 1)[:, :size] * levels // 256
        for side, darkest, levels in _TRIAL_IMAGES
    ]
    features = method.transform(np.array(images, np.uint8))
    values = features.view(np.uint8).reshape(len(images), -1) if features.dtype.names else features
    places, weights = np.arange(values.shape[1]) % _SUMS_AN_IMAGE, _noise(values.shape[1])
    weights[weights < 128] -= 256  # of either sign, and never near 0
    return [float(total) for row in np.nan_to_num(values) for total in np.bincount(places, weights * row)]


def _noise(count: int) -> Array:
    """Give numbers from 0 to 255 that look random, and that no new version of a library can change."""
    return np.frombuffer(shake_128().digest(count), np.uint8).astype(np.int64)
