"""The features as one would make them from OpenCV, scikit-image and vectorised NumPy.

Each takes one image. In float64 they are also the reference for the error column.
"""

from functools import cache

import cv2
import numpy as np
import skimage.feature

import fastlbp

_CLOCKWISE = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))
_TRANSITIONS = np.bitwise_count(np.arange(256) ^ (np.arange(256) >> 1 | np.arange(256) << 7 & 255))
_U2 = np.where(_TRANSITIONS <= 2, np.cumsum(_TRANSITIONS <= 2) - 1, 58).astype(np.uint8)


def _neighbours(image):
    padded, (height, width) = cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REPLICATE), image.shape
    return [padded[y : y + height, x : x + width] for y, x in _CLOCKWISE]


def _pattern(image, compare):
    code = np.zeros(image.shape, np.uint8)
    for neighbour in _neighbours(image):
        code += code
        code += compare(neighbour, image)
    return code


@cache
def _block_starts(shape, side, bins):
    rows, columns = (np.arange(length // side * side) // side for length in shape)
    return (rows[:, np.newaxis] * (columns[-1] + 1) + columns) * bins


def _histograms(codes, side, bins):
    starts = _block_starts(codes.shape, side, bins)
    cropped = codes[: starts.shape[0], : starts.shape[1]]
    return np.bincount((starts + cropped).ravel(), minlength=starts[-1, -1] + bins)


@cache
def _filters(method, dtype):
    return method.filters().astype(dtype)


def _responses(method, image, dtype):
    dark = 255 - image.astype(dtype)
    return np.array([cv2.filter2D(dark, -1, k, borderType=cv2.BORDER_REPLICATE) for k in _filters(method, dtype)])


def lobp(method, image, dtype):
    responses = _responses(method, image, dtype)
    maps = []
    if method.name != "cbp":
        maps.append(_pattern(responses.argmax(axis=0).astype(np.uint8), np.equal))
    if method.name != "obp":
        maps.append(_pattern(responses.max(axis=0), np.greater))
    return np.concatenate([_histograms(codes, 16, 256) for codes in maps])


def lbp(method, image, dtype):
    return _histograms(_pattern(image, np.greater), 16, 256)


def _sectors(around, dtype):
    angle = np.arctan2(np.subtract(around[5], around[1], dtype=dtype), np.subtract(around[3], around[7], dtype=dtype))
    return np.rint(angle * dtype(4 / np.pi)).astype(np.int32) & 7


def wdolbp(method, image, dtype):
    codes = _sectors(_neighbours(image), dtype) * 59 + _U2.take(_pattern(image, np.greater))
    return _histograms(codes, len(image) // 4, 472)


def wld(method, image, dtype):
    around, centre = _neighbours(image), image.astype(dtype)
    angle = np.arctan2(
        cv2.boxFilter(centre, -1, (3, 3), normalize=False, borderType=cv2.BORDER_REPLICATE) - 9 * centre, centre
    )
    excitation = np.minimum((angle * dtype(24 / np.pi) + 12).astype(np.int32), 23)
    return _histograms((excitation >> 2 << 5) + (_sectors(around, dtype) << 2) + (excitation & 3), len(image) // 4, 192)


def hog(method, image, dtype):
    side = len(image) // 4
    return skimage.feature.hog(image.astype(dtype), 9, (side, side), (2, 2))


def code_bits(method, image, dtype):
    """OpenCV's filters, then the method's own NumPy rule for its bits."""
    views = [image]
    if isinstance(method, fastlbp.Elastic):
        middle, turns = ((len(image) - 1) / 2,) * 2, method.turn * (np.arange(method.views) - method.views // 2)
        matrices = [cv2.getRotationMatrix2D(middle, turn, 1) for turn in turns]
        views = [cv2.warpAffine(image.astype(dtype), m, image.shape, borderMode=cv2.BORDER_REPLICATE) for m in matrices]
    responses = np.array([_responses(method, view, dtype)[:, 2::4, 2::4] for view in views], np.float32)
    return method._bits(responses)


EXTRACTORS = {"lobp": lobp, "obp": lobp, "cbp": lobp, "lbp": lbp, "wdolbp": wdolbp, "wld": wld, "hog": hog}


def opencv_pipeline(paths):
    """Read and extract: the first half of a verification by OpenCV."""
    method = fastlbp.LOBP()
    return [lobp(method, cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.float32).astype(np.float32) for path in paths]


def compare_hist(a, b):
    return [[cv2.compareHist(p, q, cv2.HISTCMP_CHISQR_ALT) for q in b] for p in a]
