"""Elastic matching for loosely cut ROIs. The search is much wider, includes scale, and gives the hand one pose."""

from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

from fastlbp.methods.coding import Search, square_shifts
from fastlbp.methods.elastic import LEFT_OUT, Elastic

_BOTH_PRESETS = {"scales": 3, "zoom": 1.15, "blocks": 4, "penalty": 0.0}


def _around_zero(count: int) -> range:
    return range(-(count // 2), count // 2 + 1)


@dataclass(frozen=True, kw_only=True)
class ElasticWide(Elastic):
    """This is `Elastic` for ROIs that differ much in shift, rotation and scale. It is many times slower.

    The hand takes one rotation, scale and shift, and each block shifts by at most a cell from there. The distance is
    the least share of differing bits over all the blocks, where cells that leave the other image cost ½.

    Parameters
    ----------
    views, turn : int and float
        A template holds `views` rotations, `turn` degrees apart. Two images can differ by `(views − 1) · turn`.
    scales, zoom : int and float
        It holds each at `scales` sizes, a factor of `zoom` apart. Two images can differ by `zoom ** (scales − 1)`.
    shift : int
        The farthest that a block moves, in cells of `step` pixels.
    penalty : float
        It is added when the hand shifts by 16 pixels, and grows with the square of the shift.
    preset, blocks, frequency, sigma, kernel_size, orientations, envelope, step
        As in `Elastic`.

    Examples
    --------
    >>> method = fastlbp.ElasticWide()
    >>> palm = fastlbp.synthetic_palms(1, 1).images[0]
    >>> templates = method.transform([palm[:100, :100], palm[24:124, 20:120]])
    >>> bool(fastlbp.pdist(templates, method=method)[0] < 0.3)
    True
    """

    name: ClassVar[str] = "elastic-wide"
    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "palm": Elastic._presets["palm"] | _BOTH_PRESETS | {"turn": 6.0, "shift": 9},
        "vein": Elastic._presets["vein"] | _BOTH_PRESETS | {"shift": 11},
    }

    scales: int = LEFT_OUT
    zoom: float = LEFT_OUT

    def _check(self) -> None:
        super()._check()
        self._whole("shift", 1, 32)
        self._odd("scales", 1, 15)
        self._real("zoom", 1, 2)

    def _steps(self) -> list[tuple[int, int]]:
        """List each view's steps of scale and of rotation. The middle view is the image as it is."""
        return list(product(_around_zero(self.scales), _around_zero(self.views)))

    def _views(self) -> list[tuple[float, float]]:
        return [(self.turn * angle, self.zoom**size) for size, angle in self._steps()]

    def search(self) -> Search:
        steps = self._steps()
        # Each template goes half of the way. An odd step always has the same direction, so the distance is symmetric.
        pairs = [
            (steps.index((-(-size // 2), -(-angle // 2))), steps.index((-(size // 2), -(angle // 2))))
            for size, angle in product(_around_zero(2 * self.scales - 1), _around_zero(2 * self.views - 1))
            # Every second pose is enough, because the blocks' own shifts make up for one step.
            if (size + angle) % 2 == 0 or min(self.scales, self.views) == 1
        ]
        shifts = [(dy, dx) for dy, dx in square_shifts(self.shift) if dy * dy + dx * dx <= self.shift**2 + 1]
        return super().search()._replace(shifts=shifts, views=len(steps), view_pairs=pairs, tethered=True)
