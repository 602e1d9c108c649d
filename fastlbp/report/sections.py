"""The tables and charts that a report shows for verifications, identifications and reproduced papers."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastlbp.evaluation.experiment import Setting, method_name, titles
from fastlbp.evaluation.findings import Degraded, Difference, Study, Trial
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.evaluation.verification import Verification
from fastlbp.matching.vectors import METRICS
from fastlbp.report import text
from fastlbp.report.document import Chart, Hands, Section
from fastlbp.report.tables import Estimate, Name, Number, Row, Table, distance_text, percent, percentage
from fastlbp.report.text import Identifications, Verifications, protocol_name, setting_cells, setting_name
from fastlbp.store.features import FeatureSet

VERIFICATION_CHARTS = ("roc", "det", "scores", "errors")
LOBP_HALVES = ("obp", "cbp")

_SETTING = ("Method", "Metric", "Protocol")
_PAIRS = {
    "all": "all pairs",
    "cross-session": "cross-session pairs",
    "best-template": "best template across sessions",
    "pair list": "listed pairs",
}
_HARDEST_LISTED, _HARDEST_PICTURED = 10, 4


def label_of(result: Setting, among: Sequence[Setting] = ()) -> Name:
    """Name a result in a legend. The metric is shown if it is unusual, or if the method has several `among` these."""
    several = any(other.name == result.name and other.metric != result.metric for other in among)
    unusual = result.method and result.method.built_in and result.metric.split()[0] in set(METRICS) - {"chi2"}
    words = {result.metric: several or unusual, "PCA": result.pca is not None, "normalised": result.normalize}
    return Name(", ".join([method_name(result), *(word for word, shown in words.items() if shown)]))


def verification_charts(database: str, results: Sequence[Any], kinds: Iterable[str], variant: str = "") -> list[Chart]:
    """Give a chart of each kind for each protocol and side."""
    groups: dict[tuple[str, str | None], dict[str, Any]] = {}
    for result in results:
        groups.setdefault((result.protocol, result.side), {})[label_of(result, results)] = result
    made = []
    for (protocol, side), group in groups.items():
        short = protocol.partition(",")[0]
        name = "-".join(filter(None, [short, side] if short in _PAIRS else [side, short])).replace(" ", "-")
        pairs = _PAIRS.get(protocol, protocol) if isinstance(results[0], Verification) else protocol
        title = f"{database}, {pairs}" + (f", {side} hands" if side else "")
        made += [Chart(kind, f"{kind}{variant}-{name}", title, group) for kind in kinds]
    return made


def degradation_chart(database: str, results: Sequence[Any], points: Sequence[Degraded]) -> Chart:
    labels = {title: label_of(result, results) for title, result in zip(titles(results), results, strict=True)}
    series = _grouped((labels.get(point.method, point.method), point) for point in points)
    return Chart("degradation", "degradation", f"{database}, degraded probes", series)


def _grouped(items: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    """Collect the values of each key, in their order."""
    groups: dict[Any, list[Any]] = {}
    for key, value in items:
        groups.setdefault(key, []).append(value)
    return groups


def verification_tables(results: Verifications, folded: bool = False) -> list[Table]:
    failures = text.has_failures(results)
    overview = [text.verification_row(result, failures) for result in results]
    levels = [setting_cells(one) | row for one in results for row in text.fmr_rows(one, failures) if "Threshold" in row]
    misses = {"fnmr": "FNMR (%)"}
    if failures:
        misses = {"frr": "FRR (%), with failed captures as rejections,", "fnmr": "FNMR (%) of the acquired captures"}
    caption = f"The threshold and {'FRR' if failures else 'FNMR'} at each FMR, with intervals"
    return [
        Table.of("verification", "Verification", overview, folded),
        *(_misses_table(results, rate, title, folded) for rate, title in misses.items()),
        Table.of("thresholds", caption, levels, folded=True),
    ]


def _misses_table(results: Verifications, rate: str, title: str, folded: bool) -> Table:
    """Give a column for each FMR that some result resolves. `rate` is "fnmr" or "frr"."""
    rows = list(map(setting_cells, results))
    for fmr in (*FMR_LEVELS, 0):
        for row, result in zip(rows, results, strict=True):
            if fmr == 0 or any(other.resolves(fmr) for other in results):
                rates = result.at_threshold(result.threshold_at(fmr)) if fmr == 0 or result.resolves(fmr) else None
                row[f"FMR {100 * fmr:g}%" if fmr else "No false match"] = percentage(getattr(rates, rate, None))
    return Table.of(rate, f"{title} at each FMR that the impostor pairs resolve", rows, folded)


def _identification_table(results: Identifications, folded: bool = False) -> Table:
    rows = [text.identification_row(result, text.has_failures(results)) for result in results]
    return Table.of("identification", "Identification", rows, folded)


def _fnir_table(results: Identifications) -> Table:
    every = [setting_cells(result) | row for result in results for row in text.fpir_rows(result)]
    table = Table.of("fnir", "FNIR at each FPIR that the probes resolve", every, folded=len(results) > 3)
    return table._replace(rows=[row for row in table.rows if row[-1]])  # those with a threshold


def _folds_table(results: Identifications) -> Table:
    rows = []
    for result in results:
        folds = {f"Fold {fold}": percentage(rate) for fold, rate in enumerate(result.rank1_by_split, 1)}
        rows.append(setting_cells(result) | {"Mean": percentage(result.rank1)} | folds)
    return Table.of("folds", "Rank-1 (%) by fold", rows)


def differences_table(differences: Sequence[Difference]) -> Table:
    measures = {one.measure: "EER" if one.measure == "eer" else "rank-1" for one in differences}
    rows = [
        {
            "First": Name(one.first),
            "Second": Name(one.second),
            "Protocol": protocol_name(one) + (f", {measures[one.measure]}" if len(measures) > 1 else ""),
            "Difference (%)": Estimate(one.difference, one.interval),
            "Beyond chance": "yes" if one.significant else "no",
        }
        for one in differences
    ]
    caption = f"The first method's {' or '.join(measures.values())} minus the second's, on the same identities"
    return Table.of("differences", caption, rows)


def sweep_table(trials: Sequence[Trial]) -> Table:
    rows = []
    for trial in trials:
        parameters = ", ".join(f"{name}={value}" for name, value in trial.parameters.items())
        rows.append([Name(trial.method), parameters, percentage(trial.error), "chosen" if trial.chosen else ""])
    caption = "The sweep chose on one part of the identities. All other results are from the other part"
    return Table("sweep", caption, ["Method", "Parameters", "Error (%)", "Choice"], rows)


def degradation_table(points: Sequence[Degraded]) -> Table:
    methods, rows = list(dict.fromkeys(Name(point.method) for point in points)), []
    for (kind, level), group in _grouped(((point.kind, point.level), point) for point in points).items():
        eer = {point.method: point.eer for point in group}
        rates = map(percentage, [max(point.fta for point in group), *map(eer.get, methods)])
        rows.append([f"{kind} ({group[0].unit})", Number("" if level is None else f"{level:g}"), *rates])
    caption = "EER (%) of degraded probes against references that are not degraded"
    return Table("degradation", caption, ["Degradation", "Level", "FTA (%)", *methods], rows)


def _add_picture(section: Section, caption: str, rows: Sequence[int], data: FeatureSet, hands: Hands) -> None:
    from PIL import Image

    images = []
    for row, region in zip(rows, hands(rows), strict=True):
        Image.fromarray(region.round().clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append((data.names[row], file.getvalue()))
    section.pictures.append((caption, images))


def _add_hardest_pairs(section: Section, results: Verifications, data: FeatureSet, hands: Hands | None) -> None:
    rows = []
    for result in results:
        for kind, pairs in (("genuine", result.hardest_genuine), ("impostor", result.hardest_impostors)):
            for place, (*both, distance) in enumerate(pairs[:_HARDEST_LISTED]):
                images, shown = [int(row) for row in both], Number(distance_text(distance))
                names = [cell for row in images for cell in (data.names[row], str(data.labels[row]))]
                rows.append([*setting_cells(result).values(), kind, shown, *names])
                if hands and place < _HARDEST_PICTURED:
                    _add_picture(section, f"{setting_name(result)}: {kind}, {shown}", images, data, hands)
    headers = [*_SETTING, "Pair", "Distance", "First image", "Identity", "Second image", "Its identity"]
    caption = "The hardest pairs: the farthest genuine and the nearest impostor"
    section.tables.append(Table("hardest", caption, headers, rows, folded=len(results) > 1))


def _add_hardest_probes(section: Section, results: Identifications, data: FeatureSet, hands: Hands | None) -> None:
    rows = []
    for result in results:
        worst = result.ranks.max(axis=1)
        hardest = np.argsort(-worst, kind="stable")[: min(_HARDEST_LISTED, (worst > 1).sum())]
        for place, row in enumerate(hardest.tolist()):
            rows.append([*setting_cells(result).values(), Number(worst[row]), data.names[row], str(data.labels[row])])
            if hands and place < _HARDEST_PICTURED:
                _add_picture(section, f"{setting_name(result)}: rank {worst[row]}", [row], data, hands)
    headers = [*_SETTING, "Worst rank", "Image", "Identity"]
    caption = "The hardest probes" if rows else "The hardest probes: none missed rank 1"
    section.tables.append(Table("hardest", caption, headers, rows, folded=len(results) > 1))


def _database_section(title: str, data: FeatureSet, notes: list[str]) -> Section:
    summary = text.dataset_summary(data)
    section = Section(title, text.dataset_lines(summary | {"failed": []}), notes)  # the failures get a table
    made = f"ROI {summary['roi']}, size {summary['size']}, preset {data.preset}. " if data.roi else ""
    section.facts.append(f"{made}Digest of the inputs: {summary['digest']}")
    if data.reasons:
        section.facts.append(f"Failed to acquire, and counted as rejections: {len(data.reasons):,} captures")
        rows = [[data.names[row], str(data.labels[row]), reason] for row, reason in sorted(data.reasons.items())]
        section.tables.append(Table("failed", "Failures to acquire", ["Image", "Identity", "Reason"], rows, True))
    return section


def _notes(data: FeatureSet, results: Sequence[Any], cohort: str | None) -> list[str]:
    options = dict.fromkeys(f"Thresholds hold for: {text.holds_for(result, data, cohort)}" for result in results)
    return [*options, *text.result_notes(results)]


def verification_section(
    title: str, data: FeatureSet, results: Verifications, hands: Hands | None, cohort: str | None
) -> Section:
    section = _database_section(title, data, _notes(data, results, cohort))
    section.tables += verification_tables(results)
    section.charts += verification_charts(title, results, VERIFICATION_CHARTS)
    _add_hardest_pairs(section, results, data, hands)
    return section


def identification_section(
    title: str, data: FeatureSet, results: Identifications, hands: Hands | None, cohort: str | None
) -> Section:
    section = _database_section(title, data, _notes(data, results, cohort))
    section.notes += dict.fromkeys(map(text.fpir_note, results))
    section.tables += [_identification_table(results), _fnir_table(results)]
    if results[0].folds:
        section.tables.append(_folds_table(results))
    section.charts += verification_charts(title, results, ["cmc"]) + verification_charts(title, results, ["open-set"])
    _add_hardest_probes(section, results, data, hands)
    return section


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
        "verification": text.result_documents(study.verifications, data),
        "identification": text.result_documents(study.identifications, data),
    }


def _claims_section(title: str, data: FeatureSet, study: Study) -> Section:
    rows = []
    for claim in study.claims:
        first, *others = [
            f"{one.measure}: {one.favourite} {percent(one.error)}, {one.rival} {percent(one.rival_error)}; "
            f"difference {Estimate(one.error - one.rival_error, one.interval)}"
            for one in claim.contests
        ] or ["too few impostor pairs"]
        by_chance = claim.verdict in ("held", "did not hold") and not claim.significant
        rows.append([claim.statement, claim.verdict + (", within chance" if by_chance else ""), first])
        rows += [["", "", evidence] for evidence in others]
    section = _database_section(title, data, study.notes + text.result_notes(study.verifications))
    headers = ["Claim", "On this data", "Evidence, against the nearest rival"]
    section.tables.append(Table("claims", f"The paper's claims on {title}", headers, rows))
    return section


def _of_methods(results: Sequence[Any], *names: str) -> list[Any]:
    return [result for result in results if result.method.name in names]


def _lobp_section(title: str, data: FeatureSet, study: Study, hands: Hands | None) -> Section:
    section, searches = _claims_section(title, data, study), study.identifications
    verified = sorted(study.verifications, key=lambda result: result.protocol)
    all_pairs = [result for result in verified if result.protocol == "all"]
    mixed = "".join(searches[0].protocol.partition(",")[1:])  # such as ", sessions mixed"
    rank1 = [
        {"Method": label, **{f"Train {result.train}": percentage(result.rank1) for result in group}}
        for label, group in _grouped((label_of(result), result) for result in searches).items()
    ]
    section.tables += [
        *verification_tables(verified),
        Table.of("rank1", f"Rank-1 (%), mean of {len(searches[0].rank1_by_split)} random draws{mixed}", rank1),
        _identification_table(searches, folded=True),
    ]
    # The two halves of LOBP have a figure of their own, and are left out of the others.
    verified = [result for result in verified if result not in _of_methods(verified, *LOBP_HALVES)]
    searches = [result for result in searches if result not in _of_methods(searches, *LOBP_HALVES)]
    by_method = _grouped((label_of(result), result) for result in searches)
    section.charts += [
        *verification_charts(title, verified, ["roc", "det"]),
        *verification_charts(title, _of_methods(all_pairs, "lobp", *LOBP_HALVES), ["roc"], "-halves"),
        Chart("accuracy", "accuracy", f"{title}, random training images{mixed}", by_method),
        *verification_charts(title, [result for result in searches if result.train == 1], ["cmc"]),
        *verification_charts(title, all_pairs[:1], ["scores", "errors"]),
    ]
    _add_hardest_pairs(section, _of_methods(all_pairs, "lobp", "elastic"), data, hands)
    return section


def _by_metric(rate: str, caption: str, results: Sequence[Any]) -> Table:
    """Give a table with a column for each metric. `rate` is "eer" or "rank1"."""
    rows: dict[tuple[str, str], Row] = {}
    for result in results:
        name, protocol = Name(method_name(result) + (" with PCA" if result.pca else "")), protocol_name(result)
        row = rows.setdefault((name, protocol), {"Descriptor": name, "Protocol": protocol})
        row[result.metric] = percentage(getattr(result, rate))
    return Table.of(rate, caption, list(rows.values()))


def _wdolbp_section(title: str, data: FeatureSet, study: Study, hands: Hands | None) -> Section:
    section, searches = _claims_section(title, data, study), study.identifications
    section.tables += [
        _folds_table(_of_methods(searches, "wdolbp", "elastic", "elastic-wide")),
        _by_metric("rank1", "Rank-1 (%) by descriptor and distance", searches),
        _by_metric("eer", "EER (%) by distance", study.verifications),
        *verification_tables(study.verifications, folded=True),
        _identification_table(searches, folded=True),
    ]
    all_pairs = [result for result in study.verifications if result.protocol == "all"]
    usual = [result for result in all_pairs if result.metric in ("chi2", "hamming")]
    section.charts += [
        *verification_charts(title, all_pairs, ["roc", "det"]),
        *verification_charts(title, usual, ["scores", "errors"]),
        *verification_charts(title, [result for result in searches if result.metric in ("chi2", "hamming")], ["cmc"]),
    ]
    _add_hardest_pairs(section, usual, data, hands)
    return section


PAPER_SECTIONS = {"lobp": _lobp_section, "wdolbp": _wdolbp_section}
