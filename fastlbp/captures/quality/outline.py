"""Tells a whole hand from a region of its skin."""

import cv2
import numpy as np

from fastlbp.arrays import Array

_LEAST_GROUND = 0.28
_LEAST_CONTRAST, _CLEAR_CONTRAST = 1.5, 2.4
_LEAST_PALM = 0.25  # its radius, of the root of the hand's area: a bar is thinner
_SOLID = 0.76  # a fist fills so much of its hull; a cover cuts a deeper notch
_FINGER_GAP = 0.18  # of the root of the hand's area


def shows_whole_hand(level: Array, detail: Array, covered: float) -> bool:
    """Whether the survey's maps of one image show a hand's outline on a ground: fingers, or a fist in the dark.

    `covered` is the share of the image that is unlike the rest.
    """
    threshold, _ = cv2.threshold(level.astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    border = np.pad(np.zeros(np.subtract(level.shape, 2), bool), 1, constant_values=True)
    ground = np.median(level[border])
    # Fingers are lit less than the palm, so the limit lies nearer the ground than Otsu's.
    limit = ground + 0.6 * (threshold - ground)
    hand = level > limit if ground <= threshold else level < limit
    if not 0.04 < hand.mean() < 0.75 or hand[border].mean() > 0.45 or hand[8:-8, 8:-8].mean() < 0.25:
        return False
    skin = np.median(level[hand])
    contrast = (skin + 1) / (np.median(level[~hand]) + 1)
    if contrast < 0.15 or (skin > 250 and contrast < 6):  # a black or white cover, on skin
        return False
    small = hand.mean() < 0.4 and max(contrast, 1 / contrast) > 2  # then the ground is taken for the skin
    if max(contrast, 1 / contrast) < _LEAST_CONTRAST or (covered < _LEAST_GROUND and not small):
        return False
    outline = max(cv2.findContours(hand.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    area, (_, (width, height), _) = cv2.contourArea(outline), cv2.minAreaRect(outline)
    palm = cv2.distanceTransform(np.pad(hand, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    # Skin around a cover can pass for a ground, so a weak outline needs a ground far plainer than skin.
    share, plainness = (0.25, 0.55) if max(contrast, 1 / contrast) > _CLEAR_CONTRAST else (0.5, 0.25)
    plain_ground = np.quantile(detail[~hand], share) < plainness * np.quantile(detail[hand], share)
    if palm < max(3, _LEAST_PALM * hand.sum() ** 0.5) or not plain_ground:
        return False
    hull = cv2.convexHull(outline)
    depths = np.array([cv2.pointPolygonTest(hull, point, True) for point in outline[:, 0].astype(float).tolist()])
    deep = depths > _FINGER_GAP * area**0.5
    fingers = (deep & ~np.roll(deep, 1)).sum() >= 2
    fist = contrast > 3 and hand.mean() < 0.63 and hand[border].mean() < 0.27 and area < 0.9 * width * height
    return bool(fingers or (fist and area > _SOLID * cv2.contourArea(hull)))
