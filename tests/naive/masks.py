"""Elastic's distance with masks, in plain float64. Codes are (views, planes, rows, columns); masks have no planes."""

from itertools import product

import numpy as np


def block_members(y, x, shape, blocks):
    """Shaped (blocks², cells): which cells lie in each block of 2×2 patches."""
    down, across = ((2 * at + 1) * (blocks + 1) // (2 * side) for at, side in zip((y, x), shape, strict=True))
    return np.array([np.isin(down - i, (0, 1)) & np.isin(across - j, (0, 1)) for i, j in np.ndindex(blocks, blocks)])


def searched(codes, masks, blocks, shift, penalty=0.01, step=4):
    """The mean of each block's least cost, where a bit that either image masks costs a third."""
    rows, columns = shape = masks[0].shape[-2:]
    y, x = np.nonzero(np.indices(shape).sum(axis=0) % 2 == 0)
    members = block_members(y, x, shape, blocks)
    best = np.ones(len(members))
    for dy, dx in product(range(-shift, shift + 1), repeat=2):
        if dy**2 + dx**2 > max(shift * (shift + 1), 18):
            continue
        places = np.array([y - (-dy // 2), x - (-dx // 2), y - dy // 2, x - dx // 2])
        inside = ((places >= 0) & (places < np.array([[rows], [columns]] * 2))).all(axis=0)
        (ay, ax, by, bx), member = places[:, inside], members[:, inside]
        for a, b, mask_a, mask_b in zip(codes[0], codes[1][::-1], masks[0], masks[1][::-1], strict=True):
            cells = np.where(mask_a[ay, ax] | mask_b[by, bx], 1 / 3, (a[:, ay, ax] != b[:, by, bx]).mean(axis=0))
            with np.errstate(invalid="ignore"):  # a block may have no cell left
                best = np.fmin(best, member @ cells / member.sum(axis=1) + penalty * (dy**2 + dx**2) * (step / 16) ** 2)
    return best.mean()


def worth(length, blocks):
    """Along one axis: the blocks that hold each cell, a little more at the border, in whole 32nds."""
    patches = (2 * np.arange(length) + 1) * (blocks + 1) // (2 * length)
    holders = sum(np.isin(patches - block, (0, 1)).astype(int) for block in range(blocks))
    return np.rint(32 * holders / np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 0.2)


def distance(codes, masks, weights, blocks, shift, power):
    """The first three are pairs."""
    first, second = (mask[len(mask) // 2] for mask in masks)
    if (first & second).mean() > 0.07 or max(first.mean(), second.mean()) > 0.27:
        lost = np.average(first | second, weights=np.outer(*(worth(side, blocks) for side in first.shape)))
        agreement = 1 / 2 - searched(codes, masks, blocks, shift) - (1 / 2 - 1 / 3) * lost
        unweighted = np.clip(1 / 2 - agreement / max(1 - lost, 0.2) ** power, 0, 0.99)
    else:
        unweighted = searched(codes, np.zeros_like(masks), blocks, shift)
    return 1 / 2 - (1 / 2 - unweighted) * max(weights)
