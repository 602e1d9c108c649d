"""`evaluate`: from a path or a dataset to the results of any methods, side by side, to print and to save."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, Unpack

import numpy as np

from fastlbp.captures.degrading import levels_of
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import log_warnings, refuse_seed
from fastlbp.evaluation.findings import Degraded, Difference, Trial, differences
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.verification import Verification
from fastlbp.experiments.loading import DATA_TYPES, RunReader, labelled_arrays
from fastlbp.experiments.plan import Design, Plan, Series
from fastlbp.experiments.systems import Distances, Fusion, Systems
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import Methods, listed
from fastlbp.report import sections, text
from fastlbp.report.document import Contents, Report, hands_of, recorded
from fastlbp.report.tables import Table
from fastlbp.scores.writing import export_scores, score_files
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath, ReadOptions, Source, holds_features

Result = TypeVar("Result", Verification, Identification)


@dataclass(frozen=True, eq=False)
class Evaluation(Report, Generic[Result]):
    """The outcome of `evaluate`. Printing it gives the command line's tables.

    Attributes
    ----------
    results : list of Verification or of Identification
        By method, then protocol, then side.
    differences : list of Difference
        For each two results of one protocol: `first`, `second`, `difference` and its 95% `interval`.
    sweep : list of Trial
        Each setting that a sweep tried: `method`, `parameters`, `error` and `chosen`.
    degradation : list of Degraded
        For each method, `kind` and `level` of degradation: `eer`, `eer_acquired` and `fta`.
    notes : list of str
        How the identities were split, and what was fused.

    Examples
    --------
    >>> run = fastlbp.evaluate("palms/", ["lobp", "bocv"])
    >>> run.save("report/").name
    'report.html'
    """

    results: list[Result]
    differences: list[Difference]
    sweep: list[Trial] = field(repr=False)
    degradation: list[Degraded] = field(repr=False)
    notes: list[str] = field(repr=False)
    systems: list[Scores] = field(repr=False)  # what was scored, in the order of the results
    source: Source = field(repr=False)
    cohort: str | None = field(repr=False)
    record: dict[str, Any] = field(repr=False)  # how it was asked for

    @property
    def data(self) -> FeatureSet:
        """The features and labels, with the captures that `failed`."""
        return self.source.data

    def _by_task(self, verifying: Any, identifying: Any) -> list[tuple[Any, list[Any]]]:
        """Pair the results of each task that was run with the function that shows them."""
        kinds = (verifying, Verification), (identifying, Identification)
        return [(show, own) for show, kind in kinds if (own := [one for one in self.results if isinstance(one, kind)])]

    def _comparisons(self) -> list[Table]:
        kinds: list[tuple[Any, Any]] = [
            (self.differences, sections.differences_table),
            (self.sweep, sections.sweep_table),
            (self.degradation, sections.degradation_table),
        ]
        return [table(rows) for rows, table in kinds if rows]

    def summary(self) -> dict[str, Any]:
        """Give every figure as plain numbers, as `--json` prints them."""
        series: dict[str, Any] = {"sweep": self.sweep, "degradation": self.degradation}
        return {
            "dataset": text.dataset_summary(self.data),
            "results": text.result_documents(self.results, self.data, self.cohort),
            "differences": [difference.summary() for difference in self.differences],
            **({"notes": self.notes} if self.notes else {}),
            **{name: [point._asdict() for point in points] for name, points in series.items() if points},
        }

    def __str__(self) -> str:
        tasks = self._by_task(text.verification_text, text.identification_text)
        parts: list[str] = [part for describe, results in tasks for part in describe(results, self.data, self.cohort)]
        notes: str = "\n".join(self.notes + text.left_out_notes(self.results))
        tables: list[str] = [table.text() for table in self._comparisons()]
        return "\n\n".join(filter(None, [*parts, *tables, notes]))

    def _contents(self, pictures: bool) -> Contents:
        hands = hands_of(self.source, pictures)
        tasks = self._by_task(sections.verification_section, sections.identification_section)
        first, *others = (lay_out(self.source.title, self.data, own, hands, self.cohort) for lay_out, own in tasks)
        first.notes += self.notes
        first.tables += self._comparisons()
        if self.degradation:
            first.charts.append(sections.degradation_chart(first.title, self.results, self.degradation))
        return Contents(type(self.results[0]).__name__, [first, *others], self.source.paths)


@checked
def evaluate(
    data: Any = None,
    methods: Methods = None,
    *,
    labels: Any = None,
    sessions: Any = None,
    task: str | None = None,
    pairs: str | Sequence[str] | None = None,
    pair_list: FilePath | None = None,
    train: int | Sequence[int] | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    gallery: Any = None,
    gallery_labels: Any = None,
    sides: str = "together",
    split: str | None = None,
    features: Mapping[str, Any] | None = None,
    scores: Any = None,
    fuse: bool | Sequence[str] | Mapping[str, float] = False,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    degrade: str | Sequence[str] | Mapping[str, Any] | None = None,
    metric: str | Sequence[str] | None = None,
    p: float | None = None,
    pca: int | float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    intervals: bool | None = True,
    seed: int = 0,
    export: FilePath | None = None,
    export_format: str | None = None,
    **options: Unpack[ReadOptions],
) -> Evaluation[Any]:
    """Verify or identify a database by any methods, with its own ROI and preset.

    A keyword that does not apply to the run is an `InputError`.

    Parameters
    ----------
    data : path, Dataset, FeatureSet or array_like
        A folder, a manifest or a file of features. With `fuse`, also a list of them. With `labels`, an array of
        features (n, values) or of grey ROIs (n, h, w), or None if there are only `scores`.
    methods : method or list of methods, optional
        Names, `Method` objects or functions of one image. The default is LOBP, or all that a file holds.
    labels, sessions : array_like, optional
        The identity and the capture session of each row of an array.
    task : {"verify", "identify", "both"}, optional
        The default is to identify if `train`, `folds` or `gallery` is given without `pairs`.
    pairs : str or list of str, optional
        Of "all", the default, "cross-session" and "best-template". To identify, only "cross-session".
    pair_list : path, optional
        A file of the only pairs to verify.
    train, repeats, folds
        As in `identify`. With none, the first visits are enrolled, or else one image of each identity.
    gallery : path, Dataset, FeatureSet or array_like, optional
        The references, which makes `data` the probes. With "cross-session" pairs, a hand's references and its probes
        are kept to different capture sessions.
    gallery_labels : array_like, optional
        The identity of each row of a gallery that is an array.
    sides : {"together", "apart", "left", "right"}
        Score left and right hands as one database, as two, or one side alone.
    split : str, optional
        Such as "1:1" or "1:3". It divides the identities by `seed`. A method's `fit`, the PCA, a sweep and a fusion
        learn from the first part, and everything is scored on the second.
    features : dict, optional
        By name, a file of features or an array in the order of the images; or (either, its metric).
    scores : dict or array_like, optional
        By name, a score file, a matrix, or a function from two arrays of row numbers to a block of distances;
        or (any of them, "similarity"). With a gallery, the matrix may be probes by references. One needs no name.
    fuse : bool, list of str or dict
        Add the result "fusion", the sum of the standardised distances. A list names the parts, and a dict also gives
        their weights.
    sweep : dict, optional
        The values to try for each parameter. They are chosen on half of the identities, and reported on the rest.
    degrade : str, list of str or dict, optional
        Of "blur", "noise", "jpeg", "rotation", "shift" and "cover", each applied to the probes at five levels.
        A dict gives other levels for each kind.
    metric, p, pca, normalize, seed
        As in `verify`. `metric` may be a list.
    cohort : path, Dataset or FeatureSet, optional
        Other hands to normalise by.
    intervals : bool or None
        Add 95% intervals and the paired differences. None does so only where there are methods to compare.
    export, export_format : path and str, optional
        Write every score of one verification; see `export_scores`.
    **options
        `parameters`, a dict of values for the methods that have them; `roi`, `size`, `window`, `preset`, `landmarks`,
        `assess`, `layout` and `pattern` as in `load_dataset`; `manifest` for the rows of an .npy; `cache` and
        `skip_bad` as in `extract`; `memory`, `client`, `checkpoint` and `progress`; and `on_read`, a function that is
        given the `FeatureSet` before the pairs are scored.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> run = fastlbp.evaluate("palms/", ["lobp", "elastic"], pairs="cross-session")
    >>> [result.name for result in run.results], run.differences[0].first
    (['lobp', 'elastic'], 'lobp')
    """
    databases = _databases(data, labels, sessions, "data", "labels")
    (gallery,) = _databases(gallery, gallery_labels, None, "gallery", "gallery_labels") or [None]
    scores = scores if scores is None or isinstance(scores, Mapping) else {"scores": scores}
    reader, fusion = RunReader(**options), Fusion.of(fuse)
    if fusion and (features or scores) and methods is None and len(databases) == 1 and not holds_features(databases[0]):
        methods = []  # the default method is no part of a fusion that names others
    design = Design(
        task, listed(pairs), pair_list, train, repeats, folds, gallery, sides, split, pca, fusion, intervals, seed
    )
    systems = Systems(methods, features or {}, scores or {}, Distances(metric, p, normalize, cohort))
    series = Series(sweep or {}, levels_of(degrade))
    settings = series.settings(reader.parameters)
    _refuse_clashes(databases, design, systems, series)
    _check_export(design, export, export_format)

    with keeping_tiles():
        # Fit the methods that learn, and load the features of every database, gallery and setting.
        loaded = reader.load(databases, gallery, methods, settings, split, seed)
        reader.announce(images := loaded.whole.data)

        # Choose what to measure: the systems, the protocols, and in a sweep each method's best setting.
        candidates, others = systems.gather(loaded.parts, reader)
        plan = design.plan(loaded, len(candidates[0]) + len(others), reader.run)
        if not (plan.is_random or series.sweep or series.degrade):
            refuse_seed(seed)
        chosen, trials, plan = series.choose(candidates, settings, images, plan, reader.run)

        # Score the pairs, which gives each system's rates.
        scored = plan.prepared(chosen + others, images, reader.run)
        with export_scores(export, export_format, images.labels, images.names) if export else nullcontext() as sink:
            results = plan.results(scored, images, reader.run, sink)
        degradation = series.degraded(loaded.whole, chosen, systems.distances, plan, reader)

    # Rate the systems against each other.
    log_warnings(results)
    notes = ([_split_note(split, plan, images)] if split else []) + ([fusion.note(chosen + others)] if fusion else [])
    asked = {"data": data if labels is None else databases[0], "methods": methods, "fuse": fuse}
    asked |= {"features": features, "scores": scores, "export_format": export_format}
    record = recorded("evaluate", vars(design) | vars(systems.distances) | vars(series) | asked | options)
    cohort_title = systems.distances.cohort_title
    return Evaluation(
        results, differences(results), trials, degradation, notes, scored, loaded.whole, cohort_title, record
    )


def _databases(data: Any, labels: Any, sessions: Any, keyword: str, labels_keyword: str) -> list[Any]:
    """Give the data as a list of databases. An array and its labels become one."""
    if labels is not None:
        return [labelled_arrays(data, labels, sessions, labels_keyword)]
    refuse_given("belongs to an array with labels=", sessions=sessions)
    databases = listed(data) if keyword == "data" or data is None else [data]
    if not all(isinstance(one, DATA_TYPES) for one in databases):
        raise InputError(f"{keyword}= must be a path, a Dataset or a FeatureSet, or an array with {labels_keyword}=")
    return databases


def _split_note(split: str, plan: Plan, data: FeatureSet) -> str:
    first, second = (len(np.unique(data.labels[rows])) for rows in (plan.first_part, plan.images))
    return f"Split {split} by seed {plan.seed}: {first:,} identities are kept for fitting, and {second:,} for scoring."


def _refuse_clashes(databases: Sequence[Data], design: Design, systems: Systems, series: Series) -> None:
    """Refuse keywords of different groups that do not go together. Each group checks its own."""
    if not databases or (len(databases) > 1 and not design.fuse):
        raise InputError(advice("give one database, or several with fuse=True"))
    if len(databases) > 1:
        refuse_given("does not go with several databases", gallery=design.gallery, degrade=series.degrade)
    if not series.degrade:
        return
    if design.identifies or design.task == "both":
        raise InputError(advice("degrade= applies to verification only"))
    refuse_given("does not go with degrade=", pair_list=design.pair_list, gallery=design.gallery)
    refuse_given("does not go with degrade=, which needs images", features=systems.features, scores=systems.scores)
    if design.sides == "apart":
        raise InputError(advice('degrade= does not go with sides="apart": choose one side, or both together'))
    if holds_features(databases[0]):
        raise InputError(advice("degrade= needs image files as the data, not features or an array"))


def _check_export(design: Design, export: FilePath | None, export_format: str | None) -> None:
    """Refuse an export that could not be written, before the long work."""
    if export is None:
        refuse_given("belongs to export=", export_format=export_format)
    elif design.identifies:
        raise InputError(advice("export= applies to verification only"))
    else:
        score_files(Path(export), export_format)
