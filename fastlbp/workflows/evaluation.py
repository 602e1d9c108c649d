"""What `evaluate` gives: results that can be printed and saved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from fastlbp.evaluation.differences import Difference
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.trials import Degraded, Trial
from fastlbp.evaluation.verification import Verification
from fastlbp.report import comparisons, sections, text
from fastlbp.report.tables import Table
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import FilePath, Source
from fastlbp.workflows.saving import hands_of, report_folder, write_report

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
    sweep : list
        Each setting that a sweep tried: `method`, `parameters`, `error` and `chosen`.
    degradation : list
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
        found: list[tuple[Any, Any]] = [
            (self.differences, comparisons.differences_table),
            (self.sweep, comparisons.sweep_table),
            (self.degradation, comparisons.degradation_table),
        ]
        return [table(rows) for rows, table in found if rows]

    def summary(self) -> dict[str, Any]:
        """Every figure as plain numbers, as `--json` prints them."""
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
        parts: list[str] = describe(self.results, self.data, self.cohort) + [
            table.text() for table in self._comparisons()
        ]
        return "\n\n".join(filter(None, [*parts, notes]))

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
            Of the page.
        """
        target, hands = report_folder(folder, self.source.paths), hands_of(self.source, pictures)
        lay_out: Any = sections.verification_section if self._verifies else sections.identification_section
        section = lay_out(self.source.title, self.data, self.results, hands, self.cohort)
        section.tables += self._comparisons()
        if self.degradation:
            section.charts.append(sections.degradation_chart(section.title, self.results, self.degradation))
        return write_report(target, type(self.results[0]).__name__, [section], self.record | self.summary(), title)
