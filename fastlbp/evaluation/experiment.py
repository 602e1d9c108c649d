"""What verification and identification share: labelled scores, PCA, normalisation, and the setting of a result."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastlbp.arrays import Array, LazyRows, PickedRows
from fastlbp.datasets.listing import some
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.combinations import normalised, standardised
from fastlbp.matching.comparison import Comparison, Scores, as_features, number_labels
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.passes import Measurement
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import VectorMatcher
from fastlbp.methods.base import Method
from fastlbp.resources import Run
from fastlbp.threads import blas_threads, get_num_threads

_BLOCK_VALUES = 1 << 21
_NEGLIGIBLE = 1e-11  # a variance under this share of the largest one is only rounding error
_MANY_FAILED = 0.1  # the share of failed captures from which a result carries a warning
PAIR_LIST = "pair list"
GIVEN_GALLERY = "given gallery"


@contextmanager
def _own_threads() -> Iterator[None]:
    """Limit BLAS to the number of threads that fastlbp uses."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)

    with blas_threads(get_num_threads()):
        yield


@dataclass(frozen=True, eq=False)
class PCA:
    """A fitted projection. Make one with `PCA.fit`.

    Attributes
    ----------
    mean, components : ndarray
        Shaped (features,) and (k, features). The components are orthonormal.
    explained : ndarray
        Each component's share of the variance.

    Examples
    --------
    >>> fastlbp.PCA.fit([[0, 0], [1, 1], [2, 2]], keep=1).transform([[1, 1]]).tolist()
    [[0.0]]
    """

    mean: Array = field(repr=False)
    components: Array = field(repr=False)
    explained: Array

    @classmethod
    def fit(cls, features: Any, keep: int | float = 0.95) -> "PCA":
        """Fit on training rows alone. `keep` is a number of components, or a share of the variance under 1."""
        return fit_pca(Rows.whole(_plain(features)), keep, Run())

    @_own_threads()
    def transform(self, features: Any) -> Array:
        """Give signed float64 coordinates, shaped (n, k)."""
        rows = _plain(features)
        if rows.shape[1] != len(self.mean):
            raise InputError(f"the PCA was fitted on {len(self.mean):,} features, not {rows.shape[1]:,}")
        coordinates = np.empty((len(rows), len(self.components)))
        step = 1 + _BLOCK_VALUES // rows.shape[1]
        for start in range(0, len(rows), step):
            coordinates[start : start + step] = (rows[start : start + step] - self.mean) @ self.components.T
        return coordinates


@_own_threads()
def fit_pca(training: Rows, keep: int | float, run: Run) -> PCA:
    from scipy.linalg import eigh

    assert training.source is not None
    count, width = len(training), training.source.shape[1]
    by_share = isinstance(keep, Real) and not isinstance(keep, Integral) and 0 < keep < 1
    if not by_share:
        if not isinstance(keep, Integral):
            raise InputError(f"PCA keeps a whole number of components or a share between 0 and 1, not {keep!r}")
        if whole_number("the number of PCA components", keep, 1) > min(count - 1, width):
            raise InputError(
                f"{count:,} training images of {width:,} features give at most {max(min(count - 1, width), 0):,} "
                f"PCA components, not {keep:,}"
            )
    # The fit holds two copies of the rows, the centred rows, the Gram matrix with its workspace, and the components.
    side = min(count, width)
    size = count * (2 * training.row_bytes + 8 * width) + 32 * side**2 + 16 * (side if by_share else int(keep)) * width
    run.require(size, f"PCA of {count:,} images")
    rows = training.load()
    varying = np.flatnonzero((rows != rows[:1]).any(axis=0))
    if len(varying) == 0:
        raise InputError("PCA needs at least two training images that differ")
    mean = rows.mean(axis=0, dtype=float)
    if not np.isfinite(mean).all():
        raise InputError("the features hold NaN or infinity")
    centred = rows.take(varying, axis=1) - mean[varying]
    # The smaller of the two Gram matrices has the same nonzero eigenvalues.
    few_images = count <= len(varying)
    with np.errstate(over="ignore", invalid="ignore"):
        gram = centred @ centred.T if few_images else centred.T @ centred
        if not np.isfinite(gram.trace()):
            raise InputError("the features are too large for PCA: their squares overflow")
    variances, vectors = eigh(gram, driver="evd")
    variances, vectors = variances[::-1], vectors[:, ::-1]
    shares, rank = variances / variances.sum(), np.count_nonzero(variances > _NEGLIGIBLE * variances[0])
    kept = min(np.searchsorted(np.cumsum(shares), keep) + 1, rank) if by_share else int(keep)
    if kept > rank:
        raise InputError(f"the training images span only {rank:,} PCA components, not {kept:,}")
    vectors = np.ascontiguousarray(vectors[:, :kept].T)
    directions = (vectors / np.sqrt(variances[:kept, np.newaxis])) @ centred if few_images else vectors
    # The sign of an eigenvector is arbitrary, so its largest entry is made positive.
    directions *= np.sign(np.take_along_axis(directions, abs(directions).argmax(axis=1, keepdims=True), 1))
    components = np.zeros((kept, width))
    components[:, varying] = directions
    return PCA(mean, components, shares[:kept])


def _plain(features: Any) -> Any:
    if (rows := as_features(features)).dtype.names:
        raise InputError("PCA does not apply to bit templates")
    return rows


def pca_of(scores: Scores, training: Rows, keep: int | float, run: Run) -> PCA:
    """Fit a PCA on the usable training images."""
    if not isinstance(scores.matcher, VectorMatcher):
        others = "bit templates, a method's own distance, stored scores or a fusion"
        raise InputError(advice(f"pca= is refused: PCA does not apply to {others}"))
    return fit_pca(training.take(~training.failed), keep, run)


def projected(scores: Scores, pca: PCA) -> Scores:
    """Give the scores of the same images and cohort after a PCA."""
    assert isinstance(scores.matcher, VectorMatcher)
    matcher = VectorMatcher(scores.matcher.metric, np.dtype(float), len(pca.components), None)
    cohort = scores.cohort and _projected_rows(scores.cohort, pca)
    return scores._replace(matcher=matcher, rows=_projected_rows(scores.rows, pca), cohort=cohort)


def _projected_rows(rows: Rows, pca: PCA) -> Rows:
    coordinates = np.empty((len(rows), len(pca.components)))
    for block in rows.blocks(256):
        coordinates[block] = pca.transform(rows.take(block).load())
    return replace(rows, source=coordinates, index=np.arange(len(rows)))


@dataclass(eq=False)
class Experiment:
    """One system's scores of labelled images. Every verification and identification is measured on one of these."""

    scores: Scores
    labels: Any
    sessions: Any = None
    subset: Any = None  # the rows that are scored
    _: KW_ONLY
    run: Run
    has_gallery: bool = False  # if so, the two capture sessions only tell the gallery from the probes
    side: str | None = None
    pca: int | float | None = None
    pca_fits: dict[bytes, PCA] | None = None  # by gallery, if several experiments on the same features share them
    intervals: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        self.seed, count = whole_number("seed", self.seed, 0), len(self.scores.rows)
        try:
            rows = np.arange(count) if self.subset is None else np.unique(np.arange(count)[np.asarray(self.subset)])
        except IndexError as error:
            raise InputError(f"subset must hold row numbers, or one truth value for each row: {error}") from None
        names, ids = number_labels(self.labels, count)
        present, self.ids = np.unique(ids[rows], return_inverse=True)
        if len(present) < 2:
            held = f"is only one identity, {names[present[0]]}" if len(present) else "are no images"
            raise InputError(f"there {held}: an evaluation needs at least two identities")
        self.identities, self.images = names[present], replace(self.scores.rows.take(rows), ids=self.ids)
        self.session_count = 0
        if self.sessions is not None:
            names, numbers = number_labels(self.sessions, count, "sessions")
            self._visits, self.session_count = names[numbers[rows]], len(np.unique(numbers[rows]))

    @classmethod
    def of_arrays(
        cls, comparison: Comparison, features: Any, labels: Any, gallery: Any, gallery_labels: Any, **fields: Any
    ) -> "Experiment":
        """Make an experiment of the arguments of `verify` or `identify`. A gallery's rows come after the probes."""
        if (gallery is None) != (gallery_labels is None):
            raise InputError("give both gallery= and gallery_labels=, or neither")
        if gallery is None:
            return cls(comparison.scores(features), labels, **fields)
        refuse_given("does not go with gallery=", sessions=fields.pop("sessions"), subset=fields.pop("subset"))
        probes, references = sets = as_features(features), as_features(gallery)
        if probes.shape[1:] != references.shape[1:] or (probes.dtype.names and probes.dtype != references.dtype):
            raise InputError("the features of the gallery and of the probes differ in length or in kind")
        names, ids = number_labels(labels, len(probes))
        gallery_names, gallery_ids = number_labels(gallery_labels, len(references), "gallery_labels")
        labels = np.append(names[ids], gallery_names[gallery_ids])
        if not np.isin(labels[: len(probes)], labels[len(probes) :]).any():
            examples = (some(map(str, one), 3) for one in (names, gallery_names))
            raise InputError("no label of the probes ({}) is one of the gallery's ({})".format(*examples))
        both = PickedRows(sets) if any(isinstance(rows, LazyRows) for rows in sets) else np.concatenate(sets)
        sessions = np.repeat(["probe", "gallery"], [len(probes), len(references)])
        return cls(comparison.scores(both), labels, sessions, has_gallery=True, **fields)

    def enrolled(self) -> Array:
        """Mark the images of each hand's own first visit."""
        if self.session_count < 2:
            held = "one capture session" if self.session_count else "no capture sessions"
            raise InputError(f"matching across capture sessions needs at least two, and the data have {held}")
        first = first_visits(self.ids, self._visits)
        if not np.isin(self.ids[first], self.ids[~first]).any():
            lacking = "images in both the first capture session and a later one"
            raise InputError(f"there is no genuine pair: no identity has {lacking}")
        return first

    def fitted(self, probes: Rows, gallery: Rows | None) -> Measurement[tuple[Matcher, Rows, Rows | None]]:
        """Give the matcher and the rows after PCA and normalisation, which never learn from the probes."""
        scores = self.scores._replace(rows=probes)
        if self.pca is not None:
            if gallery is None:
                remedy = "use cross-session pairs, or give split= or gallery="
                raise InputError(advice(f"pca= must be fitted on images that are not probes: {remedy}"))
            fits = {} if self.pca_fits is None else self.pca_fits
            if (key := gallery.index.tobytes()) not in fits:
                fits[key] = pca_of(scores, gallery, self.pca, self.run)
            scores, gallery = projected(scores, fits[key]), _projected_rows(gallery, fits[key])
        if not scores.comparison.normalize:
            return scores.matcher, scores.rows, gallery
        if gallery is not None:
            return scores.matcher, *(yield from normalised(scores.matcher, scores.rows, gallery, scores.cohort))
        if scores.cohort is None:
            remedy = "give a separate cohort=, or use cross-session pairs"
            raise InputError(advice(f"all pairs have no gallery to normalise by: {remedy}"))
        return scores.matcher, (yield from standardised(scores.matcher, scores.rows, scores.cohort)), None

    def setting(self, protocol: str, warnings: list[str]) -> dict[str, Any]:
        """Give the fields of a result's `Setting`."""
        if (fta := float(self.images.failed.mean())) >= _MANY_FAILED:
            remedy = advice("If they are sound, check roi= and preset=.")
            warnings = [f"{fta:.0%} of the captures could not be used, and count as rejections. {remedy}", *warnings]
        return {
            "name": self.scores.name,
            "method": self.scores.comparison.method,
            "metric": self.scores.matcher.name,
            "protocol": protocol,
            "pca": self.pca,
            "normalize": "cohort" if self.scores.comparison.normalize else None,
            "side": self.side,
            "fta": fta,
            "doubts": warnings,
        }


def refuse_seed(seed: int) -> None:
    refuse_given("changes nothing, as this run has no intervals and draws nothing at random", seed=seed or None)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Setting:
    """What a result was measured with. Its thresholds hold only for this setting."""

    name: str | None  # of the method, or of the file of features or scores
    method: Method | None
    metric: str
    protocol: str
    pca: int | float | None
    normalize: str | None
    side: str | None  # "left" or "right", or None for all hands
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


def method_name(result: Setting) -> str:
    return result.name or "features"


def titles(results: Sequence[Setting]) -> list[str]:
    """Give each result's name, with its metric and PCA where one method has several."""
    kinds: dict[str | None, set[tuple[str, Any]]] = {}
    for result in results:
        kinds.setdefault(result.name, set()).add((result.metric, result.pca))
    return [
        method_name(result) + f", {result.metric}{', PCA' * bool(result.pca)}" * (len(kinds[result.name]) > 1)
        for result in results
    ]


def warnings_of(results: Sequence[Setting]) -> list[str]:
    """Give each warning of the results once, with the methods that it applies to."""
    methods: dict[str, dict[str, None]] = {}
    for result in results:
        for warning in result.doubts:
            methods.setdefault(warning, {})[method_name(result)] = None
    return [f"Warning ({some(names)}): {warning}" for warning, names in methods.items()]


def log_warnings(results: Sequence[Setting]) -> None:
    for warning in warnings_of(results):
        logging.getLogger("fastlbp").warning("%s", warning)
