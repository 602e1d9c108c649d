"""An experiment: scores with their labels, PCA and normalisation fitted on a gallery, and each protocol's pairs."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, LazyRows, PickedRows
from fastlbp.datasets.listing import some
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.combining import normalised, standardised
from fastlbp.matching.comparison import Comparison, Scores, as_features, number_labels
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.passes import Measurement
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import VectorMatcher
from fastlbp.methods.base import Method
from fastlbp.resources import Run
from fastlbp.threads import blas_threads, get_num_threads

_BLOCK_VALUES = 1 << 21
_NEGLIGIBLE = 1e-11  # a variance under this share of the largest is rounding, and no direction of the data
PROTOCOLS = ("all", "cross-session", "best-template")
PAIR_LIST = "pair list"
GIVEN_GALLERY = "given gallery"


@contextmanager
def _own_threads() -> Iterator[None]:
    """Keep BLAS to the package's number of threads."""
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
    # The rows twice as they are and once centred, the Gram matrix with LAPACK's room, and the components twice.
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
    directions *= np.sign(np.take_along_axis(directions, abs(directions).argmax(axis=1, keepdims=True), 1))
    components = np.zeros((kept, width))
    components[:, varying] = directions
    return PCA(mean, components, shares[:kept])


def _plain(features: Any) -> Any:
    if (rows := as_features(features)).dtype.names:
        raise InputError("PCA does not apply to bit templates")
    return rows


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
    """Fits a PCA once for each gallery, for several experiments on the same features."""

    def __init__(self, keep: int | float) -> None:
        self.keep = keep
        self._fits: dict[bytes, PCA] = {}

    def fit(self, gallery: Rows, run: Run) -> PCA:
        if (rows := gallery.index.tobytes()) not in self._fits:
            self._fits[rows] = fit_pca(gallery.take(~gallery.failed), self.keep, run)
        return self._fits[rows]


class Experiment:
    """The scores of some images, with their identities and capture sessions."""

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
            held = f"is only one identity, {names[present[0]]}" if len(present) else "are no images"
            raise InputError(f"there {held}: an evaluation needs at least two identities")
        self.identities, self.images = names[present], replace(scores.rows.take(rows), ids=self.ids)
        self._sessions = None
        if sessions is not None:
            names, numbers = number_labels(sessions, count, "sessions")
            self._sessions = names[numbers[rows]]
        self.pca = pca if pca is None or isinstance(pca, SharedPCA) else SharedPCA(pca)
        if self.pca:
            _require_vectors(self.matcher)

    def setting(self, protocol: str) -> dict[str, Any]:
        """Give the fields of a `Setting`."""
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
        """Mark the images of each hand's own first visit."""
        if self._sessions is None or self.session_count < 2:
            held = "one capture session" if self.session_count else "no capture sessions"
            raise InputError(f"matching across capture sessions needs at least two, and the data have {held}")
        return first_visits(self.ids, self._sessions)

    def all_pairs(self) -> Measurement[Rows]:
        if self.pca is not None:
            raise InputError(advice("pca= must be fitted on images that are not probes: use cross-session pairs"))
        if not self.scores.comparison.normalize:
            return self.images
        if self.scores.cohort is None:
            raise InputError(
                advice("all pairs have no gallery to normalise by: give a separate cohort=, or use cross-session pairs")
            )
        return (yield from standardised(self.matcher, self.images, self.scores.cohort))

    def fitted(self, probes: Rows, gallery: Rows) -> Measurement[tuple[Matcher, Rows, Rows]]:
        """Give the matcher and the rows after PCA and normalisation, which learn from the gallery alone."""
        matcher, cohort = self.matcher, self.scores.cohort
        if self.pca is not None:
            pca = self.pca.fit(gallery, self.run)
            probes, gallery = _projected(pca, probes), _projected(pca, gallery)
            cohort = cohort and _projected(pca, cohort)
            matcher = _pca_matcher(pca, matcher)
        if self.scores.comparison.normalize:
            probes, gallery = yield from normalised(matcher, probes, gallery, cohort)
        return matcher, probes, gallery


class LabelledRows(NamedTuple):
    """The arrays that `verify` and `identify` are given."""

    features: Any
    labels: Any
    sessions: Any = None
    subset: Any = None

    def with_gallery(self, gallery: Any, gallery_labels: Any) -> "LabelledRows":
        """Put a gallery after the probes, as two capture sessions. With no gallery, change nothing."""
        if (gallery is None) != (gallery_labels is None):
            raise InputError("give both gallery= and gallery_labels=, or neither")
        if gallery is None:
            return self
        refuse_given("does not go with gallery=", sessions=self.sessions, subset=self.subset)
        probes, references = sets = as_features(self.features), as_features(gallery)
        if probes.shape[1:] != references.shape[1:] or (probes.dtype.names and probes.dtype != references.dtype):
            raise InputError("the features of the gallery and of the probes differ in length or in kind")
        names, ids = number_labels(self.labels, len(probes))
        gallery_names, gallery_ids = number_labels(gallery_labels, len(references), "gallery_labels")
        labels = np.append(names[ids], gallery_names[gallery_ids])
        if not np.isin(labels[: len(probes)], labels[len(probes) :]).any():
            examples = (some(map(str, one), 3) for one in (names, gallery_names))
            raise InputError("no label of the probes ({}) is one of the gallery's ({})".format(*examples))
        both = PickedRows(sets) if any(isinstance(rows, LazyRows) for rows in sets) else np.concatenate(sets)
        return LabelledRows(both, labels, np.repeat(["probe", "gallery"], [len(probes), len(references)]))

    def experiment(self, comparison: Comparison, pca: int | float | None, run: Run) -> Experiment:
        return Experiment(comparison.scores(self.features), self.labels, self.sessions, self.subset, pca, run)


def with_pca(scores: Scores, training: Array, keep: int | float, run: Run) -> Scores:
    """Project all the features by a PCA of the images that `training` marks."""
    _require_vectors(scores.matcher)
    pca = fit_pca(scores.rows.take(training & ~scores.rows.failed), keep, run)
    cohort = scores.cohort and _projected(pca, scores.cohort)
    return scores._replace(matcher=_pca_matcher(pca, scores.matcher), rows=_projected(pca, scores.rows), cohort=cohort)


def _require_vectors(matcher: Matcher) -> None:
    if not isinstance(matcher, VectorMatcher):
        others = "bit templates, a method's own distance, stored scores or a fusion"
        raise InputError(advice(f"pca= is refused: PCA does not apply to {others}"))


def _pca_matcher(pca: PCA, matcher: Any) -> Matcher:
    return VectorMatcher(matcher.metric, np.dtype(float), len(pca.components), None)


def _projected(pca: PCA, rows: Rows) -> Rows:
    coordinates = np.empty((len(rows), len(pca.components)))
    for block in rows.blocks(256):
        coordinates[block] = pca.transform(rows.take(block).load())
    return replace(rows, source=coordinates, index=np.arange(len(rows)))


def with_given_gallery(pairs: str) -> tuple[str, str]:
    """Give the pairs to score between a given gallery and its probes, and the name of that protocol."""
    if pairs == "all":
        return "cross-session", GIVEN_GALLERY
    return pairs, pairs if pairs == "cross-session" else f"{pairs}, {GIVEN_GALLERY}"


def refuse_seed(seed: int) -> None:
    """Refuse a seed that was chosen for a run in which nothing is random."""
    refuse_given("changes nothing, as this run has no intervals and draws nothing at random", seed=seed or None)


def places_by_identity(ids: Array, keys: Array) -> Array:
    """Give each image's place among those of its identity, when they are sorted by `keys`."""
    order = np.lexsort((keys, ids))
    places = np.empty(len(ids), np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return places


def spans_sessions(labels: Array, sessions: Array | None) -> bool:
    """Say whether some hand comes back after its first visit."""
    try:
        enrolled = np.ones(len(labels), bool) if sessions is None else first_visits(labels, sessions)
    except InputError:  # their order is unknown
        return False
    return bool(np.isin(labels[enrolled], labels[~enrolled]).any())


class Protocol(NamedTuple):
    """The pairs that a verification scores."""

    name: str
    probes: Rows
    gallery: Rows | None  # None where the probes meet each other
    genuine: Array  # for each identity, its genuine pairs
    impostor: Array  # and the impostor pairs that it is part of
    listed: tuple[Array, Array] | None = None  # the only pairs that count, as places among the probes

    @property
    def references(self) -> Rows:
        return self.probes if self.gallery is None else self.gallery

    @property
    def best_template(self) -> bool:
        return self.name == "best-template"


def chosen_pairs(experiment: Experiment, pairs: Any) -> Protocol:
    """Lay out a protocol. `pairs` is one of `PROTOCOLS`, or an array of pairs of rows."""
    images, ids, count = experiment.images, experiment.ids, len(experiment.identities)
    if not isinstance(pairs, str):
        protocol, lacking = _listed(experiment, np.asarray(pairs)), "two images in a listed pair"
    elif pairs not in PROTOCOLS:
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, not {pairs!r}")
    elif pairs == "all":
        sizes, lacking = np.bincount(ids), "two images"
        protocol = Protocol(pairs, images, None, sizes * (sizes - 1) // 2, sizes * (len(ids) - sizes))
    else:
        enrolled, lacking = experiment.enrolled(), "images in both the first capture session and a later one"
        probes, references = (np.bincount(ids[rows], minlength=count) for rows in (~enrolled, enrolled))
        gallery = images.take(enrolled)
        if pairs == "best-template":
            gallery, references = gallery.by_identity(), np.minimum(references, 1)
        impostor = probes * (references.sum() - references) + references * (probes.sum() - probes)
        protocol = Protocol(pairs, images.take(~enrolled), gallery, probes * references, impostor)
    if not protocol.genuine.any():
        raise InputError(f"there is no genuine pair: no identity has {lacking}")
    if not protocol.impostor.any():
        raise InputError("there is no impostor pair")
    return protocol


def _listed(experiment: Experiment, pairs: Array) -> Protocol:
    rows, ids, count = experiment.images.index, experiment.ids, len(experiment.identities)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, or row numbers shaped (k, 2)")
    if not ((pairs >= 0) & (pairs < len(experiment.scores.rows))).all() or (pairs[:, 0] == pairs[:, 1]).any():
        raise InputError("each listed pair must be of two different rows of the features")
    firsts, seconds = np.searchsorted(rows, pairs[np.isin(pairs, rows).all(axis=1)]).T
    mated = ids[firsts] == ids[seconds]
    genuine = np.bincount(ids[firsts[mated]], minlength=count)
    impostor = np.bincount(ids[np.append(firsts[~mated], seconds[~mated])], minlength=count)
    return Protocol(PAIR_LIST, experiment.images, None, genuine, impostor, (firsts, seconds))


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
    """Give each warning of the results once, with the methods that raise it."""
    methods: dict[str, dict[str, None]] = {}
    for result in results:
        for warning in result.doubts:
            methods.setdefault(warning, {})[method_name(result)] = None
    return [f"Warning ({some(names)}): {warning}" for warning, names in methods.items()]


def log_warnings(results: Sequence[Setting]) -> None:
    for warning in warnings_of(results):
        logging.getLogger("fastlbp").warning("%s", warning)
