"""Seeded inputs for the tests of methods, matching and evaluation."""

import numpy as np
from scipy.ndimage import gaussian_filter


def textures(count, height, width, seed=0):
    """Blobs and noise, as uint8."""
    random = np.random.default_rng(seed)
    blobs = gaussian_filter(random.normal(0, 250, (count, height, width)), (0, 2, 2))
    return (128 + blobs + random.normal(0, 8, blobs.shape)).clip(0, 255).astype(np.uint8)


def sparse_counts(count, bins, seed=0):
    random = np.random.default_rng(seed)
    return (random.geometric(0.2, (count, bins)) * (random.random((count, bins)) < 0.4)).astype(np.uint16)


def population(identities=60, bins=24, level=3.0, seed=0):
    """Counts, labels and sessions in no order, 1 to 9 images for each identity. Low counts give many ties."""
    random = np.random.default_rng(seed)
    ids = random.permutation(np.repeat(np.arange(identities), random.integers(1, 10, identities)))
    counts = random.poisson(random.gamma(2, level / 2, (identities, bins))[ids]).astype(np.uint16)
    return counts, np.char.add("hand", ids.astype(str)), random.integers(1, 4, len(ids))
