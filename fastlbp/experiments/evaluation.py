"""`evaluate` measures any methods on one database, and gives their results as a report to print or to save."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, Unpack

import numpy as np

from fastlbp.captures.degradation import levels_of
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import log_warnings, refuse_seed
from fastlbp.evaluation.findings import Degraded, Difference, Trial, differences
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.verification import Verification
from fastlbp.experiments.databases import RunReader, as_database, warn_of_duplicates
from fastlbp.experiments.plan import Plan, Task, best_of_sweep, degraded_points, sweep_settings
from fastlbp.experiments.systems import Distances, Fuse, check_systems, fusion_parts, given_systems, method_systems
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import Methods, listed
from fastlbp.report import sections, text
from fastlbp.report.document import Contents, Report, hands_of, recorded
from fastlbp.report.tables import Table
from fastlbp.scores.writer import export_scores, score_files
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath, ReadOptions, Source, holds_features, title_of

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

    def _of_task(self, kind: type) -> list[Any]:
        return [result for result in self.results if isinstance(result, kind)]

    def _comparisons(self) -> list[Table]:
        tables = [sections.differences_table(self.differences)] if self.differences else []
        tables += [sections.sweep_table(self.sweep)] if self.sweep else []
        return tables + ([sections.degradation_table(self.degradation)] if self.degradation else [])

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
        parts: list[str] = []
        if verifications := self._of_task(Verification):
            parts += text.verification_text(verifications, self.data, self.cohort)
        if identifications := self._of_task(Identification):
            parts += text.identification_text(identifications, self.data, self.cohort)
        parts += [table.text() for table in self._comparisons()]
        notes = "\n".join(self.notes + text.left_out_notes(self.results))
        return "\n\n".join(filter(None, [*parts, notes]))

    def _contents(self, pictures: bool) -> Contents:
        title, hands, parts = self.source.title, hands_of(self.source, pictures), []
        if verifications := self._of_task(Verification):
            parts.append(sections.verification_section(title, self.data, verifications, hands, self.cohort))
        if identifications := self._of_task(Identification):
            parts.append(sections.identification_section(title, self.data, identifications, hands, self.cohort))
        parts[0].notes += self.notes
        parts[0].tables += self._comparisons()
        if self.degradation:
            parts[0].charts.append(sections.degradation_chart(title, self.results, self.degradation))
        return Contents(type(self.results[0]).__name__, parts, self.source.paths)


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
    fuse: Fuse = False,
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
        As in `identify`. By default the first visits are enrolled or, with no sessions, one image of each identity.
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
        By name, a file of features or an array in the order of the images. Write (features, metric) to give a metric.
    scores : dict or array_like, optional
        By name, a score file, a matrix, or a function from two arrays of row numbers to a block of distances.
        Write (scores, "similarity") if higher is better. With a gallery, a matrix may be probes by references.
        A single set of scores needs no name.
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
    # Check the keywords before any long work.
    given = listed(data) if labels is None else [data]
    databases = [as_database(one, labels, sessions, "data", "labels") for one in given]
    if gallery is not None or gallery_labels is not None:
        gallery = as_database(gallery, gallery_labels, None, "gallery", "gallery_labels")
    if scores is not None and not isinstance(scores, Mapping):
        scores = {"scores": scores}
    reader, distances, levels = RunReader(**options), Distances(metric, p, normalize, cohort), levels_of(degrade)
    asked = Task(task, listed(pairs), pair_list, train, repeats, folds, gallery)
    part = 1 if split or sweep else None  # both keep the first part of the identities for themselves
    plan = Plan(sides=sides, split=split, part=part, has_gallery=gallery is not None, pca=pca, fuse=fuse, seed=seed)
    settings = sweep_settings(sweep or {}, reader.parameters)
    _refuse_clashes(databases, asked, plan, distances, levels, features=dict(features or {}), scores=dict(scores or {}))
    _check_export(asked, export, export_format)
    if fuse and (features or scores) and methods is None and len(databases) == 1 and not holds_features(databases[0]):
        methods = []  # the default method is not added to a fusion of other systems

    with keeping_tiles():
        # Load the features of every database and setting, after fitting the methods that learn.
        loaded = reader.load(databases, gallery, methods, settings, split, seed)
        (reader.on_read or warn_of_duplicates)(images := loaded.whole.data)

        # Choose the systems and the protocols and, in a sweep, each method's best setting.
        candidates = method_systems(loaded.parts, distances, reader)
        others = given_systems(features or {}, scores or {}, images, distances, reader)
        check_systems(systems := candidates[0] + others, distances)
        wants_intervals = len(systems) > 1 if intervals is None else intervals
        plan = replace(plan, protocols=asked.protocols(images, reader.run), intervals=wants_intervals)
        if gallery is not None and "cross-session" in asked.pairs:
            plan = replace(plan, across_sessions=loaded.across_sessions())
        if not (plan.intervals or plan.draws_training_images or split or sweep or levels):
            refuse_seed(seed)
        chosen, trials = best_of_sweep(candidates, settings, images, plan, reader.run) if sweep else (candidates[0], [])

        # Score the pairs, which gives each system's rates.
        scored = plan.prepared(chosen + others, images, reader.run)
        with export_scores(export, export_format, images.labels, images.names) if export else nullcontext() as sink:
            results = plan.results(scored, images, reader.run, sink)
        degradation = degraded_points(levels, loaded.whole, chosen, distances, plan, reader) if levels else []

    # Rate the systems against each other, and note how the run was asked for.
    log_warnings(results)
    keywords = {"data": data if labels is None else databases[0], "methods": methods, "sides": sides, "split": split}
    keywords |= {"features": features, "scores": scores, "fuse": fuse, "sweep": sweep or {}, "degrade": levels}
    keywords |= {"task": task, "pca": pca, "intervals": intervals, "seed": seed, "export_format": export_format}
    record = recorded("evaluate", vars(asked) | vars(distances) | keywords | options)
    notes, cohort_title = _notes(plan, chosen + others, images), None if cohort is None else title_of(cohort)
    return Evaluation(
        results, differences(results), trials, degradation, notes, scored, loaded.whole, cohort_title, record
    )


def _refuse_clashes(
    databases: Sequence[Data], asked: Task, plan: Plan, distances: Distances, degrade: Any, **given: Any
) -> None:
    """Refuse keywords of different groups that do not go together. `given` has the features and the scores."""
    if not databases or (len(databases) > 1 and not plan.fuse):
        raise InputError(advice("give one database, or several with fuse=True"))
    if len(databases) > 1:
        refuse_given("does not go with several databases", gallery=asked.gallery, degrade=degrade)
    if asked.pair_list is not None:
        refuse_given("does not go with pair_list=", split=plan.split)
    if distances.cohort is not None:
        refuse_given("cannot be normalised by cohort=, which holds other images", **given)
    if degrade:
        refuse_given("does not go with degrade=", pair_list=asked.pair_list, gallery=asked.gallery, **given)
        if asked.task != "verify":
            raise InputError(advice("degrade= applies to verification only"))
        if plan.sides == "apart":
            raise InputError(advice('degrade= does not go with sides="apart": choose one side, or both together'))
        if holds_features(databases[0]):
            raise InputError(advice("degrade= needs image files as the data, not features or an array"))


def _check_export(asked: Task, export: FilePath | None, export_format: str | None) -> None:
    if export is None:
        refuse_given("belongs to export=", export_format=export_format)
    elif asked.task == "identify":
        raise InputError(advice("export= applies to verification only"))
    else:
        score_files(Path(export), export_format)  # refuses files that could not be written


def _notes(plan: Plan, systems: Sequence[Scores], data: FeatureSet) -> list[str]:
    notes = []
    if plan.split:
        first, second = (len(np.unique(data.labels[plan.images_of(part, data)])) for part in (0, 1))
        sizes = f"{first:,} identities are kept for fitting, and {second:,} for scoring"
        notes.append(f"Split {plan.split} by seed {plan.seed}: {sizes}.")
    if plan.fuse:
        parts = zip(*fusion_parts(plan.fuse, systems), strict=True)
        terms = [f"{weight:g} × {part.name or 'features'} ({part.matcher.name})" for part, weight in parts]
        notes.append(f"The fusion is {' + '.join(terms)}, with each distance standardised.")
    return notes
