"""`benchmark` measures each method on each database, and gives the main table of a paper."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.errors import InputError, real_number
from fastlbp.evaluation.findings import Study
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.intervals import Resampled
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.evaluation.verification import Verification
from fastlbp.experiments.databases import warn_of_duplicates
from fastlbp.experiments.evaluation import evaluate
from fastlbp.experiments.papers import Studies, as_study, databases_in, each_database
from fastlbp.experiments.systems import Fuse
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.combinations import FUSION
from fastlbp.matching.comparison import Scores
from fastlbp.matching.tiles import Job, Part, Reducer, Tile
from fastlbp.matching.walk import walk
from fastlbp.methods.choice import Methods, listed
from fastlbp.report import sections, text
from fastlbp.report.document import Contents, Section, recorded
from fastlbp.report.tables import TAR_HEADING, Best, Name, Number, PaperTable, Tied, percentage
from fastlbp.resources import Run
from fastlbp.store.extraction import features_of, prototype_of
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, ReadOptions, Source, paths_of, title_of
from fastlbp.threads import blas_threads, single_threaded

_MOST_FARS = 10
_LEAST_FAR = 1e-12
_TRIAL_SECONDS = 0.2  # a timed trial grows until it lasts this long
_MOST_TIMED_IMAGES = 64
_MOST_TIMED_PROBES = 1024  # against as many references
_CELLS = {"best": Best, "tied": Tied, None: Number}


class BenchmarkResult(NamedTuple):
    """The figures of one method on one database. Rates are fractions, and what could not be measured is None.

    Attributes
    ----------
    database, method, metric : str
    eer, rank1, fta : float
    tar_at_far : dict
        By FAR. It is None where there are too few impostor pairs.
    template_bytes : int
    extract_seconds, match_seconds : float
        For one ROI and for one pair, on one thread.
    marks : dict
        For "eer", "rank1" or a FAR such as "1e-6", it has "best", or "tied" if it is within chance of the best.

    Examples
    --------
    >>> fastlbp.benchmark("palms/", "compcode").results[0].template_bytes
    384
    """

    database: str
    method: str
    metric: str
    eer: float
    tar_at_far: dict[float, float | None]
    rank1: float
    fta: float
    template_bytes: int | None
    extract_seconds: float | None
    match_seconds: float | None
    marks: dict[str, str]


@dataclass(frozen=True, eq=False)
class Benchmark(Studies):
    """The outcome of `benchmark`. It is a `Report`, and printing it gives its tables.

    Attributes
    ----------
    results : list of BenchmarkResult
        By database, then method.
    studies : list of Study
        For each database, the full `verifications` and `identifications` from which the results come.

    Examples
    --------
    >>> fastlbp.benchmark("palms/", "compcode").latex().count("toprule")
    2
    """

    results: list[BenchmarkResult] = field(repr=False)
    cohort: str | None = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Give every figure as plain values, as `--json` prints them."""
        results = [
            result._asdict() | {"tar_at_far": [{"far": far, "tar": tar} for far, tar in result.tar_at_far.items()]}
            for result in self.results
        ]
        return {"results": results, **super().summary()}

    def latex(self) -> str:
        """Give the table of rates and the table of costs, for a paper that loads booktabs."""
        return "\n".join(table.latex() for table in self._tables())

    def __str__(self) -> str:
        notes = [
            f"{source.title}: {note}"
            for source, study in zip(self.sources, self.studies, strict=True)
            for note in study.notes + text.left_out_notes([*study.verifications, *study.identifications])
        ]
        return "\n\n".join(filter(None, [*(table.text() for table in self._tables()), "\n".join(notes)]))

    def _contents(self, pictures: bool) -> Contents:
        refuse_given("belongs to a verification or an identification", pictures=pictures)
        parts = [_section(*database, self.cohort) for database in zip(self.sources, self.studies, strict=True)]
        return Contents("Benchmark", parts, self._paths, self._tables())

    def _tables(self) -> list[PaperTable]:
        fars, failures = list(self.results[0].tar_at_far), any(result.fta for result in self.results)
        labels = [_row_name(one, study.verifications) for study in self.studies for one in study.verifications]
        rate_rows, cost_rows = [], []
        for result, label in zip(self.results, labels, strict=True):
            tars = {_written(far): tar for far, tar in result.tar_at_far.items()}
            rates = {"eer": result.eer, **tars, "rank1": result.rank1}
            cells = [_CELLS[result.marks.get(column)](percentage(rate)) for column, rate in rates.items()]
            rate_rows.append([result.database, label, *cells, *[percentage(result.fta)] * failures])
            times = _time_cell(result.extract_seconds, 1e-3), _time_cell(result.match_seconds, 1e-6)
            cost_rows.append([result.database, label, Number(result.template_bytes or ""), *times])
        tar_headers = [f"{TAR_HEADING} {_written(far)} (%)" for far in fars]
        headers = ["EER (%)", *tar_headers, "Rank-1 (%)", *["FTA (%)"] * failures]
        costs = "The size of a template, and the time on one thread to extract it from an ROI and to match one pair."
        return [
            PaperTable("benchmark", self._caption(fars, failures), ["Database", "Method", *headers], rate_rows),
            PaperTable("cost", costs, ["Database", "Method", "Bytes", "Extract (ms)", "Match (µs)"], cost_rows),
        ]

    def _caption(self, fars: Sequence[float], failures: bool) -> str:
        sentences = ["The EER, the TAR at each FAR, and rank-1, in per cent."]
        for source, study in zip(self.sources, self.studies, strict=True):
            pairs, identified = study.verifications[0].protocol, study.identifications[0]
            identities = identified.identities + len(identified.not_enrolled)
            sentences.append(
                f"{source.title} has {identities:,} identities, with the EER and TAR of {pairs} pairs, "
                f"and rank-1 {_enrolment(identified)}."
            )
        if split := self.record["parameters"].get("split"):
            sentences.append(f"These identities are the second part of a {split} split.")
        if failures:
            sentences.append("Failures to acquire (FTA) count as rejections.")
        if any(None in result.tar_at_far.values() for result in self.results):
            sentences.append("A dash stands where there are too few impostor pairs for that FAR.")
        if len(self.results) > len(self.studies):
            sentences.append("† marks a result that is within chance of the best (paired 95% interval).")
            if untested := [_written(far) for far in fars if far not in FMR_LEVELS]:
                sentences.append(f"Chance is not tested at a FAR of {' or '.join(untested)}.")
        return " ".join(sentences)


def _enrolment(result: Identification) -> str:
    if result.folds:
        return f"of {result.folds} folds"
    if result.train:
        return f"with {result.train} random image{'s' * (result.train > 1)} of each enrolled"
    return "with the first visits enrolled"


def _written(far: float) -> str:
    return np.format_float_scientific(far, trim="-", exp_digits=1)


def _time_cell(seconds: float | None, unit: float) -> Number:
    """Give two significant digits, since a time is not known better."""
    return Number("" if seconds is None else np.format_float_positional(seconds / unit, 2, False, False).rstrip("."))


def _row_name(result: Verification, among: Sequence[Verification]) -> str:
    """A built-in method is written as in its paper, and any other name as the user typed it."""
    label = sections.label_of(result, among)
    return Name(label) if result.name == FUSION or (result.method and result.method.built_in) else str(label)


def _section(source: Source, study: Study, cohort: str | None) -> Section:
    section = sections.identification_section(source.title, source.data, study.identifications, None, cohort)
    section.notes = list(dict.fromkeys(section.notes + study.notes + text.result_notes(study.verifications)))
    section.tables[:0] = sections.verification_tables(study.verifications)
    section.charts[:0] = sections.verification_charts(source.title, study.verifications, ["roc", "det"])
    return section


@checked
def benchmark(
    data: Data | Sequence[Data],
    methods: Methods = None,
    *,
    split: str | None = None,
    far: float | Sequence[float] = (1e-4, 1e-6),
    names: Mapping[str, str] | None = None,
    pairs: str | Sequence[str] | None = None,
    train: int | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    features: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    fuse: Fuse = False,
    metric: str | Sequence[str] | None = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    seed: int = 0,
    **options: Unpack[ReadOptions],
) -> Benchmark:
    """Measure each method on each database: its error rates, the size of its templates, and its speed.

    Parameters
    ----------
    data : path, Dataset or FeatureSet, or a list of them
    methods, split
        As in `evaluate`.
    far : float or list of float
        The false accept rates at which the TAR is given, as fractions.
    names : dict, optional
        The name to print for a method or a database, by the name that it has.
    pairs : str or list of str, optional
        The protocol of the EER and the TAR: "all", which is the default, "cross-session" or "best-template".
        A list gives one for each database.
    train, repeats, folds
        The protocol of rank-1, as in `evaluate`.
    features, scores : dict, optional
        As in `evaluate`. With several databases, each name takes a list that has one for each database.
    fuse, metric, p, normalize, cohort, seed, **options
        As in `evaluate`.

    Returns
    -------
    Benchmark

    Examples
    --------
    >>> table = fastlbp.benchmark(["palms/", "veins/"], "compcode", split="1:1", far=1e-2)
    >>> [(result.database, result.method) for result in table.results]
    [('palms', 'compcode'), ('veins', 'compcode')]
    """
    shared: dict[str, Any] = {"methods": methods, "split": split, "train": train, "repeats": repeats, "folds": folds}
    shared |= {"fuse": fuse, "metric": metric, "p": p, "normalize": normalize, "cohort": cohort, "seed": seed}
    asked = {"data": data, "far": far, "names": names, "pairs": pairs, "features": features, "scores": scores}
    record = recorded("benchmark", asked | shared | options)
    databases, fars = databases_in(data), _checked_fars(far)
    count, titles, results, new_names = len(databases), _titles(databases), [], {}
    protocols = _one_for_each(advice("pairs="), pairs, count) if len(listed(pairs)) > 1 else [pairs] * count
    of_features, of_scores = (_by_database(given or {}, count) for given in (features, scores))

    def on_read(extracted: FeatureSet) -> None:
        """Check the new names as soon as the methods are known, which is before the pairs are scored."""
        known = [*(method.name for method in extracted.features if method), *of_features[0], *of_scores[0]]
        new_names.update(_new_names(names or {}, (known or ["features"]) + [FUSION] * bool(fuse), titles))
        (options.get("on_read") or warn_of_duplicates)(extracted)

    def study_of(number: int) -> tuple[Source, Study]:
        own: Any = {"pairs": protocols[number], "features": of_features[number], "scores": of_scores[number]}
        own |= {**options, "on_read": on_read}
        run = evaluate(databases[number], task="both", **shared, **own)
        source = run.source._replace(title=new_names[titles[number]])
        notes = run.notes
        for old, new in new_names.items():  # as the parts of a fusion are listed
            notes = [note.replace(f"× {old} ", f"× {new} ") for note in notes]
        study = as_study([_renamed(result, new_names) for result in run.results], notes)
        results.extend(_results(source, study, run.systems, fars, Run(options.get("memory"))))
        return source, study

    sources, studies = each_database(titles, study_of)
    return Benchmark(studies, sources, record, results, None if cohort is None else title_of(cohort))


def _checked_fars(far: Any) -> list[float]:
    if not 0 < len(given := listed(far)) <= _MOST_FARS:
        raise InputError(f"a table takes 1 to {_MOST_FARS} values of the FAR")
    fars = [real_number("a FAR, which is a fraction such as 1e-4,", one, _LEAST_FAR, 0.5) for one in given]
    return list(dict.fromkeys(fars))


def _titles(databases: Sequence[Data]) -> list[str]:
    """Name each database by its folder or file. Equal names get the folder above, or else a number."""
    plain = list(map(title_of, databases))
    above = ["".join(f"{title_of(path.resolve().parent)}/" for path in paths_of(data)) for data in databases]
    titles = [folder * (plain.count(title) > 1) + title for folder, title in zip(above, plain, strict=True)]
    return [f"{title} {number}" if titles.count(title) > 1 else title for number, title in enumerate(titles, 1)]


def _one_for_each(what: str, values: Any, count: int) -> list[Any]:
    if not isinstance(values, list | tuple) or len(values) != count:
        given = len(values) if isinstance(values, list | tuple) else 1
        raise InputError(f"{what} needs one entry for each database, in their order: {count}, not {given}")
    return list(values)


def _by_database(given: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """Give each database its own features or scores. With one database, no list is needed."""
    each = {}
    for name, value in given.items():
        is_matrix = count == 1 and isinstance(value, list) and all(isinstance(row, list) for row in value)
        each[name] = _one_for_each(name, value if isinstance(value, list) and not is_matrix else [value], count)
    return [{name: values[number] for name, values in each.items()} for number in range(count)]


def _new_names(names: Mapping[str, str], methods: Sequence[str], databases: Sequence[str]) -> dict[str, str]:
    """Give the name to print for each of the run's methods and databases."""
    if not all(isinstance(name, str) and name.strip() for name in names.values()):
        raise InputError("each new name of a method or a database must be text")
    wanted = {old.strip().casefold(): new.strip() for old, new in names.items()}
    renamed = {old: wanted.get(old.casefold(), old) for old in (*methods, *databases)}
    if unknown := wanted.keys() - set(map(str.casefold, renamed)):
        known = ", ".join(renamed)
        raise InputError(f"{min(unknown)} cannot be renamed: the methods and databases of this run are {known}")
    for group in (methods, databases):
        new, count = Counter(renamed[old] for old in dict.fromkeys(group)).most_common(1)[0]
        if count > 1:
            raise InputError(f"two methods or two databases would both be called {new}")
    return renamed


def _renamed(result: Any, new_names: Mapping[str, str]) -> Any:
    """Give a result its method's new name. The changed parameters stay in it."""
    name = result.name or "features"
    old = max((one for one in new_names if f"{name} ".startswith(f"{one} ")), key=len, default=name)
    return replace(result, name=new_names.get(old, old) + name.removeprefix(old))


def _results(
    source: Source, study: Study, systems: Sequence[Scores], fars: Sequence[float], run: Run
) -> list[BenchmarkResult]:
    verifications, identifications = study.verifications, study.identifications
    tars = [{far: 1 - one.frr_at(far) if one.resolves(far) else None for far in fars} for one in verifications]
    marks = {"eer": _marks([one.eer for one in verifications], [one.resampled for one in verifications])}
    for far in fars:
        misses = [one.frr_at(far) if one.resolves(far) else math.inf for one in verifications]
        marks[_written(far)] = _marks(misses, [(one.resampled_fnmr or {}).get(far) for one in verifications])
    marks["rank1"] = _marks([1 - one.rank1 for one in identifications], [one.resampled for one in identifications])
    return [
        BenchmarkResult(
            source.title,
            str(verified.name),
            verified.metric,
            verified.eer,
            tars[row],
            identified.rank1,
            verified.fta,
            *_costs(system, source, run),
            marks={column: of_column[row] for column, of_column in marks.items() if row in of_column},
        )
        for row, (verified, identified, system) in enumerate(zip(verifications, identifications, systems, strict=True))
    ]


def _marks(errors: Sequence[float], resampled: Sequence[Resampled | None]) -> dict[int, str]:
    """Mark the rows with the lowest error, and those whose paired difference from it may be 0."""
    best, marks = int(np.argmin(errors)), {}
    for row, (error, own) in enumerate(zip(errors, resampled, strict=True)):
        if len(errors) == 1 or error == math.inf:
            continue
        if math.isclose(error, errors[best], abs_tol=1e-12):  # means over splits can differ by rounding alone
            marks[row] = "best"
        elif own and (lowest := resampled[best]) and own.difference(lowest).low <= 0:
            marks[row] = "tied"
    return marks


# The run itself says nothing of speed, since the cache, a checkpoint or a cluster may have done its work.
# So each method is timed afterwards, in a short trial on some of the same images.


def _costs(system: Scores, source: Source, run: Run) -> tuple[int | None, float | None, float | None]:
    """Give the bytes of a template, and the seconds to extract one and to match a pair."""
    usable, method = system.rows.take(~system.rows.failed), system.comparison.method
    if not system.matcher.complete or len(usable) < 2:  # scores that were given have no templates
        return None, None, None

    def match(count: int) -> int:
        # The images repeat as needed, so that the overhead of a small block does not make a small database slow.
        rows = np.arange(count) % (half := len(usable) // 2)
        walk(system.matcher, usable.take(rows), usable.take(half + rows), _Discarding(), run)
        return count**2

    extract_seconds = None
    if method and source.dataset and source.rois and method in source.data.features:
        rois = source.rois(usable.index[: min(_MOST_TIMED_IMAGES, 1 + len(usable) // 8)].tolist())
        acquired, prototype = source.dataset.acquisition.examine(rois), prototype_of(method, rois.shape[1])

        def extract(count: int) -> int:
            return len(features_of(method, acquired.take(list(range(count))), prototype))

        extract_seconds = _seconds_each(extract, len(rois))
    most = _MOST_TIMED_PROBES
    if method and method.own_distance:  # it may be slow, so the trial stays far smaller than the run
        most = min(most, 1 + len(usable) // 4)
    return usable.row_bytes, extract_seconds, _seconds_each(match, most)


def _seconds_each(work: Callable[[int], int], most: int) -> float:
    """Time `work(count)`, which returns how many things it did, with `count` growing up to `most`."""

    def timed(count: int) -> tuple[float, int]:
        start, done = time.perf_counter(), work(count)
        return time.perf_counter() - start, done

    with single_threaded(), blas_threads(1):
        for halvings in reversed(range(most.bit_length())):
            seconds, done = timed(count := most >> halvings)
            if seconds >= _TRIAL_SECONDS or count == most:
                seconds = min(seconds, timed(count)[0])  # the first call may have loaded a kernel, or been disturbed
            if seconds >= _TRIAL_SECONDS:
                break
    return seconds / done


class _Discarding(Reducer):
    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        return part
