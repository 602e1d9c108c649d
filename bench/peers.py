"""Features and distances as one would make them from OpenCV, scikit-image, vectorised NumPy and plain Numba.

An extractor takes one image. In float64 they are also the histograms' reference for the error column.
"""

from functools import cache

import cv2
import numpy as np
import skimage.feature
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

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


def _at_cells(method, image, dtype):
    """The responses at the cells that are kept, and nowhere else: their patches times the filters."""
    filters, first = _filters(method, dtype), method.step // 2
    size = filters.shape[1]
    dark = cv2.copyMakeBorder(255 - image.astype(dtype), *[size // 2] * 4, cv2.BORDER_REPLICATE)
    patches = sliding_window_view(dark, (size, size))[first :: method.step, first :: method.step]
    return (filters.reshape(len(filters), -1) @ patches.reshape(-1, size * size).T).reshape(-1, *patches.shape[:2])


def code_bits(method, image, dtype):
    """BLAS for the filters, then the method's own NumPy rule for its bits."""
    views, middle = [image], ((len(image) - 1) / 2,) * 2
    if (count := method.search().views) > 1:
        matrices = [cv2.getRotationMatrix2D(middle, method.turn * (view - count // 2), 1) for view in range(count)]
        views = [cv2.warpAffine(image.astype(dtype), m, image.shape, borderMode=cv2.BORDER_REPLICATE) for m in matrices]
    return method.binarise(np.array([_at_cells(method, view, dtype) for view in views], np.float32))


EXTRACTORS = {"lobp": lobp, "obp": lobp, "cbp": lobp, "lbp": lbp, "wdolbp": wdolbp, "wld": wld, "hog": hog}


def opencv_pipeline(paths):
    """Read and extract: the first half of a verification by OpenCV."""
    method = fastlbp.LOBP()
    return [lobp(method, cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), np.float32).astype(np.float32) for path in paths]


def compare_hist(a, b):
    return [[cv2.compareHist(p, q, cv2.HISTCMP_CHISQR_ALT) for q in b] for p in a]


_TERMS = {
    "chi2": lambda total, p, q: total + (p - q) * (p - q) / (abs(p) + abs(q) + np.float32(1e-30)),
    "cityblock": lambda total, p, q: total + abs(p - q),
    "euclidean": lambda total, p, q: total + (p - q) * (p - q),
    "minkowski": lambda total, p, q: total + (p - q) * (p - q) * abs(p - q),
    "chebyshev": lambda total, p, q: max(total, abs(p - q)),
}


@cache
def numba_loop(metric):
    """The loop that a user would write, with fast mathematics. Like every peer, it is credited with all threads."""
    fold, root = njit(_TERMS[metric], inline="always"), {"euclidean": 2, "minkowski": 3}.get(metric, 1)

    @njit(fastmath=True, error_model="numpy")
    def distances(a, b):
        out = np.empty((len(a), len(b)))
        for i in range(len(a)):
            for j in range(len(b)):
                total = a.dtype.type(0)
                for k in range(a.shape[1]):
                    total = fold(total, a[i, k], b[j, k])
                out[i, j] = total if root == 1 else np.sqrt(total) if root == 2 else np.cbrt(total)
        return out

    return distances
