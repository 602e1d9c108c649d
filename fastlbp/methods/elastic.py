"""Elastic matching: BOCV's bits, in overlapping blocks that each find their own shift and turn."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import cv2
import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.quality.assessment import Flaw, judge
from fastlbp.captures.quality.filling import smoothed
from fastlbp.kernels.features.grid import grid_points
from fastlbp.kernels.images.rotation import rotated
from fastlbp.methods.bocv import BOCV
from fastlbp.methods.coding import Search, packed_cells, square_shifts, template_type

_SIDE, _STEP = 128, 4  # the presets are for these
_NO_SKIN = (Flaw.EMPTY, Flaw.GLARE, Flaw.COVERED, Flaw.PATTERN)
_LEFT_OUT: Any = None
_PENALTY_PIXELS = 16
_CORNER_CELLS = 3  # within this, the corners of the square of shifts are kept


# Equal small numbers are one object, so a default gets a type of its own to be told from a choice.
class _DefaultInt(int): ...


class _DefaultFloat(float): ...


class _DefaultStr(str): ...


_DEFAULT = {int: _DefaultInt, float: _DefaultFloat, str: _DefaultStr}


@dataclass(frozen=True, kw_only=True)
class Elastic(BOCV):
    """The most accurate method here. It needs no training; `preset` gives every parameter left out.

    A template holds the image in `views` turns, `turn` degrees apart. The distance is the mean, over
    `blocks` × `blocks` overlapping blocks, of each block's least Hamming distance over the turns and the
    shifts of up to `shift` cells, where a shift of 16 pixels adds `penalty`.

    Cells that show no skin are masked, and a blurred image's agreement counts for less.

    Parameters
    ----------
    preset : {"palm", "vein"}
        `evaluate` and the commands choose it by the data. Otherwise it is "palm".
    views, turn, blocks, penalty
        As above.
    frequency, sigma, kernel_size, orientations
        The Gabor bank: cycles a pixel, the envelope's deviation, a filter's side, and how many there are.
    envelope : {"gaussian", "printed"}
        The second is the LOBP paper's formula as it is printed.
    step, shift : int
        Pixels between cells, and the cells by which two templates may be moved on each axis.

    Examples
    --------
    >>> method = fastlbp.Elastic()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 3, 6, 32, 32)
    """

    name: ClassVar[str] = "elastic"
    version: ClassVar[int] = 2
    masks: ClassVar[bool] = True
    tolerates: ClassVar[frozenset[str]] = frozenset({"BLUR", "DARK", "NOISE"})
    matching_parameters: ClassVar[tuple[str, ...]] = ("preset", "shift", "blocks", "penalty")
    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "palm": {"frequency": 0.085, "sigma": 6.0, "views": 3, "turn": 3.0, "blocks": 4, "shift": 3, "penalty": 0.01},
        "vein": {"frequency": 0.065, "sigma": 9.0, "views": 7, "turn": 4.0, "blocks": 3, "shift": 8, "penalty": 0.01},
    }

    preset: str = _LEFT_OUT
    frequency: float = _LEFT_OUT
    sigma: float = _LEFT_OUT
    kernel_size: int = _LEFT_OUT
    step: int = _LEFT_OUT
    views: int = _LEFT_OUT
    turn: float = _LEFT_OUT
    blocks: int = _LEFT_OUT
    shift: int = _LEFT_OUT
    penalty: float = _LEFT_OUT
    # The very objects that were filled in. `replace` passes them back, and they are filled in afresh.
    _defaults: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _zoom: float = field(default=1.0, repr=False, compare=False)  # the ROI's side over the presets' own

    def __post_init__(self) -> None:
        left_out = [name for name in self.parameters() if getattr(self, name) is None or self._is_default(name)]
        values = {"preset": "palm"} | {name: value for name, value in self.parameters().items() if name not in left_out}
        vars(self).update(values)
        self._choice("preset", PRESETS)
        vars(self).update(self._settings() | values)
        self._real("sigma", 0.1, 40)
        if "kernel_size" in left_out:
            vars(self)["kernel_size"] = 2 * math.ceil(3 * self.sigma) + 1
        self._check()
        defaults = {name: _DEFAULT[type(getattr(self, name))](getattr(self, name)) for name in left_out}
        vars(self).update(defaults, _defaults=defaults)

    def _is_default(self, name: str) -> bool:
        return getattr(self, name) is self._defaults.get(name)

    def _settings(self) -> dict[str, Any]:
        """The preset's parameters, with its lengths shrunk for a smaller ROI, where strangers would match."""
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

    def parameters(self) -> dict[str, Any]:
        found = super().parameters().items()
        return {name: type(v).__base__(v) if type(v) in _DEFAULT.values() else v for name, v in found}  # type: ignore[misc]

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        return cls(**{"preset": preset, **parameters})

    def adapted(self, preset: str, size: int) -> Self:
        return replace(self, preset=preset if self._is_default("preset") else self.preset, _zoom=min(size / _SIDE, 1))

    def _views(self, images: Array) -> Array:
        degrees = tuple(self.turn * (view - self.views // 2) for view in range(self.views))
        return rotated(images, degrees).reshape(-1, *images.shape[1:])

    def _templates(self, images: Array, dtype: np.dtype[Any]) -> Array:
        judgements = judge(images, self.preset)
        flawed = [(row, found) for row, found in enumerate(judgements) if found.flaw or found.covered]
        images = images.copy() if flawed else images
        for row, found in flawed:
            if found.flaw in _NO_SKIN:
                images[row] = 0
            elif found.spoiled is not None:  # a cover's edge would reach the cells around it
                images[row] = smoothed(images[row], found.spoiled)
        templates = super()._templates(images, dtype)
        templates["weight"] = [found.weight for found in judgements]
        ys, xs = (grid_points(side, self.step) for side in images.shape[1:])
        for row, found in flawed:
            if found.spoiled is not None and found.flaw not in _NO_SKIN:
                cover = cv2.resize(found.spoiled.astype(np.float32), images.shape[:0:-1])
                self.packed_bits(templates)[row, :, -1] = packed_cells(self._views(cover[None])[:, ys][..., xs] > 0.5)
        return templates

    def mask(self, templates: Array) -> Array:
        """The cells that show no skin, shaped (n, views, rows, columns)."""
        return self._unpacked(templates)[:, :, -1]

    def upgraded(self, features: Array, version: int) -> Array:
        if version == self.version:
            return features
        rows, columns = map(int, str(features.dtype.names).split()[1].split("x"))
        templates = np.zeros(len(features), template_type(self, (rows, columns)))
        self.packed_bits(templates)[:, :, :-1], templates["weight"] = self.packed_bits(features), 1
        return templates

    def stages(self, image: Any) -> dict[str, Array]:
        return {**super().stages(image), "Mask": self.mask(self.transform(image))[0, self.views // 2]}

    def search(self) -> Search:
        # A disc, because far corners cost much and are seldom right.
        reach = max(self.shift * (self.shift + 1), 2 * _CORNER_CELLS**2)
        shifts = [(dy, dx) for dy, dx in square_shifts(self.shift) if dy * dy + dx * dx <= reach]
        penalty = self.penalty * (self.step / _PENALTY_PIXELS) ** 2
        return Search(shifts, self.views, self.blocks + 1, checkerboard=True, penalty=penalty)
