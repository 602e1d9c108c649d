"""Finds the 21 points of a hand in any photograph with two networks of MediaPipe, and downloads those networks.

The detector sees the whole picture, and says roughly where the palms are. The landmarker then sees one hand, turned
upright. Its points vary by a few pixels from one view to the next, so it is given several views. A point is x + iy.

LiteRT runs the networks. OpenCV can run them too, but it takes five times as long, and before 5.1 its points are wrong.
"""

import hashlib
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple

import cv2
import numpy as np
import platformdirs
from numpy.typing import NDArray

from fastlbp.captures.grey import to_grey
from fastlbp.captures.palm.outline import eight_bit, find_hand, quantile
from fastlbp.captures.palm.square import JOINTS, POINTS, Square, as_pairs, sampled, upwards

Points = NDArray[np.complex128]

ADDRESS = "https://storage.googleapis.com/mediapipe-assets/"
_WHEEL = "mediapipe==0.10.21"  # it holds the same two files
_TIMEOUT = 20  # seconds without an answer

log = logging.getLogger("fastlbp")


class Network(NamedTuple):
    """A TFLite file, which takes a square RGB image."""

    file: str
    sha256: str
    side: int


DETECTOR = Network(
    "palm_detection_full.tflite", "1b14e9422c6ad006cde6581a46c8b90dd573c07ab7f3934b5589e7cea3f89a54", 192
)
LANDMARKER = Network(
    "hand_landmark_full.tflite", "11c272b891e1a99ab034208e23937a8008388cf11ed2a9d776ed3d01d0ba00e3", 224
)
NETWORKS = (DETECTOR, LANDMARKER)

_loading = threading.Lock()
_idle: dict[Network, SimpleQueue] = {network: SimpleQueue() for network in NETWORKS}  # interpreters not in use


def run(network: Network, image: NDArray) -> list[NDArray[np.float32]]:
    """Run a network on an 8-bit RGB image of its size. This uses one core, and releases the GIL."""
    content = content_of(network)
    try:
        interpreter = _idle[network].get_nowait()
    except Empty:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(model_content=content, num_threads=1)
        interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None] * np.float32(1 / 255))
    interpreter.invoke()
    outputs = [interpreter.get_tensor(output["index"])[0] for output in interpreter.get_output_details()]
    _idle[network].put(interpreter)
    return outputs


def content_of(network: Network) -> bytes:
    """Give the network's file, which is read and checked only once in a process.

    A failure is an OSError. An InputError would be taken for the fault of one image, which may then be skipped.
    """
    with _loading:  # the other threads wait for one download
        return _contents(os.environ.get("FASTLBP_MODELS"))[network.file]


@cache
def _contents(chosen_folder: str | None) -> dict[str, bytes]:
    folder = Path(chosen_folder).expanduser() if chosen_folder else _cache_folder()
    if missing := [network for network in NETWORKS if not _is_whole(network, folder)]:
        if chosen_folder:
            path = folder / missing[0].file
            fault = "is damaged, or is another version" if path.exists() else "is missing"
            raise OSError(f"{path} {fault}. FASTLBP_MODELS names that folder. {_manual_steps(folder)}")
        _download(missing, folder)
    return {network.file: (folder / network.file).read_bytes() for network in NETWORKS}


def _is_whole(network: Network, folder: Path) -> bool:
    path = folder / network.file
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == network.sha256


def _cache_folder() -> Path:
    return platformdirs.user_cache_path("fastlbp", appauthor=False) / "models"


def _download(missing: list[Network], folder: Path) -> None:
    import pooch

    log.warning(
        "Finding hands in photographs needs two networks of Google's MediaPipe (8 MB, Apache License 2.0). "
        "Downloading %s from %s to %s. This is done once.",
        " and ".join(network.file for network in missing),
        ADDRESS,
        folder,
    )
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT)
    for network in missing:
        try:
            pooch.retrieve(ADDRESS + network.file, network.sha256, network.file, folder, downloader=downloader)
        except (OSError, ValueError) as error:
            cause = "what arrived has the wrong digest" if isinstance(error, ValueError) else type(error).__name__
            raise OSError(
                f"{ADDRESS}{network.file} could not be downloaded ({cause}). {_manual_steps(folder)}"
            ) from error


def _manual_steps(folder: Path) -> str:
    return (
        "These two commands take both networks from MediaPipe's wheel:\n"
        f"  pip download --no-deps --python-version 3.11 --platform manylinux_2_28_x86_64 {_WHEEL}\n"
        f'  unzip -jo "mediapipe-*.whl" "*/{DETECTOR.file}" "*/{LANDMARKER.file}" -d "{folder}"'
    )


# Finding the points

# Each view for the landmarker has a side, as a multiple of the extent of the hand's points, and may be mirrored.
_VIEWS = ((1.6, False), (1.6, True), (1.36, False), (1.36, True))
_VIEWS_IN_BURST = _VIEWS[2:]
_LEAST_PRESENCE, _LEAST_FIRST_PRESENCE = 0.9, 0.1  # the first view is often badly placed
_MOST_MOTION = 0.15  # how far a joint may move between the frames of a burst, in lengths of the palm
_SAMPLES = 2  # along each side of a network's pixel
_BRIGHTEST, _BRIGHTEST_SHARE = 230, 0.995  # a view is brightened until this quantile has this level
_SKIN = (1.0, 0.78, 0.66)  # red, green and blue
_SPARSE = 16  # every 16th pixel is enough to say whether a picture has colour
_MIDDLE = 0.5 + 0.5j


class _Scene(NamedTuple):
    """A picture as it is shown to the networks.

    They were trained on well-lit colour photographs. So each view is brightened, and a grey one is tinted like skin.
    """

    picture: NDArray
    tinted: bool

    def pixels(self, view: Square, side: int) -> NDArray:
        """Give a view as an 8-bit RGB image, which is black beyond the frame. A larger picture takes no longer."""
        step = view.top / (side * _SAMPLES)
        origin = view.centre - (view.top - step) * _MIDDLE
        fine = sampled(self.picture, origin, step, 1j * step, side * _SAMPLES, cv2.BORDER_CONSTANT)
        image = eight_bit(cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA))
        planes = [to_grey(image)] * 3 if self.tinted or image.ndim == 2 else cv2.split(image)
        gain = _BRIGHTEST / max(*(quantile(plane, _BRIGHTEST_SHARE) for plane in planes), 1)
        gains = gain * np.array(_SKIN if self.tinted else (1, 1, 1))
        return cv2.merge([cv2.convertScaleAbs(plane, alpha=each) for plane, each in zip(planes, gains, strict=True)])


def find_points(picture: NDArray, before: NDArray | None = None) -> NDArray[np.float64]:
    """Find the (21, 2) landmarks of the largest hand in a grey or RGB picture. They are NaN if there is no hand.

    In a burst, `before` holds the landmarks of the frame before.
    """
    sparse = picture[::_SPARSE, ::_SPARSE]
    usual = _Scene(picture, tinted=picture.ndim == 2 or bool((sparse == sparse[..., :1]).all()))
    if before is not None and not np.isnan(before).any():
        start = before @ (1, 1j)
        points = _median_points(usual, start, _VIEWS_IN_BURST)
        # If the hand has moved far, the views were badly placed, and the whole picture is searched.
        if points is not None and np.abs(points - start)[JOINTS].max() <= _MOST_MOTION * abs(upwards(start)):
            return as_pairs(points)
    for scene, view in _likely_hands(usual):
        rough, presence = _landmarks(scene, view)
        if presence >= _LEAST_FIRST_PRESENCE and (points := _median_points(scene, rough, _VIEWS)) is not None:
            return as_pairs(points)
    return np.full((POINTS, 2), np.nan)


def _median_points(scene: _Scene, points: Points, views: Sequence[tuple[float, bool]]) -> Points | None:
    """Place each view by the points of the one before. Give their median, or None unless most of them show a hand."""
    seen, misses = [], 0
    for margin, mirrored in views:
        points, presence = _landmarks(scene, _view_around(points, margin), mirrored)
        if presence >= _LEAST_PRESENCE:
            seen.append(points)
        elif 2 * (misses := misses + 1) >= len(views):
            return None
    return np.median(np.real(seen), axis=0) + 1j * np.median(np.imag(seen), axis=0)


def _landmarks(scene: _Scene, view: Square, mirrored: bool = False) -> tuple[Points, float]:
    """Give the landmarker's points in the picture, and how sure it is that there is a hand, from 0 to 1."""
    image = scene.pixels(view, LANDMARKER.side)
    values, presence, *_ = run(LANDMARKER, cv2.flip(image, 1) if mirrored else image)
    x, y, _ = values.astype(np.float64).reshape(-1, 3).T / LANDMARKER.side - 0.5
    return view.centre + view.top * ((-x if mirrored else x) + 1j * y), presence.item()


def _view_around(points: Points, margin: float) -> Square:
    """Give the view in which the hand is upright and in the middle."""
    across = 1j * np.exp(1j * np.angle(upwards(points)))
    x, y = (points / across).real, (points / across).imag
    centre = complex(x.min() + x.max(), y.min() + y.max()) / 2
    return Square(centre * across, margin * max(np.ptp(x), np.ptp(y)) * across)


# Detecting the palms

# The detector's anchors are the centres of the cells of two grids, with several anchors in each cell.
_ANCHORS = np.concatenate(
    [
        np.repeat([complex(x + 0.5, y + 0.5) / cells for y in range(cells) for x in range(cells)], repeats)
        for cells, repeats in ((24, 2), (12, 6))
    ]
)
# The sides of the detector's views, in lengths of the picture. It misses a palm that fills its view or is tiny in it.
_WHOLE_VIEWS, _TURNED_VIEWS = (1.5, 2.2, 1.0), (1.5j, -1.5, -1.5j)
_TILE, _TILE_OFFSETS = 0.45, (0.0, -0.3, 0.3)
_LEAST_LOGIT = -1.0
_MOST_PALMS = 4  # in one view
_HAND_BY_BOX = (2.6, 0.5)  # the side of a hand's view, and how far it lies towards the fingers, in sides of the box
_HAND_BY_SQUARE = (3.6, 0.45)  # the same, in sides of the outline finder's square


def _likely_hands(usual: _Scene) -> Iterator[tuple[_Scene, Square]]:
    """Yield the views that may show an upright hand, with the likeliest first."""
    height, width = usual.picture.shape[:2]
    middle, length = complex(width - 1, height - 1) / 2, max(height, width)
    scenes = (usual, usual._replace(tinted=not usual.tinted))  # the tint also helps under coloured light
    for side in _WHOLE_VIEWS:
        for scene in scenes:
            yield from _detect(scene, [Square(middle, side * length)])
    if fit := find_hand(usual.picture):  # the detector often misses a hand whose fingers are cut off by the frame
        yield from ((scene, _hand_view(fit.square, *_HAND_BY_SQUARE)) for scene in scenes)
    yield from _detect(usual, [Square(middle, side * length) for side in _TURNED_VIEWS])
    offsets = [complex(x * width, y * height) for x in _TILE_OFFSETS for y in _TILE_OFFSETS]
    yield from _detect(usual, [Square(middle + offset, _TILE * length) for offset in offsets])


def _detect(scene: _Scene, views: Sequence[Square]) -> list[tuple[_Scene, Square]]:
    """Give a view of each hand whose palm the detector sees, with the largest first."""
    palms = [palm for view in views for palm in _palms(scene, view)]
    return [(scene, _hand_view(palm, *_HAND_BY_BOX)) for palm in sorted(palms, key=lambda palm: -abs(palm.top))]


def _palms(scene: _Scene, view: Square) -> Iterator[Square]:
    """Yield the detector's boxes in one view, with the fingers up. The boxes of one palm are averaged."""
    values, logits = run(DETECTOR, scene.pixels(view, DETECTOR.side))
    offsets, sizes, wrists, _, knuckles, *_ = values.view(np.complex64).T.astype(np.complex128) / DETECTOR.side
    centres, sides, logits = _ANCHORS + offsets, np.abs(sizes.real), logits.ravel()
    for _ in range(_MOST_PALMS):
        if logits[best := logits.argmax()] <= _LEAST_LOGIT:
            break
        same = (logits > _LEAST_LOGIT) & (np.abs(centres - centres[best]) <= sides[best] / 2)
        chances = 1 / (1 + np.exp(-logits[same]))
        centre, side, up = (np.average(each[same], weights=chances) for each in (centres, sides, knuckles - wrists))
        yield Square(view.centre + view.top * (centre - _MIDDLE), view.top * side * 1j * np.exp(1j * np.angle(up)))
        logits[same] = -np.inf


def _hand_view(palm: Square, side: float, ahead: float) -> Square:
    return Square(palm.centre - 1j * ahead * palm.top, side * palm.top)
