"""`rate_files`: the rates of score files, side by side.

A file is read twice. The first pass keeps the genuine scores, and the second counts the impostor scores between them.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.listing import printable
from fastlbp.datasets.tables import Row, is_image_name
from fastlbp.errors import InputError, one_of, whole_number
from fastlbp.evaluation.experiment import PAIR_LIST, log_warnings
from fastlbp.evaluation.findings import Difference, differences
from fastlbp.evaluation.rates import Rates, counted, rate_fields, runs_backwards
from fastlbp.evaluation.verification import Verification, interval_fields
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.reducers import NonMatedCounts, place_thresholds
from fastlbp.report import sections, text
from fastlbp.report.document import Contents, Report, Section, recorded
from fastlbp.report.tables import Table
from fastlbp.scores.formats import ask_for_columns, column_names
from fastlbp.scores.reader import DIRECTIONS, ScoreFile, TwoLists, open_scores
from fastlbp.store.reader import FilePath

Given = FilePath | tuple[FilePath, str]

_MOST_OUTSIDE = 0.01  # the share of the impostor scores that may lie outside the range of the thresholds
_WITH_IDENTITIES = "probe_identity,reference_identity,score"
_KIND_OF_LIST = re.compile(
    r"(?:(genuines?)|impost[oe]rs?)|(?<![a-z])(?:non[-_ ]?(?:mated|targets?)|imp|false|inter|negatives?"
    r"|(gen|mated|targets?|clients?|true|intra|positives?))(?![a-z])",
    re.IGNORECASE,
)

log = logging.getLogger("fastlbp")


@dataclass(frozen=True, eq=False)
class Rating(Report):
    """The outcome of `rate_files`. Printing it gives the command line's tables.

    Attributes
    ----------
    results : list of Verification
        One for each set of scores. Its `metric` is the direction, and its thresholds are in the file's own scale.
    differences : list of Difference
        For each two results with the same identities.
    files : list of dict
        For each result, the `format`, the `direction`, and how many `identities` there are, or None.

    Examples
    --------
    >>> run = fastlbp.evaluate("palms/", export="rated.csv")
    >>> fastlbp.rate_files("rated.csv").files[0]["direction"]
    'similarity'
    """

    results: list[Verification]
    differences: list[Difference]
    files: list[dict[str, Any]]
    record: dict[str, Any] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Give every figure as plain numbers, as `--json` prints them."""
        results = [
            {**result.summary(), "direction": result.metric, "options": f"the scores of {result.name}"}
            for result in self.results
        ]
        return {"files": self.files, "results": results, "differences": [one.summary() for one in self.differences]}

    def _facts(self) -> list[str]:
        return [
            f"{file['name']}: format {file['format']}, "
            + (f"{file['identities']:,} identities" if file["identities"] else "no identities, so no intervals")
            + f". Each score is a {file['direction']}: a pair is accepted at the threshold or "
            + ("under it" if file["direction"] == "distance" else "over it")
            for file in self.files
        ]

    def _comparisons(self) -> list[Table]:
        return [sections.differences_table(self.differences)] if self.differences else []

    def __str__(self) -> str:
        tables = text.verification_text(self.results, None) + [table.text() for table in self._comparisons()]
        return "\n\n".join(["\n".join(self._facts()), *tables])

    def _contents(self, pictures: bool) -> Contents:
        refuse_given("needs images, and score files have none", pictures=pictures)
        section = Section("Score files", self._facts(), text.result_notes(self.results))
        section.tables += sections.verification_tables(self.results) + self._comparisons()
        section.charts += sections.verification_charts(section.title, self.results, sections.VERIFICATION_CHARTS)
        return Contents("Verification", [section])


@checked
def rate_files(
    files: Given | list[Given] | None = None,
    *,
    genuine: FilePath | None = None,
    impostor: FilePath | None = None,
    columns: str | Sequence[str] | None = None,
    direction: str | None = None,
    names: str | Sequence[str] | None = None,
    intervals: bool | None = True,
    seed: int = 0,
) -> Rating:
    """Rate score files: our exports, PyEER's lists, bob's files and other tables. None is held in memory.

    A table with a column such as `method` or `database` gives a result for each value in it.

    Parameters
    ----------
    files : path or list of paths
        Each may be (path, its direction). Two lists go together if their names differ as "genuine" and "impostor" do.
    genuine, impostor : path, optional
        Two lists with any names. Their result comes last.
    columns : str or list of str, optional
        What each column of the text files holds, in place of a header, such as "genuine,-,-,score". A dash skips one.
    direction : {"distance", "similarity"}, optional
        The default is that of each file's format. Scores that plainly run the other way are an `InputError`.
    names : list of str, optional
        One for each result. The default is the files' own.
    intervals : bool or None
        Add 95% intervals and paired differences where there are identities. None does so only for several results.
    seed : int

    Returns
    -------
    Rating

    Examples
    --------
    >>> run = fastlbp.evaluate("palms/", export="lobp-scores.h5")
    >>> fastlbp.rate_files("lobp-scores.h5").results[0].fnmr_at(0.01) == run.results[0].fnmr_at(0.01)
    True
    """
    record = recorded("rate_files", locals() | {"files": _with_directions(files)})
    seed = whole_number("seed", seed, 0)
    if (genuine is None) != (impostor is None) or not (files or genuine):
        raise InputError(advice("give score files, or two lists as genuine= and impostor="))
    header = None if columns is None else column_names(columns)
    opened = list(_open_files(_with_directions(files), header, _checked_direction(direction)))
    if genuine is not None and impostor is not None:
        opened.append((Path("scores"), lists := TwoLists(Path(genuine), Path(impostor), header)))
        lists.direction = direction or lists.direction
    if header and all(file.format == "hdf5" for _, file in opened):
        raise InputError(advice("columns= describes files of text, and an HDF5 export needs none"))
    own_names, sets = [], []
    for title, (_, file) in zip(_names([path for path, _ in opened]), opened, strict=True):
        for one in file.sets():
            own_names.append(f"{title} {one.set_name}".strip() if len(opened) > 1 else one.set_name or title)
            sets.append(one)
    names = own_names if names is None else [names] if isinstance(names, str) else list(names)
    if not len(set(names)) == len(names) == len(sets) or not all(names):
        raise InputError(advice(f"names= must give each of the {len(sets)} results a name of its own"))
    intervals = len(sets) > 1 if intervals is None else intervals
    if seed and not (intervals and any(file.identified for file in sets)):
        raise InputError(advice("seed= changes nothing, as this run has no intervals"))

    results, described = [], []
    comparable: dict[tuple[str, ...], list[Verification]] = {}
    for name, file in zip(names, sets, strict=True):
        result, identities = _file_rates(file, name, intervals and file.identified, seed)
        results.append(result)
        comparable.setdefault(identities, []).append(result)
        count = len(identities) or None
        described.append({"name": name, "format": file.format, "direction": file.direction, "identities": count})
    log_warnings(results)
    if sum(map(bool, comparable)) > 1:
        log.warning("Files whose identities differ get no paired difference")
    return Rating(results, [one for group in comparable.values() for one in differences(group)], described, record)


def _checked_direction(direction: str | None) -> str | None:
    return None if direction is None else one_of("the direction", direction, DIRECTIONS)


def _with_directions(files: Any) -> list[tuple[Path, str | None]]:
    """Give each path together with its own direction, or with None."""
    has_direction = isinstance(files, tuple) and len(files) == 2 and files[1] in DIRECTIONS
    listed = [files] if has_direction or isinstance(files, str | PathLike) else files or []
    pairs = [one if isinstance(one, tuple) else (one, None) for one in listed]
    return [(Path(one[0]), _checked_direction(one[1])) for one in pairs]


def _open_files(
    files: list[tuple[Path, str | None]], columns: Row | None, direction: str | None
) -> Iterator[tuple[Path, ScoreFile]]:
    """Open each file, or two lists together if their names match. Give it with the path that its result is named by."""
    kinds = [_kind_of_list(path) for path, _ in files]
    for place, ((path, own), kind) in enumerate(zip(files, kinds, strict=True)):
        if not kind or (kind[0], not kind[1]) not in kinds:
            _require_labels(file := open_scores(path, columns))
            file.direction = own or direction or file.direction
            yield path, file
        elif (other := kinds.index((kind[0], not kind[1]))) > place:
            other_path, others_own = files[other]
            file = TwoLists(path, other_path, columns) if kind[1] else TwoLists(other_path, path, columns)
            if own and others_own and own != others_own:
                raise file.error("its two lists must have one direction")
            file.direction = own or others_own or direction or file.direction
            yield kind[0], file


def _kind_of_list(path: Path) -> tuple[Path, bool] | None:
    """Give the path without the word that says what kind of list it is, and whether that is the genuine one."""
    for name, is_folder in ((path.stem, False), (path.parent.name, True)):
        if words := list(_KIND_OF_LIST.finditer(name)):
            word = words[-1]
            rest = (name[: word.start()].rstrip("-_. ") + name[word.end() :]).strip("-_. ") or "scores"
            without = path.parent.with_name(rest) / path.name if is_folder else path.with_name(rest + path.suffix)
            return without, bool(word[1] or word[2])
    return None


def _require_labels(file: ScoreFile) -> None:
    if not file.labelled and file.format == "pyeer":
        remedy = advice("Give two, named like a-genuine.txt and a-impostor.txt, or as genuine= and impostor=")
        raise file.error(f"it is one list of scores. {remedy}")
    if not file.labelled:
        other_use = " (a file that names the images can go to `verify` as scores=)" if file.named else ""
        raise file.error(ask_for_columns(f"it does not say which pairs are genuine{other_use}", _WITH_IDENTITIES))


def _names(paths: Sequence[Path]) -> list[str]:
    """Choose the shortest names that tell the files apart, since bob calls every system's file scores-dev."""
    folders = [path.absolute().parent.name for path in paths]
    for form in ("{0.stem}", "{1}", "{1}/{0.stem}", "{0.name}", "{0.stem} {2}"):
        names = [printable(form.format(*one, number)) for number, one in enumerate(zip(paths, folders, strict=True), 1)]
        if len(set(names)) == len(names) and all(names):
            break
    return names


class _FirstPass(NamedTuple):
    mated: Array  # the distances of the genuine pairs
    mated_images: Array  # (2, genuine pairs), or empty if the file has neither identities nor names
    extremes: list[float]  # of the distances that were read
    identities: tuple[str, ...]
    ids: Array  # each image's place in `identities`
    fta: float | None


def _extremes(distances: Array) -> list[float]:
    finite = distances if distances.max(initial=0) < np.inf else distances[distances < np.inf]
    return [finite.min(), finite.max()] if len(finite) else []


def _first_pass(file: ScoreFile) -> _FirstPass:
    mated, mated_images, extremes = [np.empty(0)], [np.empty((2, 0), np.int64)], []
    seen = scored = np.empty(0, bool)
    for scores, genuine, images in file.blocks(first_pass=True):
        distances = file.distances(scores)
        mated.append(distances[genuine])
        extremes += _extremes(distances)
        if images is not None:
            seen, scored = (np.append(mask, np.zeros(len(file.images) - len(mask), bool)) for mask in (seen, scored))
            seen[images], scored[images.compress(distances < np.inf, axis=1)] = True, True
            mated_images.append(images[:, genuine])
    ids = np.zeros(len(seen), np.int64)
    names, ids[seen] = np.unique([file.images[k].identity for k in np.flatnonzero(seen).tolist()], return_inverse=True)
    fta = float(1 - scored[seen].mean()) if file.named and seen.any() else None
    identities = tuple(names.tolist()) if file.identified else ()
    return _FirstPass(np.concatenate(mated), np.hstack(mated_images), extremes, identities, ids, fta)


def _check_genuine_pairs(file: ScoreFile, first: _FirstPass) -> list[str]:
    """Refuse genuine pairs that cannot be right, or give warnings. Impostor pairs are not held, and so not checked."""
    if file.may_number_images and len(np.unique(first.ids[first.mated_images[0]])) == len(first.mated):
        problem = "its ids may stand for images rather than people, since no id is paired twice with itself"
        raise file.error(ask_for_columns(problem, _WITH_IDENTITIES))
    if not len(first.mated):
        problem = f"it has no genuine pair when it is read in the format {file.format}"
        raise file.error(ask_for_columns(problem) if file.identified else "it has no genuine pair")
    if not file.named:
        return []
    is_file = np.array([is_image_name(image.name) for image in file.images])
    of_files = is_file[first.mated_images].all(axis=0)
    pairs, distances = first.mated_images[:, of_files], first.mated[of_files]
    _, earliest, groups = np.unique(pairs[0] * len(is_file) + pairs[1], return_index=True, return_inverse=True)
    if (differs := distances != distances[earliest][groups]).any():
        probe, reference = (file.images[place].name for place in pairs[:, differs.argmax()])
        raise file.error(f"it has two different scores for {probe} against {reference}")
    own = np.count_nonzero(pairs[0] == pairs[1])
    return [f"Genuine pairs of an image with itself, which make the rates look better: {own:,}"] if own else []


def _count(
    file: ScoreFile, first: _FirstPass, extremes: list[float], by_identity: bool
) -> tuple[NonMatedCounts, Array, list[float]]:
    """Count the impostor scores. Also give the few thresholds of the counts by identity, and the extreme scores."""
    thresholds, few = place_thresholds(np.sort(first.mated), np.array(extremes), by_identity)
    levels, seen = np.zeros((len(first.identities), len(few) + 1), np.int64), []

    def impostors() -> Iterator[Array]:
        for scores, genuine, images in file.blocks():
            assert genuine is not None
            distances = file.distances(scores[~genuine] if genuine.any() else scores)
            seen.extend(_extremes(distances))
            if by_identity and images is not None:
                level = np.searchsorted(few, distances)
                for end in images:
                    np.add.at(levels.reshape(-1), first.ids[end[~genuine]] * levels.shape[1] + level, 1)
            yield distances

    counts = counted(thresholds, impostors())
    counts.by_identity = levels
    return counts, few, seen


def _file_rates(file: ScoreFile, name: str, intervals: bool, seed: int) -> tuple[Verification, tuple[str, ...]]:
    """Give the result, whose thresholds are in the file's own scale, and the file's identities."""
    first = _first_pass(file)
    warnings = _check_genuine_pairs(file, first)
    counts, few, extremes = _count(file, first, first.extremes, intervals)
    if not (total := counts.counts.sum()):
        raise file.error("it has no impostor pair")
    if counts.counts[0] + counts.counts[-2] > _MOST_OUTSIDE * total:  # the start of a sorted list hides its range
        counts, few, _ = _count(file, first, extremes, intervals)
    fields = rate_fields(np.sort(first.mated), counts)
    fields["_sign"] = 1 if file.direction == "distance" else -1
    if runs_backwards(rates := Rates(**fields)):
        raise file.error(file.wrong_direction("the genuine pairs match worse than the impostors"))
    if intervals:
        mated_ids = first.ids[first.mated_images[0]]
        genuine = np.bincount(mated_ids, minlength=len(first.identities))
        pairs, false_matches = (genuine, counts.by_identity.sum(axis=1)), counts.by_identity[:, :-1]
        fields |= interval_fields(rates, pairs, mated_ids, first.mated, few, false_matches, seed)
    if failed := int(counts.counts[-1] + np.isinf(first.mated).sum()):
        warnings.append(f"Pairs with no finite score, which count as rejections: {failed:,}")
    if file.attacks:
        warnings.append(f"Rows of presentation attacks, which are left out: {file.attacks:,}")
    result = Verification(
        **fields,
        name=name,
        method=None,
        metric=file.direction,
        protocol=PAIR_LIST,
        pca=None,
        normalize=None,
        side=None,
        fta=float(failed / (total + len(first.mated))) if first.fta is None else first.fta,
        doubts=warnings,
        hardest_genuine=[],
        hardest_impostors=[],
    )
    return result, first.identities
