"""`elastic-wide` in plain float64: every pose and every block on its own."""

from itertools import product

import numpy as np
from scipy.ndimage import map_coordinates

from tests.naive.codes import bocv


def posed(image, degrees, zoom):
    """Turned anticlockwise on the screen and magnified, about the middle."""
    middle = (np.array(image.shape)[:, None, None] - 1) / 2
    y, x = (np.indices(image.shape) - middle) / zoom
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    sources = np.array([x * sin + y * cos, x * cos - y * sin]) + middle
    return map_coordinates(image.astype(float), sources, order=1, mode="nearest")


def wide_code(image, frequency, sigma, views, turn, scales, zoom):
    """Shaped (scales, views, planes, rows, columns)."""
    bank = {"frequency": frequency, "sigma": sigma, "kernel_size": 2 * int(np.ceil(3 * sigma)) + 1}
    angles, sizes = turn * (np.arange(views) - views // 2), zoom ** (np.arange(scales) - scales // 2)
    return np.array([[bocv(posed(image, angle, size), **bank) for angle in angles] for size in sizes])


def wide_distance(a, b, blocks, shift, penalty=0.0, step=4):
    """Each code goes half of the way to a pose; every second cell is compared."""
    scales, views, _, rows, columns = a.shape
    y, x = np.nonzero(np.indices((rows, columns)).sum(axis=0) % 2 == 0)
    down, across = (2 * y + 1) * (blocks + 1) // (2 * rows), (2 * x + 1) * (blocks + 1) // (2 * columns)
    members = np.array([np.isin(down - i, (0, 1)) & np.isin(across - j, (0, 1)) for i, j in np.ndindex(blocks, blocks)])

    def block_costs(one, other, dy, dx):
        places = np.array([y - (-dy // 2), x - (-dx // 2), y - dy // 2, x - dx // 2])
        inside = ((places >= 0) & (places < np.array([[rows], [columns]] * 2))).all(axis=0)
        inside &= dy**2 + dx**2 <= shift**2 + 1
        (ay, ax, by, bx), cells = places[:, inside], np.full(len(y), 0.5)
        cells[inside] = (one[:, ay, ax] != other[:, by, bx]).mean(axis=0)
        return np.minimum(members @ cells, members.sum(axis=1) / 2)

    best = 1.0
    for size, angle in product(range(1 - scales, scales), range(1 - views, views)):
        if (size + angle) % 2 and scales > 1 and views > 1:
            continue
        one = a[scales // 2 + int(np.ceil(size / 2)), views // 2 + int(np.ceil(angle / 2))]
        other = b[scales // 2 - int(np.floor(size / 2)), views // 2 - int(np.floor(angle / 2))]
        costs = {move: block_costs(one, other, *move) for move in product(range(-shift, shift + 1), repeat=2)}
        for dy, dx in product(range(1 - shift, shift), repeat=2):
            near = [costs[dy + v, dx + u] for v, u in product((-1, 0, 1), repeat=2)]
            best = min(best, np.min(near, axis=0).sum() / members.sum() + penalty * (dy**2 + dx**2) * (step / 16) ** 2)
    return best
