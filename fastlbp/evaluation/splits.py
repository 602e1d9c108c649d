"""Seeded divisions of each identity's images into training images and probes."""

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number

MOST_SPLITS = 1000


def _places(ids: Array, *seed: int) -> Array:
    """Each image's place in a random order of its identity's images."""
    order = np.lexsort((np.random.default_rng(seed).random(len(ids)), ids))
    places = np.empty(len(ids), np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return places


def random_splits(ids: Array, train: int, repeats: int, seed: int) -> Array:
    """The (images, repeats) mask of `train` training images for each identity, or all that it has."""
    most = np.bincount(ids).max()
    if whole_number("train", train, 1) >= most:
        raise InputError(f"{train} training images leave no probe: no identity has more than {most}")
    repeats = whole_number("repeats", repeats, 1, MOST_SPLITS)
    return np.stack([_places(ids, seed, train, repeat) < train for repeat in range(repeats)], axis=1)


def fold_splits(ids: Array, folds: int, seed: int) -> Array:
    """The (images, folds) mask of training images. An identity's only image is never a probe."""
    sizes = np.bincount(ids)
    if whole_number("folds", folds, 2, MOST_SPLITS) > sizes.max():
        raise InputError(f"{folds} folds need as many images of an identity, and none has more than {sizes.max()}")
    return (_places(ids, seed)[:, np.newaxis] % folds != np.arange(folds)) | (sizes[ids] == 1)[:, np.newaxis]
