"""What every method is: frozen parameters, a way to make features, and a description of its distance."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.captures.grey import as_grey
from fastlbp.errors import InputError, whole_number
from fastlbp.threads import thread_map

_CHUNK_PIXELS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Subclasses add their parameters as fields, and check them in `__post_init__`."""

    name: ClassVar[str]
    # Part of the cache key: raise it whenever the same image and parameters give other features.
    version: ClassVar[int] = 1
    # Parameters that change the distance but not the features.
    matching_parameters: ClassVar[tuple[str, ...]] = ()
    # Whether it keeps what is not skin out of its own features. The others get such parts filled.
    masks: ClassVar[bool] = False

    def __post_init__(self) -> None:  # noqa: B027
        """Check the parameters."""

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        """The method as it is used on "palm" or "vein" images, with any parameters changed."""
        return cls(**parameters)

    def transform(self, images: ArrayLike) -> Array:
        """Features of grey images shaped (n, h, w), one row each. One (h, w) image gives one row."""
        return self._encode(image_stack(images))

    def upgraded(self, features: Array, version: int) -> Array:
        """Stored features of an earlier `version`, as this one has them."""
        return features

    def parameters(self) -> dict[str, Any]:
        return asdict(self)

    def feature_parameters(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key not in self.matching_parameters}

    @abstractmethod
    def _encode(self, images: Array) -> Array:
        """Features of a checked stack: C-contiguous (n, h, w), uint8 or float32 on the 0–255 scale."""

    @abstractmethod
    def stages(self, image: ArrayLike) -> dict[str, Array]:
        """The maps that one image goes through, by title, for drawing."""

    @abstractmethod
    def blank(self, features: Array) -> Array:
        """Which rows are the features of a flat image. Those match nothing."""

    def _whole(self, name: str, low: int, high: int) -> None:
        object.__setattr__(self, name, whole_number(name, getattr(self, name), low, high))

    def _odd(self, name: str, low: int, high: int) -> None:
        self._whole(name, low, high)
        if getattr(self, name) % 2 == 0:
            raise InputError(f"{name} must be odd, not {getattr(self, name)}")

    def _real(self, name: str, low: float, high: float) -> None:
        object.__setattr__(self, name, real_number(name, getattr(self, name), low, high))

    def _choice(self, name: str, choices: Collection[str]) -> None:
        if not isinstance(value := getattr(self, name), str) or value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def real_number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and low <= float(value) <= high:
        return float(value)
    raise InputError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")


def image_stack(images: ArrayLike) -> Array:
    """Grey levels shaped (n, h, w), from a stack or from one image."""
    grey = as_grey(images)
    return grey[np.newaxis] if grey.ndim == 2 else grey


def map_stack(maps: ArrayLike, what: str) -> tuple[Array, tuple[int, ...]]:
    """Maps shaped (..., h, w) as one contiguous stack, with their values as they are, and their shape."""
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
    """`encode` of a few images at a time, on all threads, so that its intermediate maps stay in cache."""
    size = max(1, _CHUNK_PIXELS // (images.shape[1] * images.shape[2]))
    if len(images) <= size:
        return encode(images)
    first = encode(images[:1])
    features = np.empty((len(images), *first.shape[1:]), first.dtype)

    def fill(start: int) -> None:
        features[start : start + size] = encode(images[start : start + size])

    thread_map(fill, range(0, len(images), size))
    return features
