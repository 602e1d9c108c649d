"""Results in words: the rows of the main tables, the notes beside them, what a terminal prints, and JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlbp.datasets.listing import natural_key, some
from fastlbp.datasets.sessions import session_order
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import Setting, method_name, warnings_of
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.evaluation.verification import Verification
from fastlbp.keywords import in_options
from fastlbp.matching.comparison import takes_metric
from fastlbp.matching.vectors import METRICS
from fastlbp.methods.choice import changed_parameters
from fastlbp.report.tables import Estimate, Name, Number, Row, distance_text, percent, percentage, terminal_table
from fastlbp.store.features import FeatureSet

Verifications = Sequence[Verification]
Identifications = Sequence[Identification]

_HEADLINE_FNIR = "FNIR at 1% FPIR (%)"


def as_json(document: Any) -> str:
    """Write strict JSON, in which an infinite or undefined number becomes null."""
    return json.dumps(json.loads(json.dumps(document, default=repr), parse_constant=lambda _: None), indent=2)


def listed(title: str, items: Sequence[str], most: int = 30, where: str = "--json") -> list[str]:
    """Give a line that counts the items, and then the first few. `where` says where to see them all."""
    lines = [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items[:most])]
    return lines if len(items) <= most else [*lines, f"  and {len(items) - most:,} more, which {where} lists"]


def dataset_summary(data: FeatureSet) -> dict[str, Any]:
    sizes = np.unique(data.labels, return_counts=True)[1]
    try:
        sessions = [] if data.sessions is None else session_order(data.sessions)
    except InputError:  # an unclear order matters only to a cross-session protocol
        sessions = sorted(set(np.asarray(data.sessions).tolist()), key=natural_key)
    return {
        "images": len(data),
        "identities": len(sizes),
        "layout": data.layout,
        "images_per_identity": [int(sizes.min()), int(sizes.max())] if len(sizes) else [0, 0],
        "sessions": sessions,
        "roi": data.roi and (data.roi.mode or "none"),
        "size": data.roi and data.roi.size,
        "preset": data.roi and data.preset,
        "digest": data.digest(),
        "computed": data.computed,
        "duplicates": [[data.names[row] for row in rows] for rows in data.duplicates()],
        "skipped": [in_options(problem) for problem in data.skipped],
        "assessed": data.assessed,
        "failed": [{"image": name, "reason": reason} for name, reason in data.failed.items()],
    }


def dataset_lines(summary: dict[str, Any]) -> list[str]:
    sessions = f"capture sessions {some(summary['sessions'])}" if summary["sessions"] else "no capture sessions"
    lines = [
        f"Layout {summary['layout']}: {summary['images']:,} images, {summary['identities']:,} identities, "
        f"{_span(summary['images_per_identity'])} images each, {sessions}"
    ]
    if copies := summary["duplicates"]:
        count, examples = sum(len(names) - 1 for names in copies), some((" = ".join(names[:3]) for names in copies), 2)
        lines.append(f"Duplicate images, which distort the rates: {count:,} ({examples})")
    if summary["skipped"]:
        lines.append("\n  ".join([f"Skipped as unreadable: {len(summary['skipped']):,}", *summary["skipped"]]))
    if failed := [f"{capture['image']}: {in_options(capture['reason'])}" for capture in summary["failed"]]:
        lines += listed("Failed to acquire, and counted as rejections", failed, 3, "`fastlbp inspect`")
    return lines


def holds_for(result: Setting, data: FeatureSet, cohort: str | None = None) -> str:
    """Give the command-line options under which a result's thresholds hold."""
    options = []
    if (method := result.method) and (roi := data.roi):
        options += [
            f"--method {method.name}" if method.built_in else f"your method {method.name},",
            f"--preset {data.preset}",
        ]
        if roi.mode:
            options.append(f"--roi {roi.mode}")
        if roi.mode == "centroid":
            options.append(f"--window {roi.window}")
        options.append(f"--size {roi.size}")
        changed = changed_parameters(method, data.preset, roi.size) if method.built_in else method.parameters()
        options += [f"--set {name}={value}" for name, value in changed.items() if value is not None]
    elif result.name:
        options.append(f"the scores of {result.name}")
    if result.metric.split()[0] in METRICS and takes_metric(method):
        options.append(f"--metric {result.metric.replace(' p=', ' --p ')}")
    if result.pca is not None:
        options.append(f"--pca {result.pca}")
    if result.normalize:
        options += ["--normalize cohort", f"--cohort {cohort}" if cohort else "(by this gallery, with no --cohort)"]
    return " ".join(options)


def result_documents(results: Sequence[Any], data: FeatureSet, cohort: str | None = None) -> list[dict[str, Any]]:
    return [
        {**result.summary(), "doubts": list(map(in_options, result.doubts)), "options": holds_for(result, data, cohort)}
        for result in results
    ]


def has_failures(results: Sequence[Any]) -> bool:
    """Say whether a capture failed, or whether a pair of a score file has no score."""
    return any(one.fta or (isinstance(one, Verification) and one.acquired is not one) for one in results)


def left_out_notes(results: Sequence[Any]) -> list[str]:
    notes = []
    for result in results:
        for names, reason in (
            (result.without_probes, "only enrolled, with too few images or visits to give a probe"),
            (result.not_enrolled, "only strangers, with no first visit or reference"),
        ):
            if names:
                notes.append(f"{result.protocol}: These identities are {reason}: {some(map(str, names))}")
    return list(dict.fromkeys(notes))


def _reading_notes(results: Sequence[Any]) -> list[str]:
    """Say why the intervals are so wide, and which rates count the failed captures."""
    notes, identifies = [], any(isinstance(result, Identification) for result in results)
    if hands := [np.count_nonzero(result.resampled.trials) for result in results if result.resampled]:
        notes.append(
            f"The upper limit of an error's 95% interval is set by the number of hands ({_span(hands)}), not by the "
            "number of pairs: it allows for one more hand that always fails."
            + (" For rank-1, that is the lower limit." if identifies else "")
        )
    if has_failures([result for result in results if isinstance(result, Verification)]):
        notes.append("The EER, FAR and FRR count failed captures as rejections. The FMR and FNMR leave them out.")
    return notes


def _span(counts: Sequence[Any]) -> str:
    return f"{min(counts):,}" if min(counts) == max(counts) else f"{min(counts):,} to {max(counts):,}"


def result_notes(results: Sequence[Any]) -> list[str]:
    """Say how to read the rates, who was left out, and what looks wrong."""
    return [*_reading_notes(results), *left_out_notes(results), *map(in_options, warnings_of(results))]


def fpir_note(result: Identification) -> str:
    if result.strangers:
        return f"The FPIR is measured on {result.strangers:,} probes of hands that are not enrolled."
    return "The FPIR is measured by searching for each probe with its own identity left out."


def threshold_text(result: Setting, value: float) -> Number:
    """Round a threshold to its strict side: a distance down, and a similarity up."""
    if result.metric != "similarity" or not math.isfinite(value):
        return Number(distance_text(value))
    return Number(distance_text(-abs(value)).lstrip("-") if value >= 0 else f"-{distance_text(-value)}")


def protocol_name(result: Any) -> str:
    return result.protocol + (f", {result.side} hands" if result.side else "")


def setting_cells(result: Setting) -> Row:
    """Give the cells with which a result's row starts in every table."""
    metric = result.metric + ("" if result.pca is None else f", PCA {result.pca}")
    metric += ", normalised" if result.normalize else ""
    return {"Method": Name(method_name(result)), "Metric": metric, "Protocol": protocol_name(result)}


def setting_name(result: Setting) -> str:
    return ", ".join(setting_cells(result).values())


def verification_row(result: Verification, failures: bool) -> Row:
    row = setting_cells(result) | {"Genuine": result.genuine_pairs, "Impostor": result.impostor_pairs}
    row["EER (%)"] = Estimate(result.eer, result.eer_interval)
    if failures:
        row |= {"FTA (%)": percentage(result.fta), "EER of acquired (%)": percentage(result.eer_acquired)}
    return row | {"Threshold": threshold_text(result, result.eer_threshold), "d'": Number(f"{result.d_prime:.2f}")}


def identification_row(result: Identification, failures: bool) -> Row:
    row = setting_cells(result) | {
        "Searches": int(np.count_nonzero(result.ranks)),
        "Rank-1 (%)": Estimate(result.rank1, result.rank1_interval),
        "Deviation": percentage(result.rank1_std if len(result.rank1_by_split) > 1 else None),
        "Rank-5 (%)": percentage(result.cmc[:5][-1]),
        _HEADLINE_FNIR: percentage(result.fnir_at(0.01) if result.resolves(0.01) else None),
    }
    if failures:
        row |= {"FTA (%)": percentage(result.fta), "Rank-1 of acquired (%)": percentage(result.rank1_acquired)}
    return row


def fmr_rows(result: Verification, failures: bool) -> list[Row]:
    """Give a row for each usual FMR and for 0. A row has no threshold if the pairs cannot resolve its FMR."""
    rows, misses = [], "FRR (%)" if failures else "FNMR (%)"
    for fmr in (*FMR_LEVELS, 0):
        row: Row = {"FMR (%)": Number(f"{100 * fmr:g}"), misses: "too few impostor pairs"}
        if fmr == 0 or result.resolves(fmr):
            rates = result.at_threshold(threshold := result.threshold_at(fmr))
            row[misses] = Estimate(result.frr_at(fmr), (result.fnmr_intervals or {}).get(fmr))
            if failures:
                row |= {"FAR (%)": percentage(rates.far), "FNMR (%)": percentage(rates.fnmr)}
            row["Threshold"] = threshold_text(result, threshold)
        rows.append(row)
    return rows


def fpir_rows(result: Identification) -> list[Row]:
    """Give a row for each usual FPIR. Its threshold is empty if the probes cannot resolve that FPIR."""
    return [
        {
            "FPIR (%)": Number(f"{100 * level['fpir']:g}"),
            "FNIR (%)": percentage(level["fnir"]) if level["enough_searches"] else "too few searches",
            "Threshold": threshold_text(result, level["threshold"]) if level["enough_searches"] else "",
        }
        for level in result.summary()["fnir_at_fpir"]
    ]


def verification_text(results: Verifications, data: FeatureSet | None, cohort: str | None = None) -> list[str]:
    """Give a table of all results, and then each result's thresholds. Score files have no `data`."""
    failures = has_failures(results)
    overview = terminal_table([verification_row(result, failures) for result in results], Protocol="Pairs")
    parts = ["\n".join([overview, *_reading_notes(results)])]
    for result in results:
        options = "" if data is None else f"\nThresholds hold for: {holds_for(result, data, cohort)}"
        parts.append(f"{setting_name(result)}{options}\n{terminal_table(fmr_rows(result, failures))}")
    return parts


def identification_text(results: Identifications, data: FeatureSet, cohort: str | None = None) -> list[str]:
    """Give a table of all results, and then each result's thresholds."""
    rows = [identification_row(result, has_failures(results)) for result in results]
    for row in rows:
        if deviation := row.pop("Deviation"):
            row["Rank-1 (%)"] = f"{row['Rank-1 (%)']} +/- {deviation}%"
        row[_HEADLINE_FNIR] = row[_HEADLINE_FNIR] or "too few searches"
    parts = ["\n".join([terminal_table(rows), *_reading_notes(results)])]
    for result in results:
        lines = [setting_name(result)]
        if result.folds:
            lines.append(f"Rank-1 by fold: {', '.join(map(percent, result.rank1_by_split))}")
        options = holds_for(result, data, cohort)
        lines.append(f"Thresholds hold for: {options}, with {result.identities:,} identities enrolled")
        parts.append("\n".join([*lines, fpir_note(result), terminal_table(fpir_rows(result))]))
    return parts


def inspection_text(findings: dict[str, Any]) -> str:
    sections = {
        "Unreadable files": list(map(in_options, findings["unreadable"])),
        "Duplicates": [" = ".join(names) for names in findings["duplicates"]],
        "Flawed captures": [f"{one['image']}: {in_options(one['reason'])}" for one in findings["failed"]],
        "Odd sizes": [f"{name}: {size}, not {findings['usual_size']}" for name, size in findings["odd_sizes"].items()],
        "Identities with one image": findings["single_image_identities"],
        "Likely wrong labels": [
            f"{' and '.join(label['identities'])}: {label['reason']}: {some(label['images'], 3)}"
            for label in findings["doubtful_labels"]
        ],
    }
    lines = [line for title, items in sections.items() for line in listed(title, items)]
    if alignment := findings["alignment"]:
        lines += listed("Badly cut, but correctly labelled", alignment["badly_cut"])
        counts = "{aligned} could be aligned, and {out_of_reach} lie farther apart than the method searches"
        lines.append(f"Alignment: of {alignment['pairs']} genuine pairs, {counts.format(**alignment)}")
        for name, form in {"shift": "{:.0f} px", "rotation": "{:.0f}°", "scale": "{:.2f}×"}.items():
            if alignment["aligned"]:
                median, most = map(form.format, alignment[name].values())
                lines.append(f"  {name}: median {median}, 95% within {most}")
    return "\n".join(lines + [f"Warning: {in_options(warning)}" for warning in findings["doubts"]])
