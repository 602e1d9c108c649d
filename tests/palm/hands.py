"""Synthetic hands with their true squares."""

from functools import cache

import cv2
import numpy as np

from docs.studies.spoiling import measured
from fastlbp.captures.palm.square import Square
from fastlbp.datasets.synthetic import posed_hands


@cache
def posed():
    """Two left and two right hands, once in each of two capture sessions."""
    found = posed_hands(4, 1)
    found.hands.images.flags.writeable = False
    return found


def true_corners(index):
    left, right = posed().valleys[index] @ (1, 1j)
    return Square.behind((left + right) / 2, right - left).corners()


def coloured(grey):
    return cv2.merge([cv2.convertScaleAbs(grey, alpha=gain) for gain in (1.2, 0.9, 0.75)])


def hand_to_spoil(index):
    return measured(coloured(posed().hands.images[index]))._replace(corners=true_corners(index) @ (1, 1j))


def corner_error(found, expected):
    """The farthest that a corner is from its place, in sides of the square."""
    return np.linalg.norm(found - expected, axis=1).max() / np.linalg.norm(expected[1] - expected[0])
