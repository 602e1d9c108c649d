"""The survey of one 128×128 image in plain float64, under the names of its fields."""

import numpy as np
from scipy.ndimage import correlate1d, grey_closing, maximum_filter, minimum_filter, uniform_filter
from scipy.special import comb

LAGS = [(0, 2), (1, 2), (1, 1), (2, 1), (2, 0), (2, -1), (1, -1), (1, -2)]
NO_SIGN = 2e-3


def blocks(image, height, width=None):
    """Shaped (rows, columns, pixels of a block)."""
    width = width or height
    rows, columns = len(image) // height, image.shape[1] // width
    return image.reshape(rows, height, columns, width).swapaxes(1, 2).reshape(rows, columns, -1)


def binomial(image, size):
    taps = comb(size - 1, np.arange(size)) / 2 ** (size - 1)
    return correlate1d(correlate1d(image, taps, 0, mode="nearest"), taps, 1, mode="nearest")


def steps(image):
    """From each pixel to the next on its right, and +1 or −1 where that passes both neighbouring steps by 6."""
    differences = np.diff(np.pad(image, ((0, 0), (1, 2)), "edge"))
    before, step, after = differences[:, :-2], differences[:, 1:-1], differences[:, 2:]
    return step, 1 * (step >= np.maximum(before, after) + 6) - 1 * (step <= np.minimum(before, after) - 6)


def diagonals(image):
    return abs(blocks(image, 2) @ [1, -1, -1, 1])


def crossings(band):
    signs, (y, x), shares = band > NO_SIGN, np.indices(band.shape), []
    for down, right in LAGS:
        inside = (y + down < len(band)) & (x + right >= 0) & (x + right < len(band))
        shares.append(np.mean(signs[inside] != signs[y[inside] + down, x[inside] + right]))
    return shares


def survey(image):
    image = image.astype(float)
    level, half = blocks(image, 4).mean(axis=2), blocks(image, 2).mean(axis=2)
    narrow = binomial(half, 3)
    band = narrow - binomial(narrow, 7)
    middle, strength = band[4:-4, 4:-4], blocks(abs(band), 2).mean(axis=2)
    (across, sharp_across), (down, sharp_down) = steps(image), steps(image.T)
    closed = grey_closing(level, 3, mode="nearest")
    most, least = maximum_filter(closed, 3, mode="nearest"), minimum_filter(closed, 3, mode="nearest")
    power = abs(np.fft.fft2(np.where(middle > NO_SIGN, 1, -1))) ** 2 / 56**4
    fourth = [correlate1d(image, [1, -4, 6, -4, 1], axis, mode="nearest")[1::4] for axis in (1, 0)]
    return {
        "level": level,
        "step": blocks(np.maximum(abs(across), abs(down.T)), 4).max(axis=2),
        "detail": uniform_filter(strength, 5, mode="nearest"),
        "local_detail": uniform_filter(strength, 3, mode="nearest"),
        "grain": uniform_filter(blocks(diagonals(image), 2).mean(axis=2), 5, mode="nearest"),
        "cliff": (most - least) / (most + 1),
        "spectrum": power[:16][:, np.arange(-16, 16)],
        "upright_edges": blocks(sharp_across, 16, 1).sum(axis=2),
        "level_edges": blocks(sharp_down.T, 1, 16).sum(axis=2),
        "crossings": [crossings(band), crossings(binomial(band, 7))],
        "flatness": abs(middle).mean() / (np.sqrt(np.mean(middle**2)) + 1 / 56**2),
        "roughness": [np.mean(abs(differences) > 6) for differences in fourth],
        "small_steps": [np.mean(across[1::4] == 0), np.mean(np.isin(abs(across[1::4]), (1, 2)))],
        "coarse_grain": 2 * diagonals(half).mean(),
    }


def quantile(values, share, skin=None):
    chosen = np.sort(values[1::2, 1::2] if skin is None else values[skin], axis=None)
    return chosen[int(share * len(chosen))]


def straight_edges(runs):
    """`runs` are (8, 128): the cells beside a column in which four runs in a row are nearly all sharp steps."""
    cells = np.zeros((32, 32), bool)
    for column, sizes in enumerate(abs(runs.astype(int)).T):
        if max(sizes[3:5]) > 12 and max(sizes[k : k + 4].sum() for k in range(5)) >= 0.88 * 64:
            for beside in (column, min(column + 1, 127)):
                cells[np.repeat(sizes > 4, 4), beside // 4] = True
    return cells


def signs(maps, veins, skin=None):
    """`maps` are one image's survey. Comparisons are made in their own type."""
    maps = maps | {"structure": maps["detail"] / (maps["grain"] + 0.02)}
    names = "level", "detail", "grain", "step", "cliff", "structure"
    level, detail, grain, step, cliff, structure = (float(quantile(maps[name], 0.6, skin)) for name in names)
    white, faint = maps["structure"] < min(0.15 * structure, 0.11), maps["detail"] < max(0.1 * detail, 0.04)
    straight = straight_edges(maps["upright_edges"]) | straight_edges(maps["level_edges"].T).T
    found = {
        "dark": (0, maps["level"] < 0.3 * level),
        "bright": (30, maps["level"] > min(1.9 * level, 253)),
        "constant": (16, (maps["step"] == 0) & (grain > 0.9)),
        "flat": (4, white | faint),
        "smeared": (48, (maps["grain"] < 0.11 * grain) & (grain > 0.9)),
        "narrow": (24, maps["local_detail"] < maps["grain"] * min(0.25 * structure, 0.11)),
        "loud": (40, maps["detail"] > (4.2 if veins else 3) * detail),
        "edge": (0, straight | (maps["step"] > max(8 * step, 20))),
        "steep": (20, (maps["step"] > max(5 * step, 20)) & veins),
        "cliff": (4, maps["cliff"] > max(3.5 * cliff, 0.37) + veins),
    }
    return {name: cells & (cells.sum() >= fewest) for name, (fewest, cells) in found.items()}


def summary(maps, bands, peaks):
    power = maps["spectrum"].astype(float)
    taken = bands * power.ravel()
    return {
        "levels": [quantile(maps["level"], share) for share in (0.3, 0.6, 0.9)],
        "detail": quantile(maps["detail"], 0.6),
        "grain": maps["grain"].mean(dtype=float),
        "powers": taken.sum(axis=1),
        "squares": (taken**2).sum(axis=1),
        "peak": max(
            peaks[y, x] * power[y - 1 : y + 1, x - 1 : x + 1].sum() for y in range(1, 16) for x in range(1, 32)
        ),
    }
