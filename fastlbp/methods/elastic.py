"""Elastic matching: BOCV's bits, in overlapping blocks that each find their own shift and rotation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.quality.assessment import Flaw, Judgement, judge, judging_filters
from fastlbp.captures.quality.skin import smoothed_over
from fastlbp.kernels.features.grid import grid_points
from fastlbp.kernels.images.rotation import rotated
from fastlbp.kernels.images.survey import CELLS
from fastlbp.methods.bocv import BOCV
from fastlbp.methods.coding import Search, packed_cells, square_shifts, template_form, template_type

LEFT_OUT: Any = None  # the default of each parameter that the preset gives

_SIDE, _STEP = 128, 4  # the presets are for this side and step
_PENALTY_PIXELS = 16
_CORNER_CELLS = 3  # within this reach, the corners of the square of shifts are kept


@dataclass(frozen=True, kw_only=True)
class Elastic(BOCV):
    """Elastic matching is the most accurate method here, and needs no training.

    A template holds BOCV's bits for several rotations of the image. It is divided into overlapping blocks, and each
    block finds its least Hamming distance over the rotations and shifts. The distance is the mean over the blocks.

    A flaw that both images share is masked, and the agreement of two blurred images counts for less.

    Parameters
    ----------
    preset : {"palm", "vein"}
        It gives every parameter that is left out. `evaluate` and the commands choose it by the data, or it is "palm".
    views, turn : int and float
        A template holds `views` rotations, `turn` degrees apart.
    blocks : int
        The number of blocks along each side.
    penalty : float
        It is added to a block's distance for a shift of 16 pixels, and grows with the square of the shift.
    frequency, sigma, kernel_size, orientations, envelope, step, shift
        As in `BOCV`.

    Examples
    --------
    >>> method = fastlbp.Elastic()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 3, 6, 32, 32)
    """

    version: ClassVar[int] = 2
    masks: ClassVar[bool] = True
    tolerates: ClassVar[frozenset[str]] = BOCV.tolerates | {Flaw.BLUR}
    matching_parameters: ClassVar[tuple[str, ...]] = ("preset", "shift", "blocks", "penalty")
    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "palm": {"frequency": 0.085, "sigma": 6.0, "views": 3, "turn": 3.0, "blocks": 4, "shift": 3, "penalty": 0.01},
        "vein": {"frequency": 0.065, "sigma": 9.0, "views": 7, "turn": 4.0, "blocks": 3, "shift": 8, "penalty": 0.01},
    }

    preset: str = LEFT_OUT
    frequency: float = LEFT_OUT
    sigma: float = LEFT_OUT
    kernel_size: int = LEFT_OUT
    step: int = LEFT_OUT
    views: int = LEFT_OUT
    turn: float = LEFT_OUT
    blocks: int = LEFT_OUT
    shift: int = LEFT_OUT
    penalty: float = LEFT_OUT
    # The values that the preset gave. `dataclasses.replace` passes them back, and they are then filled in afresh.
    _defaults: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _zoom: float = field(default=1.0, repr=False, compare=False)  # the ROI's side divided by _SIDE

    def __post_init__(self) -> None:
        left_out = [name for name, value in self.parameters().items() if value in (None, self._defaults.get(name))]
        given = {name: value for name, value in self.parameters().items() if name not in left_out}
        vars(self)["preset"] = given.get("preset", "palm")
        self._choice("preset", PRESETS)
        vars(self).update(self._settings() | given)
        self._real("sigma", 0.1, 40)
        if "kernel_size" in left_out:
            vars(self)["kernel_size"] = 2 * math.ceil(3 * self.sigma) + 1
        self._check()
        vars(self)["_defaults"] = {name: getattr(self, name) for name in left_out}

    def _settings(self) -> dict[str, Any]:
        """Give the preset's parameters. Its lengths shrink with a smaller ROI, or else strangers would match."""
        usual, step = self._presets[self.preset], max(math.floor(_STEP * self._zoom), 1)
        cells = _STEP * self._zoom / step
        return usual | {
            "frequency": min(usual["frequency"] / self._zoom, 0.5),
            "sigma": usual["sigma"] * self._zoom,
            "step": step,
            "shift": round(usual["shift"] * cells),
            "penalty": min(usual["penalty"] / self._zoom**2, 1),
        }

    def _check(self) -> None:
        super().__post_init__()
        self._odd("views", 1, 31)
        self._real("turn", 0, 45)
        self._whole("blocks", 1, 16)
        self._real("penalty", 0, 1)

    def changed(self, **parameters: Any) -> Self:
        defaults = {name: value for name, value in self._defaults.items() if name not in parameters}
        return replace(self, **parameters, _defaults=defaults)

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        return cls(**{"preset": preset, **parameters})

    def adapted(self, preset: str, size: int) -> Self:
        return replace(self, preset=preset if "preset" in self._defaults else self.preset, _zoom=min(size / _SIDE, 1))

    def _views(self) -> list[tuple[float, float]]:
        """List each view's angle in degrees and its magnification. The middle view is the image as it is."""
        return [(self.turn * (view - self.views // 2), 1.0) for view in range(self.views)]

    def _bits_of_views(self, images: Array, judgements: Sequence[Judgement]) -> Array:
        """Give the bits, shaped (n, views, planes, rows, columns)."""
        views = self._views()
        middle = len(views) // 2
        # The judgement has already filtered the upright view, so its signs are used if the filters are the same.
        upright = [judgement.signs for judgement in judgements if judgement.signs is not None]
        known = len(upright) == len(images) and len(views) > 1 and _has_judging_filters(self)
        if known:
            del views[middle]
        turned = rotated(images, *zip(*views, strict=True))
        bits = self._filtered(turned.reshape(-1, *images.shape[1:]))
        bits = bits.reshape(len(images), -1, *bits.shape[1:])
        return np.insert(bits, middle, upright, axis=1) if known else bits

    def transform_judged(self, images: Array, judgements: Sequence[Judgement | None]) -> Array:
        """Give the same result as `transform`, for a batch of ROIs that may have been judged already."""
        known = [judgement for judgement in judgements if judgement and judgement.preset == self.preset]
        if len(known) < len(images):
            return self.transform(images)
        return self._judged_templates(images, known)

    def _templates(self, images: Array) -> Array:
        return self._judged_templates(images, judge(images, self.preset))

    def _judged_templates(self, images: Array, judgements: Sequence[Judgement]) -> Array:
        images = images.copy()
        for image, judgement in zip(images, judgements, strict=True):
            if Flaw.EMPTY in judgement.flaws:
                image[:] = 0
            elif judgement.cover is not None:
                image[:] = smoothed_over(image, judgement.cover)
        bits, blank = self._bits_of_views(images, judgements), ~np.asarray(images.any(axis=(1, 2)))
        bits[blank] = bits[blank, :1]  # their upright signs date from before they were made black
        templates = self._packed(bits)
        templates["weight"] = [judgement.weight for judgement in judgements]
        if rows := [row for row, one in enumerate(judgements) if one.mask is not None and not blank[row]]:
            masks = np.array([judgements[row].mask for row in rows]).reshape(len(rows), -1)
            self.packed_bits(templates)[rows, :, -1] = packed_cells(masks[:, _judged_cells(self, *images.shape[1:])])
        return templates

    def mask(self, templates: Array) -> Array:
        """Mark the cells that say nothing about the hand, shaped (n, views, rows, columns)."""
        return self._unpacked(templates)[:, :, -1]

    def upgraded(self, features: Array, version: int) -> Array:
        if version == self.version or not (form := template_form(features.dtype)):
            return features
        templates = np.zeros(len(features), template_type(self, form[2]))  # version 1 had no masks or weights
        self.packed_bits(templates)[:, :, :-1], templates["weight"] = self.packed_bits(features), 1
        return templates

    def stages(self, image: Any) -> dict[str, Array]:
        return {**super().stages(image), "Mask": self.mask(self.transform(image))[0, self.views // 2]}

    def search(self) -> Search:
        # The shifts fill a disc, because the far corners of the square take time and are seldom right.
        reach = max(self.shift * (self.shift + 1), 2 * _CORNER_CELLS**2)
        shifts = [(dy, dx) for dy, dx in square_shifts(self.shift) if dy * dy + dx * dx <= reach]
        penalty = self.penalty * (self.step / _PENALTY_PIXELS) ** 2
        return Search(shifts, self.views, self.blocks + 1, checkerboard=True, penalty=penalty)


@lru_cache(maxsize=8)
def _has_judging_filters(method: Elastic) -> bool:
    return method.built_in and method.step == _STEP and np.array_equal(method.filters(), judging_filters(method.preset))


@lru_cache(maxsize=8)
def _judged_cells(method: Elastic, height: int, width: int) -> Array:
    """For each grid point of each view, give the number of the cell of a judgement's mask that lies there."""
    down, across = rotated(np.indices((height, width), np.float32), *zip(*method._views(), strict=True))
    cells = ((down + 0.5) * CELLS // height * CELLS + (across + 0.5) * CELLS // width).astype(np.intp)
    return cells[:, grid_points(height, method.step)][..., grid_points(width, method.step)]
