"""The ROI and preset of images for which the user has chosen none."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fastlbp.captures import usual_preset
from fastlbp.captures.decoding.files import decode
from fastlbp.captures.quality.assessment import shows_whole_hands
from fastlbp.captures.roi import is_camera_frame
from fastlbp.datasets.dataset import read_bytes
from fastlbp.datasets.layouts import Layout
from fastlbp.errors import InputError

_LOOKS = 5
_SMALLEST_WHOLE_HAND = 160


def default_roi(layout: Layout | None, paths: Sequence[Path]) -> str | None:
    """A palm database names its ROIs and its whole hands alike, so a few of the images are looked at."""
    if layout is None or layout.generic or layout.roi:
        return layout.roi if layout else None
    votes = []
    for path in paths[:: len(paths) // _LOOKS + 1]:
        with suppress(InputError):  # it is reported when all are read
            image = decode(read_bytes(path), path.name)
            large = max(image.shape) > _SMALLEST_WHOLE_HAND
            votes.append(is_camera_frame(*image.shape) or (large and bool(shows_whole_hands(image[None])[0])))
    return "palm" if 2 * sum(votes) > len(votes) else None


def default_preset(layout: Layout | None, roi: str | None) -> str:
    return layout.preset if layout and not layout.generic else usual_preset(roi)
