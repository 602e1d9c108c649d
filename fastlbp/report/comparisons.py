"""The tables that set methods against each other: paired differences, a sweep, and degraded probes."""

from collections.abc import Sequence

from fastlbp.evaluation.differences import Difference
from fastlbp.evaluation.trials import Degraded, Trial
from fastlbp.report.styles import Name
from fastlbp.report.tables import Number, Table, percentage
from fastlbp.report.text import protocol_name

_MEASURES = {"eer": "EER", "rank1": "rank-1"}


def differences_table(differences: Sequence[Difference]) -> Table:
    rows = [
        [
            *(Name(one.first), Name(one.second), protocol_name(one)),
            *map(percentage, (one.difference, *one.interval)),
            "yes" if one.significant else "no",
        ]
        for one in differences
    ]
    caption = f"The first method's {_MEASURES[differences[0].measure]} less the second's, on the same identities"
    headers = ["First", "Second", "Protocol", "Difference (%)", "Low", "High", "Beyond chance"]
    return Table("differences", caption, headers, rows)


def sweep_table(trials: Sequence[Trial]) -> Table:
    rows = [
        [
            Name(one.method),
            ", ".join(f"{key}={value}" for key, value in one.parameters.items()),
            percentage(one.error),
            "chosen" * one.chosen,
        ]
        for one in trials
    ]
    caption = "The sweep, on one half of the identities. The results are those of the other half"
    return Table("sweep", caption, ["Method", "Parameters", "Error (%)", "Choice"], rows)


def degradation_table(points: Sequence[Degraded]) -> Table:
    methods = list(dict.fromkeys(Name(point.method) for point in points))
    levels: dict[tuple[str, float | None], dict[str, Degraded]] = {}
    for point in points:
        levels.setdefault((point.kind, point.level), {})[point.method] = point
    rows = [
        [
            f"{kind} ({found[methods[0]].unit})",
            Number("" if level is None else f"{level:g}"),
            percentage(max(point.fta for point in found.values())),
            *(percentage(found[method].eer) for method in methods),
        ]
        for (kind, level), found in levels.items()
    ]
    return Table("degradation", "EER (%) with degraded probes", ["Degradation", "Level", "FTA (%)", *methods], rows)
