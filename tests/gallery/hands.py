"""Synthetic hands and galleries of them."""

from functools import cache

import numpy as np

import fastlbp
from fastlbp import FeatureSet, Gallery
from fastlbp.captures.roi import Roi

PEOPLE = 26


@cache
def palms():
    """(people, 4, 128, 128): two images from each of two capture sessions."""
    images = fastlbp.synthetic_palms(PEOPLE, 2).images.reshape(PEOPLE, 4, 128, 128)
    images.flags.writeable = False
    return images


def name(person):
    return f"person-{person:02d}"


def thumbnail(image):
    return image[::8, ::8] - image.mean()


def door(path, people=3, **options):
    """An open gallery of the first people's first capture session."""
    gallery = Gallery.create(path, **options)
    gallery.enrol_database(palm_features(range(people), gallery.method)) if people else None
    return gallery


def feature_set(method, rows, labels, seed=0):
    digests = np.random.default_rng(seed).integers(1, 2**63, len(rows), np.uint64)
    names = [f"{label}/{row}.bmp" for row, label in enumerate(labels)]
    return FeatureSet({method: rows}, names, np.array(labels), None, None, digests, "made up", Roi())


def palm_features(people, method=None):
    method = method or fastlbp.Elastic()
    rows = method.transform(palms()[list(people), :2].reshape(-1, 128, 128))
    return feature_set(method, rows, [name(person) for person in people for _ in range(2)])


def crowd(count, each=1, seed=0, prefix="crowd"):
    """BOCV templates of random bits, which are quick to make and to score. Those of a hand are alike."""
    method, rng = fastlbp.BOCV(), np.random.default_rng(seed)
    rows = np.zeros(count * each, method.transform(palms()[0, 0]).dtype)
    bits = method.packed_bits(rows)
    flips = np.bitwise_and.reduce(rng.integers(0, 256, (4, *bits.shape), np.uint8))
    bits[:] = np.repeat(rng.integers(0, 256, (count, *bits.shape[1:]), np.uint8), each, axis=0) ^ flips
    return feature_set(method, rows, [f"{prefix}-{k // each:04d}" for k in range(len(rows))], seed)
