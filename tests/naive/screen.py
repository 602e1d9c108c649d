"""The rough distance of the screen before `elastic`, one bit at a time."""

import numpy as np


def rough_distance(probe, mask, enrolled, poses):
    """`probe` is (views, planes, h, w), `mask` (views, h, w), `enrolled` (planes, h, w) and a pose (view, dy, dx)."""
    planes, height, width = enrolled.shape
    view, dy, dx = np.transpose(poses)
    costs = np.zeros((len(poses), 15, 15), int)
    for i, j in np.ndindex(15, 15):
        y, x = 2 + i * (height - 5) // 14, 2 + (2 * j + i % 2) * (width - 5) // 28
        moved_y, moved_x = np.clip(y + dy, 0, height - 1), np.clip(x + dx, 0, width - 1)
        for bit in range(4):
            plane = (2 * i + j + bit * planes // 4) % planes
            costs[:, i, j] += probe[view, plane, moved_y, moved_x] != enrolled[plane, y, x]
        costs[mask[view, moved_y, moved_x], i, j] = 2
    return sum(costs[:, 3 * i : 3 * i + 6, 3 * j : 3 * j + 6].sum(axis=(1, 2)).min() for i, j in np.ndindex(4, 4))
