"""`rate_files`: the rates of score files, side by side."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.differences import Difference, differences
from fastlbp.evaluation.doubts import warnings_of
from fastlbp.evaluation.verification import Verification
from fastlbp.report import comparisons, sections, text
from fastlbp.report.document import Section
from fastlbp.report.tables import Table
from fastlbp.store.score_files.base import DIRECTIONS, ScoreFile
from fastlbp.store.score_files.opening import checked, open_all
from fastlbp.store.score_files.text import TwoLists
from fastlbp.workflows.counting import file_rates
from fastlbp.workflows.reading import FilePath
from fastlbp.workflows.saving import recorded, report_folder, write_report

Given = FilePath | tuple[FilePath, str]

log = logging.getLogger("fastlbp")


@dataclass(frozen=True, eq=False)
class Rating:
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
        """Every figure as plain numbers, as `--json` prints them."""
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
        return [comparisons.differences_table(self.differences)] if self.differences else []

    def __str__(self) -> str:
        tables = text.verification_text(self.results, None) + [table.text() for table in self._comparisons()]
        return "\n\n".join(["\n".join(self._facts()), *tables])

    def save(self, folder: FilePath, *, title: str | None = None) -> Path:
        """Write the report, as `Evaluation.save` does."""
        section = Section("Score files", self._facts(), text.result_notes(self.results))
        section.tables += sections.verification_tables(self.results) + self._comparisons()
        section.charts += sections.verification_charts(section.title, self.results, sections.VERIFICATION_CHARTS)
        return write_report(report_folder(folder, []), "Verification", [section], self.record | self.summary(), title)


def rate_files(
    files: Given | list[Given] | None = None,
    *,
    genuine: FilePath | None = None,
    impostor: FilePath | None = None,
    direction: str | None = None,
    names: Sequence[str] | None = None,
    intervals: bool | None = True,
    seed: int = 0,
) -> Rating:
    """The rates of score files: our exports, PyEER's two lists, and bob's CSV and text. They are never held whole.

    Parameters
    ----------
    files : path or list of paths
        Each may be (path, its direction). Two lists go together if their names differ as "genuine" and "impostor" do.
    genuine, impostor : path, optional
        Two lists with any names. Their result comes last.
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
    record = recorded("rate_files", locals() | {"files": _given(files)})
    seed = whole_number("seed", seed, 0)
    paths, opened = _opened(_given(files), genuine, impostor, direction)
    names = _names(paths) if names is None else [names] if isinstance(names, str) else list(names)
    if not len(set(names)) == len(names) == len(opened) or not all(names):
        raise InputError(f"names= must give each of the {len(opened)} results a name of its own")
    results, described = [], []
    alike: dict[tuple[str, ...], list[Verification]] = {}
    for name, file in zip(names, opened, strict=True):
        result, identities = file_rates(file, name, len(opened) > 1 if intervals is None else intervals, seed)
        results.append(result)
        alike.setdefault(identities, []).append(result)
        described.append(
            {"name": name, "format": file.format, "direction": file.direction, "identities": len(identities) or None}
        )
    for warning in warnings_of(results):
        log.warning("%s", warning)
    if sum(bool(identities) for identities in alike) > 1:
        log.warning("Files whose identities differ get no paired difference")
    return Rating(results, [one for group in alike.values() for one in differences(group)], described, record)


def _given(files: Any) -> list[tuple[Path, str | None]]:
    """Each path with its own direction, if it has one."""
    alone = not isinstance(files, list | tuple) or (
        isinstance(files, tuple) and len(files) == 2 and files[1] in DIRECTIONS
    )
    listed = [] if files is None else [files] if alone else files
    return [(Path(one[0]), one[1]) if isinstance(one, tuple) else (Path(one), None) for one in listed]


def _opened(
    given: list[tuple[Path, str | None]], genuine: FilePath | None, impostor: FilePath | None, direction: str | None
) -> tuple[list[Path], list[ScoreFile]]:
    """Each set of scores with its direction, and a path to name it by."""
    for word in (direction, *(word for _, word in given)):
        if word not in (None, *DIRECTIONS):
            raise InputError(f"the direction must be {' or '.join(DIRECTIONS)}, not {word!r}")
    if (genuine is None) != (impostor is None) or not (given or genuine):
        raise InputError("give score files, or two lists as genuine= and impostor=")
    found = open_all([path for path, _ in given])
    if genuine is not None and impostor is not None:
        found.append((Path("scores"), TwoLists(checked(Path(genuine)), checked(Path(impostor))), []))
    for _, file, places in found:
        if not file.labelled:
            raise file.error(
                "it does not say which pairs are genuine. Give it to `verify` as scores=; or, if it holds "
                "identities, head them probe_subject_id and bio_ref_subject_id"
                if file.named
                else "it is one list of scores. Give two, named like a-genuine.txt and a-impostor.txt, "
                "or as genuine= and impostor="
            )
        if len(own := {given[place][1] for place in places} - {None}) > 1:
            raise file.error("its two lists must have one direction")
        file.direction = next(iter(own), None) or direction or file.direction
    return [path for path, _, _ in found], [file for _, file, _ in found]


def _names(paths: Sequence[Path]) -> list[str]:
    """The shortest form that tells the files apart: bob calls every system's file scores-dev."""
    folders = [path.absolute().parent.name for path in paths]
    for form in ("{0.stem}", "{1}", "{1}/{0.stem}", "{0.name}", "{0.stem} {2}"):
        names = [printable(form.format(*one, number)) for number, one in enumerate(zip(paths, folders, strict=True), 1)]
        if len(set(names)) == len(names) and all(names):
            break
    return names
