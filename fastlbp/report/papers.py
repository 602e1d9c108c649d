"""A reproduced paper, laid out like the paper's own tables and figures."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fastlbp.evaluation.experiment import method_name
from fastlbp.report import sections
from fastlbp.report.document import Chart, Hands, Section
from fastlbp.report.sections import label
from fastlbp.report.tables import Name, Table, percent, percentage
from fastlbp.report.text import protocol_name, result_documents, result_notes, with_interval
from fastlbp.store.features import FeatureSet

if TYPE_CHECKING:
    from fastlbp.experiments.papers import Study

LOBP_HALVES = ("obp", "cbp")


def study_document(study: "Study", data: FeatureSet) -> dict[str, Any]:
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


def _with_claims(title: str, data: FeatureSet, study: "Study") -> Section:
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
    section = sections.database_section(title, data)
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


def _lobp(title: str, data: FeatureSet, study: "Study", hands: Hands | None) -> Section:
    section = _with_claims(title, data, study)
    all_pairs = [result for result in study.verifications if result.protocol == "all"]
    by_protocol = sorted(study.verifications, key=lambda run: run.protocol)
    mixed = "".join(study.identifications[0].protocol.partition(",")[1:])
    repeats = len(study.identifications[0].rank1_by_split)
    rank1 = (([label(r)], f"Train {r.train}", r.rank1) for r in study.identifications)
    section.tables += [
        *sections.verification_tables(by_protocol),
        _crossed("rank1", f"Rank-1 (%), mean of {repeats} random draws{mixed}", ["Method"], rank1),
        sections.identification_table(study.identifications, folded=True),
    ]
    rivals = [result for result in by_protocol if result not in _of_methods(by_protocol, *LOBP_HALVES)]
    halves = _of_methods(all_pairs, "lobp", *LOBP_HALVES)
    searches = [one for one in study.identifications if one not in _of_methods(study.identifications, *LOBP_HALVES)]
    by_method: dict[str, list[Any]] = {}
    for result in searches:
        by_method.setdefault(label(result), []).append(result)
    section.charts += [
        *sections.verification_charts(section.title, rivals, ["roc", "det"]),
        *sections.verification_charts(section.title, halves, ["roc"], "-halves"),
        Chart("accuracy", "accuracy", "Rank-1", f"{section.title}, random training images{mixed}", by_method),
        *sections.cmc_charts(section.title, [run for run in searches if run.train == 1]),
        *sections.verification_charts(section.title, all_pairs[:1], ["scores", "errors"]),
    ]
    sections.add_hardest_pairs(section, _of_methods(all_pairs, "lobp", "elastic"), data, hands)
    return section


def _wdolbp(title: str, data: FeatureSet, study: "Study", hands: Hands | None) -> Section:
    section = _with_claims(title, data, study)

    def by_distance(name: str, caption: str, runs: Any, rate: str) -> Table:
        cells = (
            ([Name(method_name(r) + " with PCA" * bool(r.pca)), protocol_name(r)], r.metric, getattr(r, rate))
            for r in runs
        )
        return _crossed(name, caption, ["Descriptor", "Protocol"], cells)

    section.tables += [
        sections.folds_table(_of_methods(study.identifications, "wdolbp", "elastic", "elastic-wide")),
        by_distance("rank1", "Rank-1 (%) by descriptor and distance", study.identifications, "rank1"),
        by_distance("eer", "EER (%) by distance", study.verifications, "eer"),
        *sections.verification_tables(study.verifications, folded=True),
        sections.identification_table(study.identifications, folded=True),
    ]
    all_pairs = [run for run in study.verifications if run.protocol == "all"]
    leading = [run for run in all_pairs if run.metric in ("chi2", "hamming")]
    searches = [run for run in study.identifications if run.metric in ("chi2", "hamming")]
    section.charts += [
        *sections.verification_charts(section.title, all_pairs, ["roc", "det"]),
        *sections.verification_charts(section.title, leading, ["scores", "errors"]),
        *sections.cmc_charts(section.title, searches),
    ]
    sections.add_hardest_pairs(section, leading, data, hands)
    return section


SECTIONS = {"lobp": _lobp, "wdolbp": _wdolbp}
