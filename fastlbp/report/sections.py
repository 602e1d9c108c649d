"""The tables and charts that a report shows for verification and identification results."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlbp.evaluation.experiment import method_name, titles
from fastlbp.matching.vectors import METRICS
from fastlbp.report import text
from fastlbp.report.document import Chart, Hands, Picture, Section
from fastlbp.report.tables import Name, Number, Table, distance_text, percentage
from fastlbp.report.text import Identifications, Verifications, protocol_name, setting_cells
from fastlbp.store.features import FeatureSet

if TYPE_CHECKING:
    from fastlbp.evaluation.differences import Difference
    from fastlbp.evaluation.experiment import Setting
    from fastlbp.experiments.series import Degraded, Trial

VERIFICATION_CHARTS = {
    "roc": ("roc", "ROC"),
    "det": ("det", "DET"),
    "scores": ("distributions", "Score distributions"),
    "errors": ("error_rates", "FMR and FNMR against threshold"),
}
SETTING = ("Method", "Metric", "Protocol")
_PAIRS = {
    "all": "all pairs",
    "cross-session": "cross-session pairs",
    "best-template": "best template across sessions",
    "pair list": "listed pairs",
}
_MEASURES = {"eer": "EER", "rank1": "rank-1"}
_HARDEST_LISTED = 10
_HARDEST_PICTURED = 4


def label(result: "Setting", among: Sequence["Setting"] = ()) -> Name:
    """Name a result in a legend. The method's usual metric is left unsaid, unless it has others `among` the runs."""
    metric, words = result.metric, [method_name(result)]
    several = any(other.name == result.name and other.metric != metric for other in among)
    unusual = bool(result.method and result.method.built_in) and metric.split()[0] in METRICS and metric != "chi2"
    words += [metric] * (several or unusual)
    return Name(", ".join(words + ["PCA"] * (result.pca is not None) + ["normalised"] * bool(result.normalize)))


def _groups(database: str, runs: Sequence[Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Group the results that belong in one figure, with the end of its file's name and its title."""
    groups: dict[tuple[str, str | None], dict[str, Any]] = {}
    for result in runs:
        groups.setdefault((result.protocol, result.side), {})[label(result, runs)] = result
    for (protocol, side), results in groups.items():
        split = protocol.partition(",")[0].replace(" ", "-")
        parts = [split, side] if protocol.partition(",")[0] in _PAIRS else [side, split]
        named = _PAIRS.get(protocol, protocol) if hasattr(next(iter(results.values())), "eer") else protocol
        yield "-".join(filter(None, parts)), f"{database}, {named}" + (f", {side} hands" if side else ""), results


def verification_charts(database: str, runs: Verifications, kinds: Iterable[str], variant: str = "") -> list[Chart]:
    return [
        Chart(f"{kind}{variant}-{name}", *VERIFICATION_CHARTS[kind], title, results)
        for name, title, results in _groups(database, runs)
        for kind in kinds
    ]


def cmc_charts(database: str, runs: Identifications) -> list[Chart]:
    return [Chart(f"cmc-{name}", "cmc", "CMC", title, results) for name, title, results in _groups(database, runs)]


def _open_set_charts(database: str, runs: Identifications) -> list[Chart]:
    return [
        Chart(f"open-set-{name}", "open_set", "Open-set identification", title, results)
        for name, title, results in _groups(database, runs)
    ]


def degradation_chart(database: str, runs: Sequence[Any], points: Sequence["Degraded"]) -> Chart:
    labels = {title: label(result, runs) for title, result in zip(titles(runs), runs, strict=True)}
    series: dict[str, list[Degraded]] = {}
    for point in points:
        series.setdefault(labels.get(point.method, point.method), []).append(point)
    return Chart("degradation", "degradation", "EER", f"{database}, degraded probes", series)


def _bounded(rate: float, interval: Sequence[float] | None) -> list[Number]:
    return [percentage(value) for value in (rate, *(interval or (None, None)))]


def verification_tables(runs: Verifications, folded: bool = False) -> list[Table]:
    overall, by_fmr, failures = [], [], text.has_failures(runs)
    for result in runs:
        setting = setting_cells(result)
        overall.append(
            [
                *setting,
                *map(Number, (result.genuine_pairs, result.impostor_pairs)),
                *_bounded(result.eer, result.eer_interval),
                *[percentage(result.fta), percentage(result.eer_acquired)] * failures,
                *map(Number, (text.threshold_text(result, result.eer_threshold), f"{result.d_prime:.2f}")),
            ]
        )
        by_fmr += [
            [*setting, Number(f"{100 * fmr:g}"), *_bounded(fnmr, interval), Number(threshold)]
            for fmr, fnmr, interval, threshold in text.fmr_points(result)
            if threshold
        ]
    headers = [*SETTING, "Genuine", "Impostor", "EER (%)", "Low", "High"]
    headers += [*["FTA (%)", "EER of acquired (%)"] * failures, "Threshold", "d'"]
    fmr_headers = [*SETTING, "FMR (%)", "FNMR (%)", "Low", "High", "Threshold"]
    return [
        Table("verification", "Verification", headers, overall, folded),
        _fnmr_grid(runs, folded),
        Table("thresholds", "The threshold and FNMR at each FMR, with intervals", fmr_headers, by_fmr, True),
    ]


def _fnmr_grid(runs: Verifications, folded: bool) -> Table:
    resolved = [{point.level: point.misses for point in text.fmr_points(result) if point.threshold} for result in runs]
    levels = sorted({fmr for fnmr in resolved for fmr in fnmr}, reverse=True)
    rows = [
        [*setting_cells(result), *(percentage(fnmr.get(fmr)) for fmr in levels)]
        for result, fnmr in zip(runs, resolved, strict=True)
    ]
    headers = [*SETTING, *(f"FMR {100 * fmr:g}%" if fmr else "No false match" for fmr in levels)]
    return Table("fnmr", "FNMR (%) at each FMR that the impostor pairs resolve", headers, rows, folded)


def identification_table(runs: Identifications, folded: bool = False) -> Table:
    rows, failures = [], any(result.fta for result in runs)
    for result in runs:
        rows.append(
            [
                *setting_cells(result),
                Number(np.count_nonzero(result.ranks)),
                *_bounded(result.rank1, result.rank1_interval),
                percentage(result.rank1_std if len(result.rank1_by_split) > 1 else None),
                percentage(result.cmc[:5][-1]),
                percentage(result.fnir_at(text.HEADLINE_FPIR) if result.resolves(text.HEADLINE_FPIR) else None),
                *[percentage(result.fta), percentage(result.rank1_acquired)] * failures,
            ]
        )
    headers = [*SETTING, "Searches", "Rank-1 (%)", "Low", "High", "Deviation", "Rank-5 (%)", "FNIR at 1% FPIR (%)"]
    headers += ["FTA (%)", "Rank-1 of acquired (%)"] * failures
    return Table("identification", "Identification", headers, rows, folded)


def _fnir_table(runs: Identifications) -> Table:
    rows = [
        [*setting_cells(result), Number(f"{100 * fpir:g}"), percentage(fnir), Number(threshold)]
        for result in runs
        for fpir, fnir, _, threshold in text.fpir_points(result)
        if threshold
    ]
    headers = [*SETTING, "FPIR (%)", "FNIR (%)", "Threshold"]
    return Table("fnir", "FNIR at each FPIR that the probes resolve", headers, rows, len(runs) > 3)


def folds_table(runs: Identifications) -> Table:
    most = max(len(result.rank1_by_split) for result in runs)
    rows = [
        [*setting_cells(result), *map(percentage, [result.rank1, *result.rank1_by_split, *[None] * most])]
        for result in runs
    ]
    headers = [*SETTING, "Mean", *(f"Fold {fold + 1}" for fold in range(most))]
    return Table("folds", "Rank-1 (%) by fold", headers, [row[: len(headers)] for row in rows])


def _picture(caption: str, rows: Sequence[int], data: FeatureSet, hands: Hands) -> Picture:
    from PIL import Image

    images = []
    for row, region in zip(rows, hands(rows), strict=True):
        Image.fromarray(region.round().clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append((data.names[row], file.getvalue()))
    return Picture(caption, images)


def add_hardest_pairs(section: Section, runs: Verifications, data: FeatureSet, hands: Hands | None) -> None:
    rows = []
    for result in runs:
        setting = setting_cells(result)
        for kind, pairs in (("genuine", result.hardest_genuine), ("impostor", result.hardest_impostors)):
            for place, (*both, distance) in enumerate(pairs[:_HARDEST_LISTED]):
                images, shown = [int(row) for row in both], Number(distance_text(distance))
                about = [cell for row in images for cell in (data.names[row], str(data.labels[row]))]
                rows.append([*setting, kind, shown, *about])
                if hands and place < _HARDEST_PICTURED:
                    section.pictures.append(_picture(f"{', '.join(setting)}: {kind}, {shown}", images, data, hands))
    headers = [*SETTING, "Pair", "Distance", "First image", "Identity", "Second image", "Its identity"]
    caption = "The hardest pairs: the farthest genuine and the nearest impostor"
    section.tables.append(Table("hardest", caption, headers, rows, len(runs) > 1))


def _add_hardest_probes(section: Section, runs: Identifications, data: FeatureSet, hands: Hands | None) -> None:
    rows = []
    for result in runs:
        setting, worst = setting_cells(result), result.ranks.max(axis=1)
        for place, row in enumerate(
            np.argsort(-worst, kind="stable")[: min(_HARDEST_LISTED, (worst > 1).sum())].tolist()
        ):
            rows.append([*setting, Number(worst[row]), data.names[row], str(data.labels[row])])
            if hands and place < _HARDEST_PICTURED:
                section.pictures.append(_picture(f"{', '.join(setting)}: rank {worst[row]}", [row], data, hands))
    caption = "The hardest probes" if rows else "The hardest probes: none missed rank 1"
    section.tables.append(Table("hardest", caption, [*SETTING, "Worst rank", "Image", "Identity"], rows, len(runs) > 1))


def database_section(title: str, data: FeatureSet) -> Section:
    summary = text.dataset_summary(data)
    made = f"ROI {summary['roi']}, size {summary['size']}, preset {data.preset}. " if data.roi else ""
    facts = text.dataset_lines(summary | {"failed": []})  # those have a table
    section = Section(title, [*facts, f"{made}Digest of the inputs: {summary['digest']}"])
    if data.reasons:
        section.facts.append(f"Failed to acquire, and counted as rejections: {len(data.reasons):,} captures")
        rows = [[data.names[row], str(data.labels[row]), reason] for row, reason in sorted(data.reasons.items())]
        section.tables.append(Table("failed", "Failures to acquire", ["Image", "Identity", "Reason"], rows, True))
    return section


def _results_section(title: str, data: FeatureSet, runs: Sequence[Any], cohort: str | None) -> Section:
    section = database_section(title, data)
    settings = dict.fromkeys(text.holds_for(result, data, cohort) for result in runs)
    section.notes += [f"Thresholds hold for: {options}" for options in settings]
    section.notes += text.result_notes(runs)
    return section


def verification_section(
    title: str, data: FeatureSet, runs: Verifications, hands: Hands | None, cohort: str | None
) -> Section:
    section = _results_section(title, data, runs, cohort)
    section.tables += verification_tables(runs)
    section.charts += verification_charts(section.title, runs, VERIFICATION_CHARTS)
    add_hardest_pairs(section, runs, data, hands)
    return section


def identification_section(
    title: str, data: FeatureSet, runs: Identifications, hands: Hands | None, cohort: str | None
) -> Section:
    section = _results_section(title, data, runs, cohort)
    section.tables += [identification_table(runs), _fnir_table(runs)]
    if runs[0].folds:
        section.tables.append(folds_table(runs))
    section.charts += cmc_charts(section.title, runs) + _open_set_charts(section.title, runs)
    _add_hardest_probes(section, runs, data, hands)
    return section


def differences_table(differences: Sequence["Difference"]) -> Table:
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


def sweep_table(trials: Sequence["Trial"]) -> Table:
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


def degradation_table(points: Sequence["Degraded"]) -> Table:
    methods = list(dict.fromkeys(Name(point.method) for point in points))
    levels: dict[tuple[str, float | None], dict[str, Degraded]] = {}
    for point in points:
        levels.setdefault((point.kind, point.level), {})[point.method] = point
    rows = [
        [
            f"{kind} ({by_method[methods[0]].unit})",
            Number("" if level is None else f"{level:g}"),
            percentage(max(point.fta for point in by_method.values())),
            *(percentage(by_method[method].eer) for method in methods),
        ]
        for (kind, level), by_method in levels.items()
    ]
    return Table("degradation", "EER (%) with degraded probes", ["Degradation", "Level", "FTA (%)", *methods], rows)
