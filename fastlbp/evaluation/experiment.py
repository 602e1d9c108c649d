"""What verification and identification share: labelled features, and the steps fitted on a gallery."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.listing import natural_key
from fastlbp.errors import InputError
from fastlbp.evaluation.pca import PCA
from fastlbp.evaluation.replay import Replay
from fastlbp.matching.cohort import normalised, standardised, wants_cohort
from fastlbp.matching.comparison import Features, choose_matcher
from fastlbp.matching.labels import number_labels
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.vectors import VectorMatcher
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.base import Method
from fastlbp.resources import Run


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Setting:
    """What a result was measured with. Its thresholds hold for these alone."""

    method: Method | None
    metric: str
    protocol: str
    pca: int | float | None
    normalize: str | None

    def setting(self) -> dict[str, Any]:
        return {
            "method": self.method.name if self.method else None,
            "parameters": self.method.parameters() if self.method else None,
            "metric": self.metric,
            "protocol": self.protocol,
            "pca": self.pca,
            "normalize": self.normalize,
        }


class SharedPCA:
    """Given as `pca` to several evaluations of the same features, it fits each gallery once."""

    def __init__(self, keep: int | float) -> None:
        self.keep = keep
        self._fits: dict[bytes, PCA] = {}

    def fit(self, gallery: Rows) -> PCA:
        if (rows := gallery.index.tobytes()) not in self._fits:
            self._fits[rows] = PCA.fit(gallery.load(), self.keep)
        return self._fits[rows]


class Experiment:
    def __init__(
        self,
        features: Any,
        labels: Any,
        sessions: Any,
        subset: Any,
        *,
        method: Method | None,
        metric: str | None,
        p: float | None,
        pca: int | float | SharedPCA | None,
        normalize: str | None,
        cohort: Any,
        run: Run,
    ) -> None:
        self.matcher: Matcher
        sets: list[Features]
        if isinstance(features, Replay):
            self.matcher, sets = features, [features.rows]
        else:
            self.matcher, sets = choose_matcher([features] + ([] if cohort is None else [cohort]), method, metric, p)
        count = len(sets[0])
        try:
            rows = np.arange(count) if subset is None else np.unique(np.arange(count)[np.asarray(subset)])
        except IndexError as error:
            raise InputError(f"subset must hold row numbers, or one truth value for each row: {error}") from None
        names, ids = number_labels(labels, count)
        present, ids = np.unique(ids[rows], return_inverse=True)
        if len(present) < 2:
            found = f"only one identity, {names[present[0]]}" if len(present) else "no images"
            raise InputError(
                f"there is {found}: an evaluation needs at least two identities".replace("is no", "are no")
            )
        self.identities, self.images = names[present], Rows(sets[0], rows, ids)
        self._sessions = None if sessions is None else number_labels(sessions, count, "sessions")
        self.cohort = None if cohort is None else Rows.whole(sets[1])
        self._shared_pca = pca if isinstance(pca, SharedPCA) else None
        self.pca = pca.keep if isinstance(pca, SharedPCA) else pca
        self.normalize, self.run = wants_cohort(normalize, cohort), run

    def setting(self, protocol: str) -> dict[str, Any]:
        """The fields of a `Setting`."""
        about = {"method": self.matcher.method, "metric": self.matcher.name, "protocol": protocol}
        return {**about, "pca": self.pca, "normalize": "cohort" if self.normalize else None}

    @property
    def session_count(self) -> int:
        return 0 if self._sessions is None else len(np.unique(self._sessions[1][self.images.index]))

    def first_session(self) -> Array:
        """The mask of the images in the first capture session, by natural order of the sessions' names."""
        if self._sessions is None or self.session_count < 2:
            found = "one capture session" if self.session_count else "no capture sessions"
            raise InputError(f"matching across capture sessions needs at least two, and the data have {found}")
        names, numbers = self._sessions[0], self._sessions[1][self.images.index]
        present = np.unique(numbers)
        first = min(present, key=lambda k: natural_key(str(names[k]))) if names.dtype.kind == "U" else present[0]
        return numbers == first

    def all_pairs(self) -> Rows:
        if self.pca is not None:
            raise InputError("PCA must be fitted on images that are not scored as probes: use cross-session pairs")
        if not self.normalize:
            return self.images
        if self.cohort is None:
            raise InputError(
                "all pairs have no gallery to normalise by: give a separate cohort, or use cross-session pairs"
            )
        return standardised(self.matcher, self.images, self.cohort, self.run)

    def fitted(self, probes: Rows, gallery: Rows) -> tuple[Matcher, Rows, Rows]:
        """The matcher and the sides after PCA and normalisation, which learn from the gallery alone."""
        matcher, cohort = self.matcher, self.cohort
        if self.pca is not None:
            pca = (self._shared_pca or SharedPCA(self.pca)).fit(gallery)
            assert isinstance(matcher, VectorMatcher)
            probes, gallery = _projected(matcher, pca, probes), _projected(matcher, pca, gallery)
            cohort = None if cohort is None else _projected(matcher, pca, cohort)
            matcher = VectorMatcher(matcher.metric, np.dtype(float), len(pca.components), None)
        if self.normalize:
            probes, gallery = normalised(matcher, probes, gallery, cohort, self.run)
        return matcher, probes, gallery


def _projected(matcher: Matcher, pca: PCA, side: Rows) -> Rows:
    coordinates, blank = np.empty((len(side), len(pca.components))), np.empty(len(side), bool)
    for block in side.blocks(1024):
        rows = side.take(block).load()
        coordinates[block], blank[block] = pca.transform(rows), matcher.blank(rows)
    return replace(side, source=coordinates, index=np.arange(len(side)), blank=blank)
