"""Finding the 21 points of a hand in any photograph, with MediaPipe's networks.

The detector sees the whole picture, and says roughly where the palms are. The landmarker then looks at one hand, turned
upright. Its points wander by a few pixels from one view to the next, so it looks several times. A point is x + iy.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.decoding import to_grey
from fastlbp.captures.palm.networks import DETECTOR, LANDMARKER, run
from fastlbp.captures.palm.outline import eight_bit, find_hand, quantile
from fastlbp.captures.palm.square import JOINTS, POINTS, Square, sampled, upwards

Points = NDArray[np.complex128]


class _Look(NamedTuple):
    """One way to show a hand to the landmarker."""

    margin: float  # the side of the view, in extents of the hand's points
    mirrored: bool


_LOOKS = (_Look(1.6, False), _Look(1.6, True), _Look(1.36, False), _Look(1.36, True))
_LOOKS_IN_BURST = _LOOKS[2:]
_LEAST_PRESENCE, _LEAST_FIRST_PRESENCE = 0.9, 0.1  # the first view is often badly placed
_MOST_MOTION = 0.15  # of a joint between the frames of a burst, in lengths of the palm
_SAMPLES = 2  # along each side of a network's pixel
_BRIGHTEST, _BRIGHTEST_SHARE = 230, 0.995  # the level that is given to that quantile of a view
_SKIN = (1.0, 0.78, 0.66)  # red, green and blue
_SPARSE = 16  # every so many pixels are enough to say whether a picture has colour
_MIDDLE = 0.5 + 0.5j


class _Scene(NamedTuple):
    """A picture as the networks are shown it.

    They learnt from well-lit colour photographs. So each view is brightened, and a grey one is tinted like skin.
    """

    picture: NDArray
    tinted: bool

    @classmethod
    def of(cls, picture: NDArray) -> "_Scene":
        sparse = picture[::_SPARSE, ::_SPARSE]
        return cls(picture, picture.ndim == 2 or bool((sparse == sparse[..., :1]).all()))

    def pixels(self, view: Square, side: int) -> NDArray:
        """A view as an 8-bit RGB image, which is black beyond the frame. A larger picture takes no longer."""
        step = view.top / (side * _SAMPLES)
        origin = view.centre - (view.top - step) * _MIDDLE
        fine = sampled(self.picture, origin, step, 1j * step, side * _SAMPLES, cv2.BORDER_CONSTANT)
        image = eight_bit(cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA))
        planes = [to_grey(image)] * 3 if self.tinted or image.ndim == 2 else cv2.split(image)
        gain = _BRIGHTEST / max(*(quantile(plane, _BRIGHTEST_SHARE) for plane in planes), 1)
        gains = gain * np.array(_SKIN if self.tinted else (1, 1, 1))
        return cv2.merge([cv2.convertScaleAbs(plane, alpha=each) for plane, each in zip(planes, gains, strict=True)])


def find_points(picture: NDArray, before: NDArray | None = None) -> NDArray[np.float64]:
    """The (21, 2) landmarks of the largest hand in a grey or RGB picture, or NaN.

    In a burst, `before` are the landmarks of the frame before.
    """
    scene = _Scene.of(picture)
    points = None if before is None or np.isnan(before).any() else _followed(scene, before @ (1, 1j))
    if points is None:
        points = _searched(scene)
    return np.full((POINTS, 2), np.nan) if points is None else np.column_stack([points.real, points.imag])


def _followed(scene: _Scene, before: Points) -> Points | None:
    """The hand that is still nearly where it was. If it has moved far, then the view of it was badly aimed."""
    points = _steadied(scene, before, _LOOKS_IN_BURST)
    is_near = points is not None and np.abs(points - before)[JOINTS].max() <= _MOST_MOTION * abs(upwards(before))
    return points if is_near else None


def _searched(usual: _Scene) -> Points | None:
    for scene, view in _likely_hands(usual):
        rough, presence = _look(scene, view)
        if presence >= _LEAST_FIRST_PRESENCE and (points := _steadied(scene, rough, _LOOKS)) is not None:
            return points
    return None


def _steadied(scene: _Scene, points: Points, looks: Sequence[_Look]) -> Points | None:
    """The median of several looks, of which each is aimed by the one before. It is None unless most see a hand."""
    seen, misses = [], 0
    for margin, mirrored in looks:
        points, presence = _look(scene, _view_around(points, margin), mirrored)
        if presence >= _LEAST_PRESENCE:
            seen.append(points)
        elif 2 * (misses := misses + 1) >= len(looks):
            return None
    return np.median(np.real(seen), axis=0) + 1j * np.median(np.imag(seen), axis=0)


def _look(scene: _Scene, view: Square, mirrored: bool = False) -> tuple[Points, float]:
    """The landmarker's points in the picture, and how sure it is that there is a hand, from 0 to 1."""
    image = scene.pixels(view, LANDMARKER.side)
    values, presence, *_ = run(LANDMARKER, cv2.flip(image, 1) if mirrored else image)
    x, y, _ = values.astype(np.float64).reshape(-1, 3).T / LANDMARKER.side - 0.5
    return view.centre + view.top * ((-x if mirrored else x) + 1j * y), presence.item()


def _view_around(points: Points, margin: float) -> Square:
    """The view in which a hand is upright and in the middle."""
    across = 1j * np.exp(1j * np.angle(upwards(points)))
    x, y = (points / across).real, (points / across).imag
    centre = complex(x.min() + x.max(), y.min() + y.max()) / 2
    return Square(centre * across, margin * max(np.ptp(x), np.ptp(y)) * across)


# Where to look

# The detector's anchors are the centres of the cells of two grids, with several anchors in each cell.
_ANCHORS = np.concatenate(
    [
        np.repeat([complex(x + 0.5, y + 0.5) / cells for y in range(cells) for x in range(cells)], repeats)
        for cells, repeats in ((24, 2), (12, 6))
    ]
)
# The detector's views, in lengths of the picture. It misses a palm that fills its view, or that is a speck in it.
_WHOLE_VIEWS, _TURNED_VIEWS = (1.5, 2.2, 1.0), (1.5j, -1.5, -1.5j)
_TILE, _TILE_OFFSETS = 0.45, (0.0, -0.3, 0.3)
_LEAST_LOGIT = -1.0
_MOST_PALMS = 4  # in one view
_HAND_BY_BOX = (2.6, 0.5)  # the side of a hand's view, and how far it lies towards the fingers, in sides of the box
_HAND_BY_SQUARE = (3.6, 0.45)  # the same, in sides of the outline finder's square


def _likely_hands(usual: _Scene) -> Iterator[tuple[_Scene, Square]]:
    """Views that may show an upright hand, the likeliest first. Each is looked for only when it is asked for."""
    height, width = usual.picture.shape[:2]
    middle, length = complex(width - 1, height - 1) / 2, max(height, width)
    scenes = (usual, usual._replace(tinted=not usual.tinted))  # the tint also rescues a hand under coloured light
    for side in _WHOLE_VIEWS:
        for scene in scenes:
            yield from _detect(scene, [Square(middle, side * length)])
    if fit := find_hand(usual.picture):  # the detector often misses a hand whose fingers are cut off by the frame
        yield from ((scene, _hand_view(fit.square, *_HAND_BY_SQUARE)) for scene in scenes)
    yield from _detect(usual, [Square(middle, side * length) for side in _TURNED_VIEWS])
    offsets = [complex(x * width, y * height) for x in _TILE_OFFSETS for y in _TILE_OFFSETS]
    yield from _detect(usual, [Square(middle + offset, _TILE * length) for offset in offsets])


def _detect(scene: _Scene, views: Sequence[Square]) -> list[tuple[_Scene, Square]]:
    """The view of each hand whose palm the detector sees, the largest first."""
    palms = [palm for view in views for palm in _palms(scene, view)]
    return [(scene, _hand_view(palm, *_HAND_BY_BOX)) for palm in sorted(palms, key=lambda palm: -abs(palm.top))]


def _palms(scene: _Scene, view: Square) -> Iterator[Square]:
    """The detector's boxes in one view, with the fingers up. The boxes of one palm are averaged."""
    values, logits = run(DETECTOR, scene.pixels(view, DETECTOR.side))
    offsets, sizes, wrists, _, knuckles, *_ = values.view(np.complex64).T.astype(np.complex128) / DETECTOR.side
    centres, sides, logits = _ANCHORS + offsets, np.abs(sizes.real), logits.ravel()
    for _ in range(_MOST_PALMS):
        if logits[best := logits.argmax()] <= _LEAST_LOGIT:
            break
        same = (logits > _LEAST_LOGIT) & (np.abs(centres - centres[best]) <= sides[best] / 2)
        chances = 1 / (1 + np.exp(-logits[same]))
        centre, side, upwards = (
            np.average(each[same], weights=chances) for each in (centres, sides, knuckles - wrists)
        )
        yield Square(view.centre + view.top * (centre - _MIDDLE), view.top * side * 1j * np.exp(1j * np.angle(upwards)))
        logits[same] = -np.inf


def _hand_view(palm: Square, side: float, ahead: float) -> Square:
    return Square(palm.centre - 1j * ahead * palm.top, side * palm.top)
