"""The coding methods in plain float64, with no bit packing. Codes are shaped (..., rows, columns)."""

from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from tests.naive.descriptors import across_and_along, gabor_bank, responses


def at_grid(image, bank, step=4):
    sampled = responses(image, bank)[:, step // 2 :: step, step // 2 :: step]
    return np.where(abs(sampled) > 1e-9, sampled, 0)


def compcode(image, step=4, **bank):
    return at_grid(image, gabor_bank(**bank), step).argmax(axis=0)


def bocv(image, step=4, **bank):
    return at_grid(image, gabor_bank(**bank), step) > 0


def ordinal(image, step=4, sigma_along=4.0, sigma_across=3.0, kernel_size=35, orientations=3):
    def lobe(theta):
        across, along = across_and_along(kernel_size, theta)
        gaussian = np.exp(-((across / sigma_across) ** 2) / 2 - (along / sigma_along) ** 2 / 2)
        return gaussian / gaussian.sum()

    angles = np.arange(orientations) * np.pi / 2 / orientations
    return at_grid(image, np.array([lobe(theta) - lobe(theta + np.pi / 2) for theta in angles]), step) > 0


def ebocv(image, step=4, fragile=0.08, **bank):
    """The signs, then the masks."""
    sampled = at_grid(image, gabor_bank(**bank), step)
    weakest = round(fragile * sampled[0].size)
    limits = [np.sort(abs(plane), axis=None)[weakest - 1] if weakest else -1 for plane in sampled]
    return np.array([sampled > 0, abs(sampled) <= np.reshape(limits, (-1, 1, 1))])


def hoc(image, step=4, **bank):
    whole, codes = gabor_bank(keep_mean=True, **bank), []
    for sign in (1, -1):
        halves = []
        for j, kernel in enumerate(whole):
            inside = sign * across_and_along(len(kernel), j * np.pi / len(whole))[1] > 1e-6
            halves.append(np.where(inside, kernel - kernel[inside].mean(), 0))
        codes.append(at_grid(image, np.array(halves), step).argmax(axis=0))
    return np.array(codes)


def drcc(image, step=4, blur=4.0, **bank):
    """The orientation, then the side bit. Edges are replicated once, before the blur."""
    margin = 32 * step
    blurred = gaussian_filter(np.pad(image, margin, mode="edge").astype(float), blur, radius=int(np.ceil(3 * blur)))
    rows, columns = (len(range(step // 2, side, step)) for side in image.shape)
    sampled = at_grid(blurred, gabor_bank(**bank), step)[:, 32 : 32 + rows, 32 : 32 + columns]
    winner, (y, x) = sampled.argmax(axis=0), np.indices((rows, columns))
    return np.array([winner, sampled[(winner + 1) % len(sampled), y, x] >= sampled[winner - 1, y, x]])


def unequal(a, b):
    return np.mean(a != b)


def angular(a, b, orientations=6):
    return np.minimum((a - b) % orientations, (b - a) % orientations).mean() / (orientations / 2)


def fragile_cost(a, b):
    return 0.45 * np.mean((a[0] != b[0]) & ~a[1] & ~b[1]) + 0.55 * np.mean(a[1] != b[1])


def drcc_cost(a, b):
    same = a[0] == b[0]
    return 1 - (same.mean() + (same & (a[1] == b[1])).mean()) / 2


def shifted_distance(a, b, cost=unequal, shift=3):
    rows, columns = a.shape[-2:]

    def overlap(code, dy, dx):
        return code[..., max(dy, 0) : rows + min(dy, 0), max(dx, 0) : columns + min(dx, 0)]

    moves = product(range(-shift, shift + 1), repeat=2)
    return min(cost(overlap(a, dy, dx), overlap(b, -dy, -dx)) for dy, dx in moves)


def turned(image, degrees):
    """Anticlockwise on the screen, about the middle."""
    middle = (np.array(image.shape)[:, None, None] - 1) / 2
    y, x = np.indices(image.shape) - middle
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    sources = np.array([x * sin + y * cos, x * cos - y * sin]) + middle
    return map_coordinates(image.astype(float), sources, order=1, mode="nearest")


def elastic(image, frequency, sigma, views, turn, step=4):
    bank = {"frequency": frequency, "sigma": sigma, "kernel_size": 2 * int(np.ceil(3 * sigma)) + 1}
    return np.array([bocv(turned(image, turn * (view - views // 2)), step, **bank) for view in range(views)])


def elastic_distance(a, b, blocks, shift, penalty=0.01, step=4):
    """Codes are (views, planes, rows, columns). Each moves half of a shift; every second cell is compared."""
    rows, columns = a.shape[-2:]
    y, x = np.nonzero(np.indices((rows, columns)).sum(axis=0) % 2 == 0)
    down, across = (2 * y + 1) * (blocks + 1) // (2 * rows), (2 * x + 1) * (blocks + 1) // (2 * columns)
    members = np.array([np.isin(down - i, (0, 1)) & np.isin(across - j, (0, 1)) for i, j in np.ndindex(blocks, blocks)])
    best = np.ones(len(members))
    for dy, dx in product(range(-shift, shift + 1), repeat=2):
        if dy**2 + dx**2 > max(shift * (shift + 1), 18):
            continue
        places = np.array([y - (-dy // 2), x - (-dx // 2), y - dy // 2, x - dx // 2])
        inside = ((places >= 0) & (places < np.array([[rows], [columns]] * 2))).all(axis=0)
        (ay, ax, by, bx), member = places[:, inside], members[:, inside]
        for one, other in zip(a, b[::-1], strict=True):
            with np.errstate(invalid="ignore"):  # a block may have no cell left
                costs = member @ (one[:, ay, ax] != other[:, by, bx]).mean(axis=0) / member.sum(axis=1)
            best = np.fmin(best, costs + penalty * (dy**2 + dx**2) * (step / 16) ** 2)
    return best.mean()
