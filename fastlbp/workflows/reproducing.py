"""`reproduce`: a paper's experiments on any databases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.papers import lobp, wdolbp
from fastlbp.evaluation.papers.study import Study
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.methods.choice import listed
from fastlbp.report.document import Section
from fastlbp.report.papers import SECTIONS, study_document
from fastlbp.report.text import dataset_summary
from fastlbp.store.reader import Data, FilePath, Reader, ReadOptions, Source
from fastlbp.workflows.saving import hands_of, recorded, report_folder, write_report

PAPERS: dict[str, Any] = {"lobp": lobp, "wdolbp": wdolbp}


@dataclass(frozen=True, eq=False)
class Reproduction:
    """The outcome of `reproduce`. Printing it gives the paper's tables.

    Attributes
    ----------
    paper : str
    studies : list
        For each database, its `claims`, `verifications`, `identifications` and `notes`.

    Examples
    --------
    >>> sorted(fastlbp.reproduce("wdolbp", "veins/").summary())
    ['databases', 'paper']
    """

    paper: str
    studies: list[Study] = field(repr=False)
    sources: list[Source] = field(repr=False)
    record: dict[str, Any] = field(repr=False)

    def _sections(self, pictures: bool) -> list[Section]:
        return [
            SECTIONS[self.paper](source.title, source.data, study, hands_of(source, pictures))
            for source, study in zip(self.sources, self.studies, strict=True)
        ]

    def summary(self) -> dict[str, Any]:
        """Every figure and claim as plain values, as `--json` prints them."""
        databases = [
            {"name": source.title, "dataset": dataset_summary(source.data), **study_document(study, source.data)}
            for source, study in zip(self.sources, self.studies, strict=True)
        ]
        return {"paper": self.paper, "databases": databases}

    def __str__(self) -> str:
        return "\n\n".join(section.text() for section in self._sections(False))

    def save(self, folder: FilePath, *, pictures: bool = False, title: str | None = None) -> Path:
        """Write the report, as `Evaluation.save` does."""
        target = report_folder(folder, [path for source in self.sources for path in source.paths])
        heading = f"The {self.paper.upper()} paper, reproduced"
        return write_report(target, heading, self._sections(pictures), self.record | self.summary(), title)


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
    if paper not in PAPERS:
        raise InputError(f"paper must be {' or '.join(PAPERS)}, not {paper!r}")
    experiments, seed, studies, sources = PAPERS[paper], whole_number("seed", seed, 0), [], []
    with keeping_tiles():
        for database in listed(data):
            reader = Reader(**options)
            reader.preset = reader.preset or experiments.PRESET
            source = reader.read(database, experiments.METHODS)
            reader.announce(source.data)
            studies.append(experiments.reproduce(source.data, seed, reader.run))
            sources.append(source._replace(data=replace(source.data, features={})))
            del source  # before the next is read
    return Reproduction(paper, studies, sources, record)
