"""A second opinion for the checks of enrolment: the search of `elastic-wide`, on templates of `elastic`.

Two loosely cut ROIs of one hand can differ by more than `elastic` searches. A gallery keeps no images, so the wide
search gets its views by turning and scaling the bits of the upright view. That loses little accuracy.
"""

from functools import cached_property, lru_cache

import numpy as np

from fastlbp.arrays import Array
from fastlbp.gallery.members import Members
from fastlbp.gallery.risk import MOST_DECOYED, Decoys, evenly
from fastlbp.kernels.images.rotation import rotated
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers import Matcher
from fastlbp.methods.coding import packed_cells, template_type
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.elastic_wide import ElasticWide

_USUAL_CELLS = 32  # along a side; the presets' shifts are for this grid
# The model of decoys is very cautious. At this nominal risk, about 0.1% of real strangers pass.
_NOMINAL_RISK = 0.05


@lru_cache(maxsize=4)
def _widened(method: Elastic, grid: tuple[int, int]) -> tuple[ElasticWide, Matcher]:
    wide = ElasticWide(preset=method.preset, orientations=method.orientations)
    wide = wide.changed(shift=max(wide.shift * min(*grid, _USUAL_CELLS) // _USUAL_CELLS, 1))
    matcher, _ = Comparison.of(wide, None, None).matcher(np.zeros(1, template_type(wide, grid)))
    return wide, matcher


class WideSearch:
    """Scores a few of a gallery's templates again. It holds only until the members change."""

    def __init__(self, members: Members, method: Elastic) -> None:
        self._members, self._method = members, method
        self._grid = method.grid_of(members.references.like.dtype)
        self._wide, self._matcher = _widened(method, self._grid)

    @classmethod
    def of(cls, members: Members) -> "WideSearch | None":
        """Give None unless the gallery's distance is that of `elastic`."""
        method = members.matcher.method
        return cls(members, method) if type(method) is Elastic and not members.normalised else None

    def _templates(self, rows: Array) -> Array:
        narrow = self._members.templates(rows)
        upright = self._method._unpacked(narrow)[:, self._method.views // 2].view(np.uint8)
        views = rotated(upright.reshape(-1, *self._grid), *zip(*self._wide._views(), strict=True)) > 0.5
        templates = np.zeros(len(rows), template_type(self._wide, self._grid))
        self._wide.packed_bits(templates)[:] = packed_cells(views.reshape(len(rows), -1, *views.shape[1:])).swapaxes(
            1, 2
        )
        templates["weight"] = narrow["weight"]
        return templates

    def scores(self, rows: Array, columns: Array) -> Array:
        matcher, shape = self._matcher, (len(rows), len(columns))
        probes, others = matcher.probes(self._templates(rows)), matcher.gallery(self._templates(columns))
        return matcher.score(probes, others, shape, len(rows))

    @cached_property
    def _decoys(self) -> Decoys:
        """They are moved nearer by as much as the gallery's strangers lie nearer than its own decoys predict."""
        usable = self._members.usable
        decoys = Decoys.of(self._matcher, self._templates(usable[evenly(len(usable), MOST_DECOYED)]))
        return decoys._replace(mean=decoys.mean - self._members.measured_risk(modelled=np.inf).shared)

    def threshold(self, tries: int) -> float:
        """Give the distance within which a stranger seldom comes of any of this many templates."""
        return self._decoys.threshold(_NOMINAL_RISK, tries)
