"""The base of every method, and the checks of the images and maps that methods are given."""

import inspect
import math
import os
import threading
from abc import ABC
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import lru_cache, wraps
from typing import Any, ClassVar, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.captures.grey import as_grey
from fastlbp.errors import InputError, one_of, real_number, whole_number
from fastlbp.methods import METHODS, method_class
from fastlbp.threads import thread_map

_CHUNK_PIXELS = 1 << 20
OWN_DISTANCE = "own"  # this stands in place of a metric's name

# A subclass may define these steps from images to features. Each kind of method calls only some of them.
_HOOKS = ("_encode", "describe", "codes", "filters", "raw_filters", "orientation", "pixel_codes", "binarise")
_OLD_HOOKS = {"_codes": "pixel_codes", "_bits": "binarise"}  # the names that version 0.2.0 asked users to write

_locks: dict[str, Any] = {}
if hasattr(os, "register_at_fork"):  # the thread that holds a lock does not exist in a forked child
    os.register_at_fork(after_in_child=_locks.clear)


def call_alone(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a user's function from one thread at a time, and copy its result, since it may reuse its buffer."""
    with _locks.setdefault(getattr(function, "__qualname__", ""), threading.RLock()):
        result = function(*arguments, **keywords)
        if isinstance(result, list):
            with suppress(ValueError):  # the caller refuses parts of unequal sizes
                return np.array(result)
        return np.array(result) if hasattr(result, "__array__") else result


def is_users_code(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] != "fastlbp"


def _guarded(hook: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Wrap a hook of a user's class, so that it is safe to call from threads and records that it was called."""

    @wraps(hook)
    def call(self: "Method", /, *arguments: Any, **keywords: Any) -> Any:
        vars(call)["was_called"] = True
        if self.thread_safe:
            return hook(self, *arguments, **keywords)
        return call_alone(hook, self, *arguments, **keywords)

    vars(call).update(was_called=False, hook_name=name)
    return call


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """The base of every method: frozen parameters, and a way to make features.

    A subclass adds its parameters as fields, checks them in `__post_init__`, and defines `describe`. It may also
    define `distance(self, probes, references)`, which takes rows of features (n, d) and (m, d) and gives (n, m).

    Attributes
    ----------
    name : str
        The name in tables and files. The default is the name of the class, in lower case.
    metric : str or None
        The default distance. None means chi-square for counts, and Euclidean for the rest.
    thread_safe : bool
        Set it if your code keeps no buffer or other state between calls. It then runs on all threads, not on one.

    Examples
    --------
    >>> class RowMeans(fastlbp.Method):
    ...     def describe(self, image):
    ...         return image.mean(axis=1)
    >>> RowMeans().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 128)
    """

    name: ClassVar[str]
    metric: ClassVar[str | None] = None
    thread_safe: ClassVar[bool] = False
    # This is part of the cache key. Raise it whenever the same image and parameters give other features.
    version: ClassVar[int] = 1
    # These parameters change the distance but not the features.
    matching_parameters: ClassVar[tuple[str, ...]] = ()
    # Whether the method itself masks the parts that are not skin. For any other method, those parts are filled in.
    masks: ClassVar[bool] = False
    # These flaws cannot make strangers match under this method, so a decision does not refuse them.
    tolerates: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        for name in ("transform", *_HOOKS, *_OLD_HOOKS):
            hook = inspect.getattr_static(cls, name, None)
            if inspect.isfunction(hook) and is_users_code(hook) and not hasattr(hook, "was_called"):
                setattr(cls, name, _guarded(hook, name))
        for names in _OLD_HOOKS.items():  # either name overrides both, so that `super()` works with either
            for given, other in (names, names[::-1]):
                if given in vars(cls) and other not in vars(cls):
                    setattr(cls, other, vars(cls)[given])

    def __post_init__(self) -> None:  # noqa: B027
        """Check the parameters."""

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        """Make the method as it is used on "palm" or "vein" images, with any parameters changed."""
        return cls(**parameters)

    def adapted(self, preset: str, size: int) -> Self:
        """Adapt the method to ROIs of this preset and size. Parameters that were given stay as they are."""
        return self

    def changed(self, **parameters: Any) -> Self:
        """Give a copy with other values for some parameters."""
        return replace(self, **parameters) if parameters else self

    def describe(self, image: Array) -> ArrayLike:
        """Give the features of one grey image (h, w). Their shape must be the same for every image of that size."""
        raise InputError(f"{type(self).__name__} must define describe(self, image)")

    def transform(self, images: ArrayLike) -> Array:
        """Give one row of features for each of the grey images (n, h, w), or for one image (h, w)."""
        stack = image_stack(images)
        features = self._encode(stack) if len(stack) else self._encode(specimens(*stack.shape[1:])[:1])[:0]
        if not self.built_in and type(self)._encode is not Method._encode:
            self._refuse_unused_hooks()
        return features

    def _refuse_unused_hooks(self) -> None:
        """Refuse a subclass whose own hook was never called, since its features would be those of its parent."""
        for name in (*_OLD_HOOKS, *_HOOKS):
            if not getattr(hook := getattr(type(self), name, None), "was_called", True):
                raise InputError(
                    f"{type(self).__name__} defines {vars(hook)['hook_name']}(), but the class that it inherits from "
                    "makes its features without calling that. To compute features of your own, subclass fastlbp.Method "
                    "and define describe(), which can call another method's transform()"
                )

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        """Give the maps that one image goes through, by title, so that they can be drawn."""
        return {}

    def blank(self, features: Array) -> Array:
        """Mark the rows that are the features of a flat image, or the zeros of a failed capture. They match nothing."""
        return ~np.asarray(features.any(axis=1))

    def upgraded(self, features: Array, version: int) -> Array:
        """Convert stored features of an earlier `version` to the form of this one."""
        return features

    def parameters(self) -> dict[str, Any]:
        """Give every parameter by name."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def feature_parameters(self) -> dict[str, Any]:
        return {key: value for key, value in self.parameters().items() if key not in self.matching_parameters}

    @property
    def built_in(self) -> bool:
        return self.name in METHODS and type(self) is method_class(self.name)

    @property
    def own_distance(self) -> Callable[[Array, Array], ArrayLike] | None:
        """The user's `distance`, if there is one. A number of that name is only a parameter."""
        return distance if callable(distance := getattr(self, "distance", None)) else None

    def _encode(self, images: Array) -> Array:
        """Make the features of a C-contiguous stack (n, h, w), with n > 0, of uint8 or float32 from 0 to 255."""
        features = self._described(images)
        return self._from_code(features) if self._is_code(features) else features.reshape(len(images), -1)

    def _from_code(self, bits: Array) -> Array:
        raise InputError(
            f"{self.name} gives planes of bits. Subclass fastlbp.methods.coding.CodingMethod to match them over "
            "shifts, or set its metric to compare them with no shifts"
        )

    def _is_code(self, features: Array) -> bool:
        """Say whether the features of some images are planes of bits, for which the user has chosen no distance."""
        return features.dtype == bool and features.ndim == 4 and not self.metric and not self.own_distance

    def _described(self, images: Array) -> Array:
        """Stack what `describe` gives for each image."""
        failed = images.max(axis=(1, 2)) == 0  # a black image is a failed capture, and gets zeros
        stand_in = specimens(*images.shape[1:])[0]
        rows = [
            _checked_features(self.name, self.describe((stand_in if black else image).copy()))
            for image, black in zip(images, failed, strict=True)
        ]
        if len(lengths := {row.size for row in rows}) > 1:
            raise InputError(
                f"{self.name} must give as many values for every image, not {min(lengths)} to {max(lengths)}"
            )
        features = np.array([row.reshape(rows[0].shape) for row in rows])
        features[failed] = 0
        return features

    # These check one parameter, and store it as a plain int or float.

    def _whole(self, name: str, low: int, high: int) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))

    def _odd(self, name: str, low: int, high: int) -> None:
        self._whole(name, low, high)
        if getattr(self, name) % 2 == 0:
            raise InputError(f"{name} must be odd, not {getattr(self, name)}")

    def _real(self, name: str, low: float, high: float) -> None:
        object.__setattr__(self, name, real_number(name, getattr(self, name), low, high))

    def _choice(self, name: str, choices: Collection[str]) -> None:
        one_of(name, getattr(self, name), choices)


def _checked_features(name: str, features: ArrayLike) -> Array:
    """Check and copy what `describe` gave for one image."""
    try:
        row = np.array(features)
    except ValueError:
        raise InputError(f"{name} must give one array for each image, not arrays of unequal sizes") from None
    if row.dtype.kind not in "buif" or not row.size:
        raise InputError(f"{name} must give an array of numbers for each image, not {row.ravel()[:3]!r}")
    return row


@lru_cache(maxsize=4)
def specimens(height: int, width: int) -> Array:
    """Give two fixed, textured images. They show what a method gives before any capture is read."""
    noise = np.random.default_rng(0).integers(0, 256, (2, height // 4 + 2, width // 4 + 2), np.uint8)
    images = np.array([cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC) for image in noise])
    images.flags.writeable = False
    return images


def image_stack(images: ArrayLike) -> Array:
    """Give grey levels shaped (n, h, w), from a stack or from one image."""
    grey = as_grey(images)
    return grey[np.newaxis] if grey.ndim == 2 else grey


def map_stack(maps: ArrayLike, what: str) -> tuple[Array, tuple[int, ...]]:
    """Give maps shaped (..., h, w) as one contiguous stack with the same values, and their shape."""
    try:
        array = np.asarray(maps)
    except ValueError as error:
        raise InputError(f"{what} must all have the same shape") from error
    if array.ndim < 2 or 0 in array.shape[-2:] or array.dtype.kind not in "buif":
        raise InputError(f"{what} must be numbers shaped (..., h, w), not {array.dtype} {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{what} hold NaN or infinity")
    substitutes = {"?": np.uint8, "e": np.float32, "g": np.float64}
    dtype = substitutes.get(array.dtype.char, array.dtype.newbyteorder("="))
    stack = np.ascontiguousarray(array, dtype).reshape(math.prod(array.shape[:-2]), *array.shape[-2:])
    return stack, array.shape


def in_chunks(encode: Callable[[Array], Array], images: Array) -> Array:
    """Encode a few images at a time, on all threads, so that the intermediate maps stay in cache."""
    size = max(1, _CHUNK_PIXELS // (images.shape[1] * images.shape[2]))
    if len(images) <= size:
        return encode(images)
    first = encode(images[:1])
    features = np.empty((len(images), *first.shape[1:]), first.dtype)

    def fill(start: int) -> None:
        features[start : start + size] = encode(images[start : start + size])

    thread_map(fill, range(0, len(images), size))
    return features
