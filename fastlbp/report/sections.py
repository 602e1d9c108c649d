"""The tables and charts that a report shows for verifications, identifications and reproduced papers."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fastlbp.evaluation.experiment import Setting, method_name, titles
from fastlbp.evaluation.findings import Degraded, Difference, Study, Trial
from fastlbp.matching.vectors import METRICS
from fastlbp.report import text
from fastlbp.report.document import Chart, Hands, Picture, Section
from fastlbp.report.tables import Name, Number, Table, distance_text, percent, percentage
from fastlbp.report.text import (
    Identifications,
    Verifications,
    protocol_name,
    result_documents,
    result_notes,
    setting_cells,
    with_interval,
)
from fastlbp.store.features import FeatureSet

VERIFICATION_CHARTS = {
    "roc": ("roc", "ROC"),
    "det": ("det", "DET"),
    "scores": ("distributions", "Score distributions"),
    "errors": ("error_rates", "FMR and FNMR against threshold"),
}
_SEARCH_CHARTS = {"cmc": ("cmc", "CMC"), "open-set": ("open_set", "Open-set identification")}
_SETTING = ("Method", "Metric", "Protocol")
_PAIRS = {
    "all": "all pairs",
    "cross-session": "cross-session pairs",
    "best-template": "best template across sessions",
    "pair list": "listed pairs",
}
_MEASURES = {"eer": "EER", "rank1": "rank-1"}
_HARDEST_LISTED = 10
_HARDEST_PICTURED = 4
LOBP_HALVES = ("obp", "cbp")


def label_of(result: Setting, among: Sequence[Setting] = ()) -> Name:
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
        groups.setdefault((result.protocol, result.side), {})[label_of(result, runs)] = result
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


def search_charts(database: str, runs: Identifications, kind: str = "cmc") -> list[Chart]:
    groups = _groups(database, runs)
    return [Chart(f"{kind}-{name}", *_SEARCH_CHARTS[kind], title, results) for name, title, results in groups]


def degradation_chart(database: str, runs: Sequence[Any], points: Sequence[Degraded]) -> Chart:
    labels = {title: label_of(result, runs) for title, result in zip(titles(runs), runs, strict=True)}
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
            [
                *setting,
                Number(f"{100 * fmr:g}"),
                *_bounded(frr, interval),
                *[percentage(far), percentage(fnmr)] * failures,
                Number(threshold),
            ]
            for fmr, frr, interval, threshold, fnmr, far in text.fmr_points(result)
            if threshold
        ]
    headers = [*_SETTING, "Genuine", "Impostor", "EER (%)", "Low", "High"]
    headers += [*["FTA (%)", "EER of acquired (%)"] * failures, "Threshold", "d'"]
    misses = "FRR" if failures else "FNMR"
    fmr_headers = [
        *_SETTING,
        "FMR (%)",
        f"{misses} (%)",
        "Low",
        "High",
        *["FAR (%)", "FNMR (%)"] * failures,
        "Threshold",
    ]
    return [
        Table("verification", "Verification", headers, overall, folded),
        *[_by_fmr(runs, "frr", "FRR (%), with failed captures as rejections,", folded)] * failures,
        _by_fmr(runs, "fnmr", "FNMR (%) of the acquired captures" if failures else "FNMR (%)", folded),
        Table("thresholds", f"The threshold and {misses} at each FMR, with intervals", fmr_headers, by_fmr, True),
    ]


def _by_fmr(runs: Verifications, name: str, title: str, folded: bool) -> Table:
    resolved = [
        {point.level: point.fnmr if name == "fnmr" else point.misses for point in points if point.threshold}
        for points in map(text.fmr_points, runs)
    ]
    levels = sorted({fmr for rates in resolved for fmr in rates}, reverse=True)
    rows = [
        [*setting_cells(result), *(percentage(rates.get(fmr)) for fmr in levels)]
        for result, rates in zip(runs, resolved, strict=True)
    ]
    headers = [*_SETTING, *(f"FMR {100 * fmr:g}%" if fmr else "No false match" for fmr in levels)]
    return Table(name, f"{title} at each FMR that the impostor pairs resolve", headers, rows, folded)


def _identification_table(runs: Identifications, folded: bool = False) -> Table:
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
    headers = [*_SETTING, "Searches", "Rank-1 (%)", "Low", "High", "Deviation", "Rank-5 (%)", "FNIR at 1% FPIR (%)"]
    headers += ["FTA (%)", "Rank-1 of acquired (%)"] * failures
    return Table("identification", "Identification", headers, rows, folded)


def _fnir_table(runs: Identifications) -> Table:
    rows = [
        [*setting_cells(result), Number(f"{100 * fpir:g}"), percentage(fnir), Number(threshold)]
        for result in runs
        for fpir, fnir, _, threshold, *_ in text.fpir_points(result)
        if threshold
    ]
    headers = [*_SETTING, "FPIR (%)", "FNIR (%)", "Threshold"]
    return Table("fnir", "FNIR at each FPIR that the probes resolve", headers, rows, len(runs) > 3)


def _folds_table(runs: Identifications) -> Table:
    most = max(len(result.rank1_by_split) for result in runs)
    rows = [
        [*setting_cells(result), *map(percentage, [result.rank1, *result.rank1_by_split, *[None] * most])]
        for result in runs
    ]
    headers = [*_SETTING, "Mean", *(f"Fold {fold + 1}" for fold in range(most))]
    return Table("folds", "Rank-1 (%) by fold", headers, [row[: len(headers)] for row in rows])


def _picture(caption: str, rows: Sequence[int], data: FeatureSet, hands: Hands) -> Picture:
    from PIL import Image

    images = []
    for row, region in zip(rows, hands(rows), strict=True):
        Image.fromarray(region.round().clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append((data.names[row], file.getvalue()))
    return Picture(caption, images)


def _add_hardest_pairs(section: Section, runs: Verifications, data: FeatureSet, hands: Hands | None) -> None:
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
    headers = [*_SETTING, "Pair", "Distance", "First image", "Identity", "Second image", "Its identity"]
    caption = "The hardest pairs: the farthest genuine and the nearest impostor"
    section.tables.append(Table("hardest", caption, headers, rows, len(runs) > 1))


def _add_hardest_probes(section: Section, runs: Identifications, data: FeatureSet, hands: Hands | None) -> None:
    rows = []
    for result in runs:
        setting, worst = setting_cells(result), result.ranks.max(axis=1)
        hardest = np.argsort(-worst, kind="stable")[: min(_HARDEST_LISTED, (worst > 1).sum())]
        for place, row in enumerate(hardest.tolist()):
            rows.append([*setting, Number(worst[row]), data.names[row], str(data.labels[row])])
            if hands and place < _HARDEST_PICTURED:
                section.pictures.append(_picture(f"{', '.join(setting)}: rank {worst[row]}", [row], data, hands))
    caption = "The hardest probes" if rows else "The hardest probes: none missed rank 1"
    section.tables.append(
        Table("hardest", caption, [*_SETTING, "Worst rank", "Image", "Identity"], rows, len(runs) > 1)
    )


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
    _add_hardest_pairs(section, runs, data, hands)
    return section


def identification_section(
    title: str, data: FeatureSet, runs: Identifications, hands: Hands | None, cohort: str | None
) -> Section:
    section = _results_section(title, data, runs, cohort)
    section.notes += dict.fromkeys(map(text.fpir_note, runs))
    section.tables += [_identification_table(runs), _fnir_table(runs)]
    if runs[0].folds:
        section.tables.append(_folds_table(runs))
    section.charts += search_charts(section.title, runs) + search_charts(section.title, runs, "open-set")
    _add_hardest_probes(section, runs, data, hands)
    return section


def differences_table(differences: Sequence[Difference]) -> Table:
    measures = " or ".join(dict.fromkeys(_MEASURES[one.measure] for one in differences))
    of_both = len({one.measure for one in differences}) > 1
    rows = [
        [
            *(Name(one.first), Name(one.second), protocol_name(one) + f", {_MEASURES[one.measure]}" * of_both),
            *map(percentage, (one.difference, *one.interval)),
            "yes" if one.significant else "no",
        ]
        for one in differences
    ]
    caption = f"The first method's {measures} less the second's, on the same identities"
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
    caption = "The sweep, on one part of the identities. The results are those of the other part"
    return Table("sweep", caption, ["Method", "Parameters", "Error (%)", "Choice"], rows)


def degradation_table(points: Sequence[Degraded]) -> Table:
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


def study_document(study: Study, data: FeatureSet) -> dict[str, Any]:
    claims = [
        {
            "claim": claim.statement,
            "held": claim.verdict == "held",
            "verdict": claim.verdict,
            "significant": claim.significant,
            "evidence": [contest._asdict() for contest in claim.contests],
        }
        for claim in study.claims
    ]
    return {
        "claims": claims,
        "notes": study.notes,
        "verification": result_documents(study.verifications, data),
        "identification": result_documents(study.identifications, data),
    }


def _with_claims(title: str, data: FeatureSet, study: Study) -> Section:
    rows = []
    for claim in study.claims:
        evidence = [
            f"{c.measure}: {c.favourite} {percent(c.error)}, {c.rival} {percent(c.rival_error)}; "
            f"difference {with_interval(c.error - c.rival_error, c.interval)}"
            for c in claim.contests
        ]
        verdict = claim.verdict
        if verdict in ("held", "did not hold") and not claim.significant:
            verdict += ", within chance"
        rows.append([claim.statement, verdict, evidence[0] if evidence else "too few impostor pairs"])
        rows += [["", "", line] for line in evidence[1:]]
    section = database_section(title, data)
    section.notes += study.notes + result_notes(study.verifications)
    headers = ["Claim", "On this data", "Evidence, against the nearest rival"]
    section.tables.append(Table("claims", f"The paper's claims on {section.title}", headers, rows))
    return section


def _crossed(name: str, caption: str, headers: list[str], cells: Iterable[tuple[Sequence[str], str, float]]) -> Table:
    """Make a table of rates, each of which comes with its row and its column."""
    rows: dict[tuple[str, ...], dict[str, float]] = {}
    for row, column, rate in cells:
        rows.setdefault(tuple(row), {})[column] = rate
    columns = list(dict.fromkeys(column for rates in rows.values() for column in rates))
    body = [[*row, *(percentage(rates.get(column)) for column in columns)] for row, rates in rows.items()]
    return Table(name, caption, headers + columns, body)


def _of_methods(results: Sequence[Any], *names: str) -> list[Any]:
    """Pick the results of some methods, whatever parameters their names show."""
    return [result for result in results if result.method.name in names]


def _lobp_section(title: str, data: FeatureSet, study: Study, hands: Hands | None) -> Section:
    section = _with_claims(title, data, study)
    all_pairs = [result for result in study.verifications if result.protocol == "all"]
    by_protocol = sorted(study.verifications, key=lambda run: run.protocol)
    mixed = "".join(study.identifications[0].protocol.partition(",")[1:])
    repeats = len(study.identifications[0].rank1_by_split)
    rank1 = (([label_of(r)], f"Train {r.train}", r.rank1) for r in study.identifications)
    section.tables += [
        *verification_tables(by_protocol),
        _crossed("rank1", f"Rank-1 (%), mean of {repeats} random draws{mixed}", ["Method"], rank1),
        _identification_table(study.identifications, folded=True),
    ]
    rivals = [result for result in by_protocol if result not in _of_methods(by_protocol, *LOBP_HALVES)]
    halves = _of_methods(all_pairs, "lobp", *LOBP_HALVES)
    searches = [one for one in study.identifications if one not in _of_methods(study.identifications, *LOBP_HALVES)]
    by_method: dict[str, list[Any]] = {}
    for result in searches:
        by_method.setdefault(label_of(result), []).append(result)
    section.charts += [
        *verification_charts(section.title, rivals, ["roc", "det"]),
        *verification_charts(section.title, halves, ["roc"], "-halves"),
        Chart("accuracy", "accuracy", "Rank-1", f"{section.title}, random training images{mixed}", by_method),
        *search_charts(section.title, [run for run in searches if run.train == 1]),
        *verification_charts(section.title, all_pairs[:1], ["scores", "errors"]),
    ]
    _add_hardest_pairs(section, _of_methods(all_pairs, "lobp", "elastic"), data, hands)
    return section


def _wdolbp_section(title: str, data: FeatureSet, study: Study, hands: Hands | None) -> Section:
    section = _with_claims(title, data, study)

    def by_distance(name: str, caption: str, runs: Any, rate: str) -> Table:
        cells = (
            ([Name(method_name(r) + " with PCA" * bool(r.pca)), protocol_name(r)], r.metric, getattr(r, rate))
            for r in runs
        )
        return _crossed(name, caption, ["Descriptor", "Protocol"], cells)

    section.tables += [
        _folds_table(_of_methods(study.identifications, "wdolbp", "elastic", "elastic-wide")),
        by_distance("rank1", "Rank-1 (%) by descriptor and distance", study.identifications, "rank1"),
        by_distance("eer", "EER (%) by distance", study.verifications, "eer"),
        *verification_tables(study.verifications, folded=True),
        _identification_table(study.identifications, folded=True),
    ]
    all_pairs = [run for run in study.verifications if run.protocol == "all"]
    leading = [run for run in all_pairs if run.metric in ("chi2", "hamming")]
    searches = [run for run in study.identifications if run.metric in ("chi2", "hamming")]
    section.charts += [
        *verification_charts(section.title, all_pairs, ["roc", "det"]),
        *verification_charts(section.title, leading, ["scores", "errors"]),
        *search_charts(section.title, searches),
    ]
    _add_hardest_pairs(section, leading, data, hands)
    return section


PAPER_SECTIONS = {"lobp": _lobp_section, "wdolbp": _wdolbp_section}
