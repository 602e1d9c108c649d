"""Signatures of users' methods, by which galleries and feature files notice that a method has been edited."""

import json
from hashlib import shake_128

import numpy as np

from fastlbp.arrays import Array
from fastlbp.methods.base import Method
from fastlbp.methods.custom import StoredMethod

# The images on which a user's method is tried: the side of their squares, their darkest level and their range.
# They must never change, because stored signatures depend on them.
_TRIAL_IMAGES = (1, 0, 256), (3, 10, 60), (5, 100, 60), (9, 190, 60)
_SUMS_AN_IMAGE = 64
_ROUNDING = 1e-3  # of the sums' spread: what another processor or library may change
_FLIPPED_SUMS = 2  # rounding may also flip a bit or a code, and that changes a sum by more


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
