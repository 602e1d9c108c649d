"""`reproduce` tests the claims of two papers. Like `benchmark`, it makes a study of one database after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.errors import InputError, one_of, whole_number
from fastlbp.evaluation.findings import Claim, Contest, Result, Study
from fastlbp.evaluation.identification import Identification, Training
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.evaluation.verification import Verification
from fastlbp.experiments.databases import warn_of_duplicates
from fastlbp.experiments.plan import Plan, later_visits
from fastlbp.experiments.systems import Distances
from fastlbp.keywords import checked
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import listed
from fastlbp.report.document import Contents, Report, hands_of, recorded
from fastlbp.report.sections import LOBP_HALVES, PAPER_SECTIONS, study_document
from fastlbp.report.text import dataset_summary
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, ReadOptions, Source, paths_of, title_of

_CODING = ("compcode", "ordinal", "bocv", "ebocv", "hoc", "drcc")
_ELASTIC = ("elastic", "elastic-wide")
_MOST_TRAINING = 4  # images of each identity, in the LOBP paper
# The settings of the WDOLBP paper.
_DISTANCES = ("chi2", "cityblock", "euclidean", "minkowski", "chebyshev")
_FOLDS = 5
_VARIANCE_KEPT = 0.95


@dataclass(frozen=True, eq=False)
class Studies(Report):
    """The outcome of `reproduce` or `benchmark`: a study of each database."""

    studies: list[Study] = field(repr=False)
    sources: list[Source] = field(repr=False)
    record: dict[str, Any] = field(repr=False)

    @property
    def _paths(self) -> list[Path]:
        return [path for source in self.sources for path in source.paths]

    def summary(self) -> dict[str, Any]:
        databases = [
            {"name": source.title, "dataset": dataset_summary(source.data), **study_document(study, source.data)}
            for source, study in zip(self.sources, self.studies, strict=True)
        ]
        return {"databases": databases}


def as_study(results: Sequence[Result], notes: Sequence[str]) -> Study:
    verifications = [result for result in results if isinstance(result, Verification)]
    identifications = [result for result in results if isinstance(result, Identification)]
    return Study(verifications, identifications, notes=list(dict.fromkeys(notes)))


def databases_in(data: Data | Sequence[Data]) -> list[Data]:
    """List the databases. A mistyped path is refused now, and not when the databases before it are done."""
    if not (databases := listed(data)):
        raise InputError("data= is empty: give at least one database")
    if missing := [path for database in databases for path in paths_of(database) if not path.exists()]:
        raise InputError(f"{missing[0]}: no such file or folder")
    return databases


def each_database(
    titles: Sequence[str], study_of: Callable[[int], tuple[Source, Study]]
) -> tuple[list[Source], list[Study]]:
    """Call `study_of` with the number of each database. A run that was killed can resume in any of them."""
    sources, studies = [], []
    with keeping_tiles():
        for number, title in enumerate(titles):
            try:
                source, study = study_of(number)
            except InputError as error:
                if len(titles) == 1 or title in str(error):
                    raise
                raise InputError(f"{title}: {error}") from None
            source = source._replace(data=replace(source.data, features={}))  # they need not stay in memory
            sources.append(source)
            studies.append(study)
    return sources, studies


def _usual_samples(data: FeatureSet) -> int:
    """Give the median number of images of the identities that can give a probe."""
    sizes = np.unique(data.labels, return_counts=True)[1]
    return int(np.median(sizes[sizes > 1])) if (sizes > 1).any() else 2


def _systems(data: FeatureSet, name: str, metrics: Sequence[str] = ()) -> list[Scores]:
    """Give a method's scores by each of the metrics, or by its own distance if it takes none."""
    return Distances(metrics).scores(data, [method for method in data.features if method.name == name], {})


def _names(study: Study) -> dict[str, str]:
    """Give each method's name in the results, which shows any changed parameter, by its plain name."""
    return {result.method.name: str(result.name) for result in study.identifications if result.method}


def _lobp_study(data: FeatureSet, seed: int, run: Run) -> Study:
    """Run the experiments of the LOBP paper (Fei et al.)."""
    notes, pairs, samples = [], ["all"], _usual_samples(data)
    if (most := min(_MOST_TRAINING, samples - 1)) < _MOST_TRAINING:
        notes.append(f"A typical identity has {samples} images, so training stops at {most}, not {_MOST_TRAINING}.")
    if later_visits(data) is not None:
        pairs.append("cross-session")
        notes.append("The paper's protocols mix capture sessions. Cross-session results are an addition.")
    plan = Plan([*pairs, Training(range(1, most + 1))], intervals=True, seed=seed)
    results = [result for method in data.features for result in plan.results(_systems(data, method.name), data, run)]
    return as_study(results, notes)


def _lobp_claims(study: Study) -> list[Claim]:
    names = _names(study)
    lobp, coding, halves = names["lobp"], [names[name] for name in _CODING], [names[name] for name in LOBP_HALVES]
    rates = {str(result.name): result for result in study.verifications if result.protocol == "all"}
    eer = {name: result.resampled for name, result in rates.items()}
    by_fmr, by_train = [], []
    for fmr in filter(rates[lobp].resolves, FMR_LEVELS):
        fnmr = {name: (result.resampled_fnmr or {})[fmr] for name, result in rates.items()}
        by_fmr.append(Contest.among(f"FNMR at {100 * fmr:g}% FMR", fnmr, lobp, coding))
    for count in dict.fromkeys(result.train for result in study.identifications):
        misses = {str(result.name): result.resampled for result in study.identifications if result.train == count}
        by_train.append(Contest.among(f"Rank-1 error, train {count}", misses, lobp, coding))
    worst = max((lobp, *coding), key=lambda name: rates[name].eer)
    return [
        Claim("LOBP has a lower EER than the six coding methods", [Contest.among("EER", eer, lobp, coding)]),
        Claim("LOBP has a higher GAR than they have at each FAR", by_fmr),
        Claim("LOBP has a higher rank-1 than they have for each number of training images", by_train),
        Claim("Plain LBP is worse than LOBP and all six", [Contest.among("EER", eer, worst, [names["lbp"]])]),
        Claim("LOBP is better than OBP or CBP alone", [Contest.among("EER", eer, lobp, halves)]),
    ]


def _wdolbp_study(data: FeatureSet, seed: int, run: Run) -> Study:
    """Run the experiments of the WDOLBP paper (Premavathi and Thangaraj)."""
    notes, results = [], []
    sides = {side: data.subset(np.flatnonzero(data.sides == side)) for side in ("left", "right")}
    if any(len(np.unique(hands.labels)) < 2 for hands in sides.values()):
        sides = {"together": data}
        notes.append("The data do not tell enough left from right hands, so all hands are scored together.")
    for side, hands in sides.items():
        if (folds := min(_FOLDS, _usual_samples(hands))) < _FOLDS:
            notes.append(f"A typical identity has {folds} images, so there are {folds} folds, not {_FOLDS}.")
        across = [] if later_visits(hands) is None else ["cross-session"]
        if not across:
            notes.append("EER with PCA is left out: it needs a first capture session to fit on.")
        # Each row has a method, the variance that its PCA keeps, and the pairs that it verifies.
        for name, pca, pairs in [
            ("lbp", None, []),
            ("hog", None, []),
            ("wdolbp", None, ["all", *across]),
            ("wdolbp", _VARIANCE_KEPT, across),
            ("elastic", None, ["all", *across]),
            ("elastic-wide", None, ["all", *across]),
        ]:
            plan = Plan([*pairs, Training(folds=folds)], sides=side, pca=pca, pca_fits={}, intervals=True, seed=seed)
            results += plan.results(_systems(data, name, _DISTANCES), data, run)
    return as_study(results, notes)


def _wdolbp_claims(study: Study) -> list[Claim]:
    names = _names(study)
    wdolbp, reduced = names["wdolbp"], f"{names['wdolbp']} with PCA"
    contests: dict[str, list[Contest]] = {}
    for side in dict.fromkeys(result.side for result in study.identifications):
        where = f", {side} hands" if side else ""
        misses: dict[str, dict[str, Any]] = {}
        for result in study.identifications:
            if result.side == side:
                misses.setdefault(reduced if result.pca else str(result.name), {})[result.metric] = result.resampled
        chi2 = {name: errors["chi2"] for name, errors in misses.items() if "chi2" in errors}
        eer = {r.metric: r.resampled for r in study.verifications if r.side == side and r.protocol == "all"}
        rank1 = f"Rank-1 error{where}"
        for statement, contest in {
            "With PCA, chi-square has the highest rank-1 of the five distances": (
                Contest.among(rank1, misses[reduced], "chi2", _DISTANCES)
            ),
            "Without PCA, chi-square has the highest rank-1 of the five distances": (
                Contest.among(rank1, misses[wdolbp], "chi2", _DISTANCES)
            ),
            "By chi-square, WDOLBP with PCA has a higher rank-1 than LBP, HOG and WDOLBP": (
                Contest.among(rank1, chi2, reduced, chi2)
            ),
            "By chi-square, WDOLBP has a higher rank-1 than LBP": Contest.among(rank1, chi2, wdolbp, [names["lbp"]]),
            "Chi-square has the lowest EER of the five distances": (
                Contest.among(f"All-pairs EER{where}", eer, "chi2", _DISTANCES)
            ),
        }.items():
            contests.setdefault(statement, []).append(contest)
    return [Claim(*claim) for claim in contests.items()]


class _Paper(NamedTuple):
    methods: tuple[str, ...]
    preset: str | None  # None leaves it to the data
    study: Callable[[FeatureSet, int, Run], Study]
    claims: Callable[[Study], list[Claim]]


_PAPERS = {
    "lobp": _Paper(("lobp", *_CODING, "lbp", *_ELASTIC, *LOBP_HALVES), None, _lobp_study, _lobp_claims),
    "wdolbp": _Paper(("lbp", "hog", "wdolbp", *_ELASTIC), "vein", _wdolbp_study, _wdolbp_claims),
}


@dataclass(frozen=True, eq=False)
class Reproduction(Studies):
    """The outcome of `reproduce`. It is a `Report`, and printing it gives the paper's tables.

    Attributes
    ----------
    paper : str
    studies : list of Study
        For each database, its `claims`, `verifications`, `identifications` and `notes`.

    Examples
    --------
    >>> sorted(fastlbp.reproduce("wdolbp", "veins/").summary())
    ['databases', 'paper']
    """

    paper: str

    def _contents(self, pictures: bool) -> Contents:
        sections = [
            PAPER_SECTIONS[self.paper](source.title, source.data, study, hands_of(source, pictures))
            for source, study in zip(self.sources, self.studies, strict=True)
        ]
        return Contents(f"The {self.paper.upper()} paper, reproduced", sections, self._paths)

    def summary(self) -> dict[str, Any]:
        """Give every figure and claim as plain values, as `--json` prints them."""
        return {"paper": self.paper, **super().summary()}

    def __str__(self) -> str:
        return "\n\n".join(section.text() for section in self._contents(False).sections)


@checked
def reproduce(
    paper: str, data: Data | Sequence[Data], *, seed: int = 0, **options: Unpack[ReadOptions]
) -> Reproduction:
    """Run a paper's experiments on each database, and say which of its claims held.

    Parameters
    ----------
    paper : {"lobp", "wdolbp"}
    data : path, Dataset or FeatureSet, or a list of them
    seed : int
        For the splits and the intervals.
    **options
        As in `evaluate`.

    Returns
    -------
    Reproduction

    Examples
    --------
    >>> fastlbp.reproduce("wdolbp", "veins/").studies[0].claims[-1].statement
    'Chi-square has the lowest EER of the five distances'
    """
    record = recorded("reproduce", {"paper": paper, "data": data, "seed": seed, **options})
    one_of("paper", paper, _PAPERS)
    chosen, databases, seed = _PAPERS[paper], databases_in(data), whole_number("seed", seed, 0)

    def study_of(number: int) -> tuple[Source, Study]:
        reader = Reader(**options)
        reader.preset = reader.preset or chosen.preset
        (source,) = reader.read_all([databases[number]], chosen.methods)
        (reader.on_read or warn_of_duplicates)(source.data)
        if len(source.data.features) > len(chosen.methods):
            raise InputError("the features hold a method twice, with different parameters, and a paper has it once")
        study = chosen.study(source.data, seed, reader.run)
        return source, replace(study, claims=chosen.claims(study))

    sources, studies = each_database(list(map(title_of, databases)), study_of)
    return Reproduction(studies, sources, record, paper)
