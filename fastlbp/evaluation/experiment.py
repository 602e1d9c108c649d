"""What verification and identification share: labelled scores, and the steps fitted on a gallery."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError
from fastlbp.evaluation.pca import PCA, fit_pca
from fastlbp.keywords import advice
from fastlbp.matching.cohort import normalised, standardised
from fastlbp.matching.comparison import Scores
from fastlbp.matching.labels import number_labels
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.vectors import VectorMatcher
from fastlbp.matching.passes import Measurement
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.base import Method
from fastlbp.resources import Run


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Setting:
    """What a result was measured with. Its thresholds hold for these alone."""

    name: str | None  # the method's, or that of a file of features or scores
    method: Method | None
    metric: str
    protocol: str
    pca: int | float | None
    normalize: str | None
    side: str | None  # of the hands, or None for all
    fta: float  # the share of the captures that could not be used
    doubts: list[str] = field(default_factory=list)  # signs that the labels or the ROIs are wrong

    def setting(self) -> dict[str, Any]:
        return {
            "method": self.name,
            "parameters": self.method.parameters() if self.method else None,
            "metric": self.metric,
            "protocol": self.protocol,
            "pca": self.pca,
            "normalize": self.normalize,
            "side": self.side,
            "fta": self.fta,
            "doubts": self.doubts,
        }


class SharedPCA:
    """For several experiments on the same features, it fits each gallery once."""

    def __init__(self, keep: int | float) -> None:
        self.keep = keep
        self._fits: dict[bytes, PCA] = {}

    def fit(self, gallery: Rows, run: Run) -> PCA:
        if (rows := gallery.index.tobytes()) not in self._fits:
            self._fits[rows] = fit_pca(gallery.take(~gallery.failed), self.keep, run)
        return self._fits[rows]


class Experiment:
    def __init__(
        self,
        scores: Scores,
        labels: Any,
        sessions: Any = None,
        subset: Any = None,
        pca: int | float | SharedPCA | None = None,
        run: Run | None = None,
        side: str | None = None,
    ) -> None:
        self.scores, self.matcher, self.run, self.side = scores, scores.matcher, run or Run(), side
        count = len(scores.rows)
        try:
            rows = np.arange(count) if subset is None else np.unique(np.arange(count)[np.asarray(subset)])
        except IndexError as error:
            raise InputError(f"subset must hold row numbers, or one truth value for each row: {error}") from None
        names, ids = number_labels(labels, count)
        present, self.ids = np.unique(ids[rows], return_inverse=True)
        if len(present) < 2:
            found = f"is only one identity, {names[present[0]]}" if len(present) else "are no images"
            raise InputError(f"there {found}: an evaluation needs at least two identities")
        self.identities, self.images = names[present], replace(scores.rows.take(rows), ids=self.ids)
        self._sessions = None
        if sessions is not None:
            names, numbers = number_labels(sessions, count, "sessions")
            self._sessions = names[numbers[rows]]
        self.pca = pca if pca is None or isinstance(pca, SharedPCA) else SharedPCA(pca)
        if self.pca and not isinstance(self.matcher, VectorMatcher):
            raise InputError("PCA does not apply to bit templates, stored scores or a fusion")

    def setting(self, protocol: str) -> dict[str, Any]:
        """The fields of a `Setting`."""
        comparison = self.scores.comparison
        return {
            "name": self.scores.name,
            "method": comparison.method,
            "metric": self.matcher.name,
            "protocol": protocol,
            "pca": self.pca and self.pca.keep,
            "normalize": "cohort" if comparison.normalize else None,
            "side": self.side,
            "fta": float(self.images.failed.mean()),
        }

    @property
    def fits_on_gallery(self) -> bool:
        return self.pca is not None or self.scores.comparison.normalize

    @property
    def session_count(self) -> int:
        return 0 if self._sessions is None else len(np.unique(self._sessions))

    def enrolled(self) -> Array:
        """The mask of the images of each hand's own first visit."""
        if self._sessions is None or self.session_count < 2:
            found = "one capture session" if self.session_count else "no capture sessions"
            raise InputError(f"matching across capture sessions needs at least two, and the data have {found}")
        return first_visits(self.ids, self._sessions)

    def all_pairs(self) -> Measurement[Rows]:
        if self.pca is not None:
            raise InputError("PCA must be fitted on images that are not scored as probes: use cross-session pairs")
        if not self.scores.comparison.normalize:
            return self.images
        if self.scores.cohort is None:
            raise InputError(
                advice("all pairs have no gallery to normalise by: give a separate cohort=, or use cross-session pairs")
            )
        return (yield from standardised(self.matcher, self.images, self.scores.cohort))

    def fitted(self, probes: Rows, gallery: Rows) -> Measurement[tuple[Matcher, Rows, Rows]]:
        """The matcher and the rows after PCA and normalisation, which learn from the gallery alone."""
        matcher, cohort = self.matcher, self.scores.cohort
        if self.pca is not None:
            assert isinstance(matcher, VectorMatcher)
            pca = self.pca.fit(gallery, self.run)
            probes, gallery, cohort = (
                _projected(pca, probes),
                _projected(pca, gallery),
                cohort and _projected(pca, cohort),
            )
            matcher = VectorMatcher(matcher.metric, np.dtype(float), len(pca.components), None)
        if self.scores.comparison.normalize:
            probes, gallery = yield from normalised(matcher, probes, gallery, cohort)
        return matcher, probes, gallery


def _projected(pca: PCA, rows: Rows) -> Rows:
    coordinates = np.empty((len(rows), len(pca.components)))
    for block in rows.blocks(256):
        coordinates[block] = pca.transform(rows.take(block).load())
    return replace(rows, source=coordinates, index=np.arange(len(rows)))
