"""The measurements that judge a capture, in plain float64."""

from itertools import product

import numpy as np


def survey(image):
    pixels = image.astype(float)
    padded = np.pad(pixels, ((0, 1), (0, 1)), "edge")
    across, down = abs(padded[:-1, 1:] - pixels), abs(padded[1:, :-1] - pixels)
    diagonal = pixels[::2, ::2] - pixels[::2, 1::2] - pixels[1::2, ::2] + pixels[1::2, 1::2]
    return {
        "level": pixels.reshape(32, 4, 32, 4).mean(axis=(1, 3)),
        "step": np.maximum(across, down).reshape(32, 4, 32, 4).max(axis=(1, 3)),
        "grain": abs(diagonal).mean() / 2,
        "ties": (across == 0).mean(),
    }


def redundancy(responses, mask, reach=4):
    signs = np.where(responses > 0, 1.0, -1.0) * ~mask
    padded, total = np.pad(signs, ((0, 0), (reach, reach), (reach, reach))), 0.0
    for y, x in product(range(2 * reach + 1), repeat=2):
        moved = padded[:, y : y + 32, x : x + 32]
        pairs = max(np.count_nonzero(signs[0] * moved[0]), 1)
        total += ((np.einsum("pyx,qyx->pq", signs, moved) / pairs) ** 2).sum()
    return total / len(signs)
