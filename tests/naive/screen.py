"""The rough distance of the screen before `elastic`, one bit at a time."""

import numpy as np


def rough_distance(probe, enrolled, poses):
    """`probe` is (views, planes, h, w), `enrolled` is (planes, h, w), and a pose is (view, dy, dx)."""
    planes, height, width = enrolled.shape
    view, dy, dx = np.transpose(poses)
    costs = np.zeros((len(poses), 15, 15), int)
    for i, j in np.ndindex(30, 30):
        if (i + j) % 2 == 0:
            continue
        y, x = 1 + i * (height - 2) // 30, 1 + j * (width - 2) // 30
        moved_y, moved_x = np.clip(y + dy, 0, height - 1), np.clip(x + dx, 0, width - 1)
        for plane in (i % planes, (i + planes // 2) % planes):
            costs[:, i // 2, j // 2] += probe[view, plane, moved_y, moved_x] != enrolled[plane, y, x]
    return sum(costs[:, 3 * i : 3 * i + 6, 3 * j : 3 * j + 6].sum(axis=(1, 2)).min() for i, j in np.ndindex(4, 4))
