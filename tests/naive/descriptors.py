"""The histogram methods in plain float64, one image at a time."""

import numpy as np
from scipy.signal import correlate

NEIGHBOURS = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]


def moved(image, dy, dx):
    """The value at (y + dy, x + dx), with the edges replicated."""
    y, x = np.indices(image.shape)
    return image[np.clip(y + dy, 0, image.shape[0] - 1), np.clip(x + dx, 0, image.shape[1] - 1)]


def across_and_along(size, theta):
    y, x = np.indices((size, size)) - size // 2
    return x * np.cos(theta) + y * np.sin(theta), y * np.cos(theta) - x * np.sin(theta)


def gabor_bank(frequency=0.0916, sigma=5.6179, kernel_size=35, orientations=6, envelope="gaussian", keep_mean=False):
    bank = []
    for j in range(orientations):
        across, along = across_and_along(kernel_size, j * np.pi / orientations)
        spread = np.pi if envelope == "printed" else 0.5
        kernel = np.exp(-spread * (across**2 + along**2) / sigma**2) * np.cos(2 * np.pi * frequency * across)
        kernel /= 2 * np.pi * sigma**2
        bank.append(kernel if envelope == "printed" or keep_mean else kernel - kernel.mean())
    return np.array(bank)


def responses(image, bank):
    dark = np.pad(255 - np.asarray(image, float), bank.shape[1] // 2, mode="edge")
    return np.array([correlate(dark, kernel, "valid") for kernel in bank])


def pattern(values, compare=np.greater):
    return sum(compare(moved(values, *offset), values) * (128 >> k) for k, offset in enumerate(NEIGHBOURS))


def histograms(codes, bins=256, block=None, grid=None):
    height, width = (block, block) if block else (side // grid for side in codes.shape)
    rows, columns = (codes.shape[0] // block, codes.shape[1] // block) if block else (grid, grid)
    cells = [codes[y * height :, x * width :][:height, :width] for y in range(rows) for x in range(columns)]
    return np.concatenate([np.bincount(cell.ravel(), minlength=bins) for cell in cells])


def lobp_of_maps(orientation, confidence, block=16):
    return np.concatenate([histograms(c, block=block) for c in (pattern(orientation, np.equal), pattern(confidence))])


def circular_lbp(image, points, radius):
    image, codes = np.asarray(image, float), 0
    for p in range(points):
        dy, dx = -radius * np.sin(2 * np.pi * p / points), radius * np.cos(2 * np.pi * p / points)
        (top, down), (left, right) = divmod(dy, 1), divmod(dx, 1)
        value = sum(
            share_y * share_x * moved(image, int(top) + y, int(left) + x)
            for y, share_y in enumerate((1 - down, down))
            for x, share_x in enumerate((1 - right, right))
        )
        codes = codes + (value - image > 1e-9) * 2**p
    return codes


def rotations(code, points):
    text = format(code, f"0{points}b")
    return [int(text[k:] + text[:k], 2) for k in range(points)]


def mapped(codes, points, mapping):
    if mapping == "none":
        return codes
    uniform = sorted({code for ones in range(points + 1) for code in rotations(2**ones - 1, points)})
    if mapping == "ri":
        classes = sorted({min(rotations(code, points)) for code in range(2**points)})
        return np.vectorize(lambda code: classes.index(min(rotations(code, points))))(codes)
    labels = {code: k if mapping == "u2" else code.bit_count() for k, code in enumerate(uniform)}
    return np.vectorize(lambda code: labels.get(code, len(uniform) if mapping == "u2" else points + 1))(codes)


def sectors(image, count=8):
    image = np.asarray(image, float)
    angle = np.arctan2(moved(image, 1, 0) - moved(image, -1, 0), moved(image, 0, 1) - moved(image, 0, -1))
    return np.floor(angle / (2 * np.pi) * count + 0.5 + 1e-12).astype(int) % count


def excitation(image, bins=24):
    image = np.asarray(image, float)
    angle = np.arctan2(sum(moved(image, *offset) - image for offset in NEIGHBOURS), image)
    return np.minimum(np.floor((angle / np.pi + 0.5) * bins + 1e-12).astype(int), bins - 1)


def wld(image, segments=6, segment_bins=4, count=8):
    segment, within = np.divmod(excitation(image, segments * segment_bins), segment_bins)
    return (segment * count + sectors(image, count)) * segment_bins + within


def wdolbp(image, count=8):
    return sectors(image, count) * 59 + mapped(pattern(np.asarray(image)), 8, "u2")
