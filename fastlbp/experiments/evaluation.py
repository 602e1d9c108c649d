"""`evaluate`: from a path or a dataset to the results of any methods, side by side, to print and to save."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar, Unpack

from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import log_warnings, refuse_seed
from fastlbp.evaluation.findings import Degraded, Difference, Trial, differences
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.verification import Verification
from fastlbp.experiments.plan import Design, Series
from fastlbp.experiments.systems import Distances, Systems
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.methods.choice import Methods, listed
from fastlbp.report import sections, text
from fastlbp.report.document import ReportFolder, hands_of, recorded, write_report
from fastlbp.report.tables import Table
from fastlbp.scores.writing import export_scores, score_files
from fastlbp.store.databases import load_databases
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath, Reader, ReadOptions, Source, holds_features

Result = TypeVar("Result", Verification, Identification)


@dataclass(frozen=True, eq=False)
class Evaluation(Generic[Result]):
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
    source: Source = field(repr=False)
    cohort: str | None = field(repr=False)
    record: dict[str, Any] = field(repr=False)  # how it was asked for

    @property
    def data(self) -> FeatureSet:
        """The features and labels, with the captures that `failed`."""
        return self.source.data

    @property
    def _verifies(self) -> bool:
        return isinstance(self.results[0], Verification)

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
            **{name: [point._asdict() for point in points] for name, points in series.items() if points},
        }

    def __str__(self) -> str:
        describe: Any = text.verification_text if self._verifies else text.identification_text
        notes: str = "\n".join(text.left_out_notes(self.results))
        tables: list[str] = [table.text() for table in self._comparisons()]
        return "\n\n".join(filter(None, [*describe(self.results, self.data, self.cohort), *tables, notes]))

    @checked
    def save(self, folder: FilePath, *, title: str | None = None, pictures: bool = False) -> Path:
        """Write the report, its figures and its tables.

        Parameters
        ----------
        folder : path
        title : str, optional
            For the page and the figures. "" leaves the figures bare, for a paper's own captions.
        pictures : bool
            Show the hardest hands.

        Returns
        -------
        Path
            The file of the page.
        """
        target, hands = ReportFolder(folder, self.source.paths), hands_of(self.source, pictures)
        lay_out: Any = sections.verification_section if self._verifies else sections.identification_section
        section = lay_out(self.source.title, self.data, self.results, hands, self.cohort)
        section.tables += self._comparisons()
        if self.degradation:
            section.charts.append(sections.degradation_chart(section.title, self.results, self.degradation))
        return write_report(target, type(self.results[0]).__name__, [section], self.record | self.summary(), title)


@checked
def evaluate(
    data: Data | Sequence[Data],
    methods: Methods = None,
    *,
    task: str | None = None,
    pairs: str | Sequence[str] | None = None,
    pair_list: FilePath | None = None,
    train: int | Sequence[int] | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    gallery: Data | None = None,
    sides: str = "together",
    features: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    fuse: bool = False,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    degrade: str | Sequence[str] | None = None,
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
    data : path, Dataset or FeatureSet
        A folder, a manifest or a file of features. With `fuse`, also a list of them.
    methods : method or list of methods, optional
        Names, `Method` objects or functions of one image. The default is LOBP, or all that a file holds.
    task : {"verify", "identify"}, optional
        The default is to identify if `train`, `folds` or `gallery` is given without `pairs`.
    pairs : str or list of str, optional
        Of "all", the default, "cross-session" and "best-template". To identify, only "cross-session".
    pair_list : path, optional
        A file of the only pairs to verify.
    train, repeats, folds
        As in `identify`. With none, the first visits are enrolled, or else one image of each identity.
    gallery : path, Dataset or FeatureSet, optional
        The references, which makes `data` the probes. With "cross-session" pairs, a hand's references and its probes
        are kept to different capture sessions.
    sides : {"together", "apart", "left", "right"}
        Score left and right hands as one database, as two, or one side alone.
    features : dict, optional
        By name, a file of features or an array in the order of the images; or (either, its metric).
    scores : dict, optional
        By name, a score file, a matrix, or a function from two arrays of row numbers to a block of distances;
        or (any of them, "similarity").
    fuse : bool
        Add the result "fusion", of the sum of all the standardised distances.
    sweep : dict, optional
        The values to try for each parameter. They are chosen on half of the identities, and reported on the rest.
    degrade : str or list of str, optional
        Of "blur", "noise", "jpeg", "rotation", "shift" and "cover", each applied to the probes at five levels.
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
    reader, databases = Reader(**options), listed(data)
    design = Design(task, listed(pairs), pair_list, train, repeats, folds, gallery, sides, pca, fuse, intervals, seed)
    systems = Systems(methods, features or {}, scores or {}, Distances(metric, p, normalize, cohort))
    series = Series(sweep or {}, listed(degrade))
    settings = series.settings(reader.parameters)
    _refuse_clashes(databases, design, systems, series)
    _check_export(design, export, export_format)

    with keeping_tiles():
        # Load the features of every database, gallery and setting.
        loaded = load_databases(reader, databases, gallery, methods, settings)
        reader.announce(images := loaded.whole.data)

        # Choose what to measure: the systems, the protocols, and in a sweep each method's best setting.
        candidates, others = systems.gather(loaded.parts, reader)
        plan = design.plan(loaded, len(candidates[0]) + len(others), reader.run)
        if not (plan.is_random or series.sweep or series.degrade):
            refuse_seed(seed)
        chosen, trials, plan = series.choose(candidates, settings, images, plan, reader.run)

        # Score the pairs, which gives each system's rates.
        with export_scores(export, export_format, images.labels, images.names) if export else nullcontext() as sink:
            results = plan.results(chosen + others, images, reader.run, sink)
        degradation = series.degraded(loaded.whole, chosen, systems.distances, plan, reader)

    # Rate the systems against each other.
    log_warnings(results)
    asked = {"data": data, "methods": methods, "features": features, "scores": scores, "export_format": export_format}
    record = recorded("evaluate", asked | vars(design) | vars(systems.distances) | vars(series) | options)
    cohort_title = systems.distances.cohort_title
    return Evaluation(results, differences(results), trials, degradation, loaded.whole, cohort_title, record)


def _refuse_clashes(databases: Sequence[Data], design: Design, systems: Systems, series: Series) -> None:
    """Refuse keywords of different groups that do not go together. Each group checks its own."""
    if not databases or (len(databases) > 1 and not design.fuse):
        raise InputError(advice("give one database, or several with fuse=True"))
    if len(databases) > 1:
        refuse_given("does not go with several databases", gallery=design.gallery, degrade=series.degrade)
    if not series.degrade:
        return
    if design.identifies:
        raise InputError(advice("degrade= applies to verification only"))
    refuse_given("does not go with degrade=", pair_list=design.pair_list, gallery=design.gallery)
    refuse_given("does not go with degrade=, which needs images", features=systems.features, scores=systems.scores)
    if design.sides == "apart":
        raise InputError(advice('degrade= does not go with sides="apart": choose one side, or both together'))
    if holds_features(databases[0]):
        raise InputError(advice("degrade= needs images as the data, and a file of features holds none"))


def _check_export(design: Design, export: FilePath | None, export_format: str | None) -> None:
    """Refuse an export that could not be written, before the long work."""
    if export is None:
        refuse_given("belongs to export=", export_format=export_format)
    elif design.identifies:
        raise InputError(advice("export= applies to verification only"))
    else:
        score_files(Path(export), export_format)
