"""The one route from a capture to pixels that may be scored: decode, cut the ROI, judge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.decoding.files import decode_colour
from fastlbp.captures.degrading import Degradation
from fastlbp.captures.quality import assessment
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.captures.roi import CHOOSE_ROI, Region, Roi
from fastlbp.errors import InputError
from fastlbp.threads import stop_if_abandoned


class Capture(NamedTuple):
    name: str
    content: bytes | Array  # an image file, or a picture as `decode_colour` gives it
    landmarks: Array | None = None

    def picture(self) -> Array:
        return decode_colour(self.content, self.name) if isinstance(self.content, bytes) else self.content


class Acquired(NamedTuple):
    """With one entry for each capture. One that failed or could not be read is black, which matches nothing."""

    covered: Array  # (n, size, size), for a method that masks covers itself
    filled: Array  # for the other methods
    reasons: list[str | None]  # why a capture cannot be used
    digests: list[int]  # of each ROI as it was cut
    unreadable: dict[int, str]

    def images(self, masks: bool) -> Array:
        return self.covered if masks else self.filled


@dataclass(frozen=True)
class Acquisition:
    roi: Roi
    preset: str = "palm"
    assess: bool = True
    whole_hands: bool = False  # whether one may stand for an ROI
    degradation: Degradation | None = None

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise InputError(f"preset must be {' or '.join(PRESETS)}, not {self.preset!r}")

    def acquire(self, captures: Iterable[Capture]) -> Acquired:
        """Of up to a few hundred captures."""
        regions, digests, unreadable = [], [], {}
        for row, capture in enumerate(captures):
            stop_if_abandoned()
            try:
                region = self.roi.cut(picture := capture.picture(), capture.name, capture.landmarks)
                digests.append(xxh3_64_intdigest(picture.tobytes() if region.reason else region.image.data))
            except InputError as error:
                region, unreadable[row] = Region(np.zeros((self.roi.size,) * 2, np.uint8)), str(error)
                digests.append(0)
            regions.append(region)
        images = [self.degradation.apply(found.image) if self.degradation else found.image for found in regions]
        covered, filled, flaws = self.screened(images)
        reasons = [region.reason or (flaw and flaw.value) for region, flaw in zip(regions, flaws, strict=True)]
        return Acquired(covered, filled, reasons, digests, unreadable)

    def screened(self, images: list[Array]) -> tuple[Array, Array, list[Flaw | None]]:
        stack = np.array(images).reshape(-1, self.roi.size, self.roi.size)
        if not (self.assess and images):
            return stack, stack, [None if np.ptp(image) else Flaw.EMPTY for image in images]
        if len({image.dtype for image in images}) > 1:  # an image is judged in its own depth, whatever its batch
            alone = [self.screened([image]) for image in images]
            covered, filled = (np.concatenate([found[kind] for found in alone]) for kind in (0, 1))
            return covered, filled, [found[2][0] for found in alone]
        covered, filled, flaws = assessment.screened(stack, self.preset)
        for row, flaw in enumerate(flaws if self.whole_hands else ()):
            if flaw is Flaw.WHOLE_HAND:
                covered[row], filled[row], flaws[row] = stack[row], stack[row], None
        return covered, filled, flaws

    def refuse_whole_hands(self, names: Sequence[str], reasons: Sequence[str | None]) -> None:
        """A few among ROIs are failed captures. Half or more mean that no ROI was cut."""
        whole = [name for name, reason in zip(names, reasons, strict=True) if reason == Flaw.WHOLE_HAND]
        if self.roi.mode is None and whole and 2 * len(whole) >= len(names):
            more = f" and {len(whole) - 1:,} more show whole hands" if len(whole) > 1 else " shows a whole hand"
            raise InputError(f"{whole[0]}{more}, and {CHOOSE_ROI}")
