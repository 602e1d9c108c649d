"""Turns captures into the pixels that a method is given. Each is decoded, cut to its ROI, and then judged."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.degradation import Degradation
from fastlbp.captures.image_files import decode_colour
from fastlbp.captures.quality.assessment import Flaw, Judgement, flat_images, judge, lack_of_skin
from fastlbp.captures.quality.skin import filled
from fastlbp.captures.roi import CHOOSE_ROI, Region, Roi
from fastlbp.errors import InputError, one_of
from fastlbp.threads import stop_if_abandoned

_NO_SKIN = (Flaw.EMPTY, Flaw.WHOLE_HAND)


class Tolerance(Protocol):
    """The part of a `Method` that is needed here. The methods import this package, so it cannot import them."""

    tolerates: ClassVar[frozenset[str]]
    masks: ClassVar[bool]


class Capture(NamedTuple):
    """One image, before it is decoded."""

    name: str
    content: bytes | Array  # an image file, or a picture as `decode_colour` gives it
    landmarks: Array | None = None

    def picture(self) -> Array:
        return decode_colour(self.content, self.name) if isinstance(self.content, bytes) else self.content


class Acquired(NamedTuple):
    """The ROIs of some captures. Every field but `unreadable` has one entry for each capture."""

    rois: Array  # (n, size, size), as they were cut
    reasons: list[str | None]  # why a capture has no region of skin
    judgements: list[Judgement | None]  # None where the capture was not judged
    digests: list[int]  # of the pixels, to find repeated images
    unreadable: dict[int, str]  # the error for each row that could not be read

    @classmethod
    def joined(cls, parts: Sequence["Acquired"]) -> "Acquired":
        """Join batches that have no unreadable capture."""
        return cls(
            np.concatenate([part.rois for part in parts]),
            [reason for part in parts for reason in part.reasons],
            [judgement for part in parts for judgement in part.judgements],
            [digest for part in parts for digest in part.digests],
            {},
        )

    def take(self, rows: list[int]) -> "Acquired":
        """Pick some rows, which must be readable."""
        reasons, judgements = [self.reasons[row] for row in rows], [self.judgements[row] for row in rows]
        return Acquired(self.rois[rows], reasons, judgements, [self.digests[row] for row in rows], {})

    def refusals(self, method: Tolerance | None = None) -> list[str | None]:
        """Say why each capture cannot be used by this method. With no method, no flaw is tolerated."""
        tolerated = method.tolerates if method else frozenset()
        return [
            failure or (judgement and judgement.reason(tolerated))
            for failure, judgement in zip(self.reasons, self.judgements, strict=True)
        ]

    def images(self, method: Tolerance | None = None) -> Array:
        """Give the ROIs as this method is to see them.

        A capture that the method cannot use is made black, so that it matches nothing. A cover is filled, unless the
        method masks covers itself.
        """
        images = self.rois
        for row, (reason, judgement) in enumerate(zip(self.refusals(method), self.judgements, strict=True)):
            mask = None if judgement is None or (method and method.masks) else judgement.flawed
            if reason or mask is not None:
                images = images.copy() if images is self.rois else images
                images[row] = 0 if reason or mask is None else filled(images[row], mask)
        return images


@dataclass(frozen=True)
class Acquisition:
    """How captures become ROIs."""

    roi: Roi
    preset: str = "palm"
    assess: bool | None = True  # True judges fully, None only looks for skin, and False only refuses a flat image
    whole_hands: bool = False  # whether a whole hand may stand for an ROI
    degradation: Degradation | None = None

    def __post_init__(self) -> None:
        one_of("preset", self.preset, PRESETS)

    def acquire(self, captures: Iterable[Capture]) -> Acquired:
        """Acquire a batch, which should hold at most a few hundred captures so that it stays in the CPU's cache."""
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
        images = [self.degradation.apply(region.image) if self.degradation else region.image for region in regions]
        rois = np.array(images).reshape(-1, self.roi.size, self.roi.size)
        if not regions:
            return Acquired(rois, [], [], [], {})
        # Unless captures are judged, skin is looked for before the degradation, so that every level is measured.
        undegraded = np.array([region.image for region in regions]) if self.degradation and not self.assess else rois
        examined = self.examine(undegraded)
        reasons = [region.reason or reason for region, reason in zip(regions, examined.reasons, strict=True)]
        return examined._replace(rois=rois, reasons=reasons, digests=digests, unreadable=unreadable)

    def examine(self, rois: Array) -> Acquired:
        """Examine ROIs that are already cut, as thoroughly as `assess` asks."""
        judgements: Sequence[Judgement | None] = [None] * len(rois)
        if self.assess:
            judgements = judged = judge(rois, self.preset)
            flaws = [next((flaw for flaw in one.flaws if flaw in _NO_SKIN), None) for one in judged]
        elif self.assess is None:
            flaws = lack_of_skin(rois)
        else:
            flaws = flat_images(rois)
        if self.whole_hands:
            judgements = [None if flaw is Flaw.WHOLE_HAND else one for one, flaw in zip(judgements, flaws, strict=True)]
            flaws = [None if flaw is Flaw.WHOLE_HAND else flaw for flaw in flaws]
        return Acquired(rois, [flaw and flaw.value for flaw in flaws], list(judgements), [0] * len(rois), {})

    def refuse_whole_hands(self, names: Sequence[str], reasons: Sequence[str | None]) -> None:
        """Raise an error if no ROI was chosen and half or more show whole hands. Fewer are only failed captures."""
        whole = [name for name, reason in zip(names, reasons, strict=True) if reason == Flaw.WHOLE_HAND]
        if self.roi.mode is None and whole and 2 * len(whole) >= len(names):
            more = f" and {len(whole) - 1:,} more show whole hands" if len(whole) > 1 else " shows a whole hand"
            raise InputError(f"{whole[0]}{more}, and {CHOOSE_ROI}")
