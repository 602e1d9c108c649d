"""Results in words: their names, the notes beside them, the tables of a terminal, and JSON."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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
from fastlbp.report.tables import Name, distance_text, percent, table
from fastlbp.store.features import FeatureSet

Verifications = Sequence[Verification]
Identifications = Sequence[Identification]

HEADLINE_FPIR = 0.01
_MOST_LISTED = 30


class OperatingPoint(NamedTuple):
    """The misses of a result at one FMR or FPIR."""

    level: float
    misses: float  # the FRR or the FNIR, which count failed captures
    interval: Sequence[float] | None
    threshold: str | None  # None where there are too few impostors to resolve the level
    fnmr: float = math.nan  # of the captures that were acquired
    far: float = math.nan


def fmr_points(result: Verification) -> list[OperatingPoint]:
    """Give the usual levels of FMR, and last the point with no false match."""
    points = []
    for fmr in (*FMR_LEVELS, 0):
        point = OperatingPoint(fmr, result.frr_at(fmr), (result.fnmr_intervals or {}).get(fmr), None)
        if fmr == 0 or result.resolves(fmr):
            rates = result.at_threshold(threshold := result.threshold_at(fmr))
            point = point._replace(threshold=threshold_text(result, threshold), fnmr=rates.fnmr, far=rates.far)
        points.append(point)
    return points


def fpir_points(result: Identification) -> list[OperatingPoint]:
    return [
        OperatingPoint(
            level["fpir"], level["fnir"], None, distance_text(level["threshold"]) if level["enough_searches"] else None
        )
        for level in result.summary()["fnir_at_fpir"]
    ]


def with_interval(rate: float, interval: Sequence[float] | None) -> str:
    return percent(rate) + (f" [{percent(interval[0])}, {percent(interval[1])}]" if interval else "")


def threshold_text(result: Setting, value: float) -> str:
    """Round a threshold to its strict side: a distance down, and a similarity up."""
    if result.metric != "similarity" or not math.isfinite(value):
        return distance_text(value)
    return distance_text(-abs(value)).lstrip("-") if value >= 0 else f"-{distance_text(-value)}"


def has_failures(results: Verifications) -> bool:
    """Say whether any pair has no score. In a score file that can be so, though no capture failed throughout."""
    return any(result.fta or result.acquired is not result for result in results)


def as_json(document: Any) -> str:
    """Write strict JSON, in which an infinite or undefined number becomes null."""
    return json.dumps(json.loads(json.dumps(document, default=repr), parse_constant=lambda _: None), indent=2)


def _in_order(sessions: Any) -> list[str]:
    try:
        return session_order(sessions)
    except InputError:  # which matters only to a protocol that needs the order
        return sorted(np.unique(sessions).tolist(), key=natural_key)


def dataset_summary(data: FeatureSet) -> dict[str, Any]:
    sizes = np.unique(data.labels, return_counts=True)[1]
    return {
        "images": len(data),
        "identities": len(sizes),
        "layout": data.layout,
        "images_per_identity": [int(sizes.min()), int(sizes.max())] if len(sizes) else [0, 0],
        "sessions": [] if data.sessions is None else _in_order(data.sessions),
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
    fewest, most = summary["images_per_identity"]
    each = f"{fewest}" if fewest == most else f"{fewest} to {most}"
    sessions = f"capture sessions {some(summary['sessions'])}" if summary["sessions"] else "no capture sessions"
    lines = [
        f"Layout {summary['layout']}: {summary['images']:,} images, {summary['identities']:,} identities, "
        f"{each} images each, {sessions}"
    ]
    if copies := summary["duplicates"]:
        examples = some((" = ".join(names[:3]) for names in copies), 2)
        lines.append(f"Duplicate images, which distort the rates: {sum(len(n) - 1 for n in copies):,}: {examples}")
    if summary["skipped"]:
        lines.append("\n  ".join([f"Skipped as unreadable: {len(summary['skipped']):,}", *summary["skipped"]]))
    if failed := [f"{capture['image']}: {capture['reason']}" for capture in summary["failed"]]:
        lines += listed("Failed to acquire, and counted as rejections", failed, 3, "`inspect` lists")
    return lines


def listed(title: str, items: Sequence[str], most: int = _MOST_LISTED, where: str = "--json lists") -> list[str]:
    more = [f"  and {len(items) - most:,} more, which {where}"] * (len(items) > most)
    return [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items[:most]), *more]


def holds_for(result: Setting, data: FeatureSet, cohort: str | None = None) -> str:
    """Give the command-line options under which a result's thresholds hold."""
    options = []
    if (method := result.method) and (roi := data.roi):
        options += [f"--method {method.name}", f"--preset {data.preset}"]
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


def setting_cells(result: Setting) -> list[str]:
    extras = [f"PCA {result.pca}"] * (result.pca is not None) + ["normalised"] * bool(result.normalize)
    return [Name(method_name(result)), ", ".join([result.metric, *extras]), protocol_name(result)]


def protocol_name(result: Any) -> str:
    return result.protocol + (f", {result.side} hands" if result.side else "")


def result_documents(results: Sequence[Any], data: FeatureSet, cohort: str | None = None) -> list[dict[str, Any]]:
    return [
        {**result.summary(), "doubts": list(map(in_options, result.doubts)), "options": holds_for(result, data, cohort)}
        for result in results
    ]


def left_out_notes(results: Sequence[Any]) -> list[str]:
    notes = []
    for result in results:
        for names, what in (
            (result.without_probes, "have too few images or visits to give a probe, and are only enrolled"),
            (result.not_enrolled, "have no first visit or reference, and serve only as strangers"),
        ):
            notes += [f"{result.protocol}: {len(names):,} identities {what}: {some(map(str, names))}"] * bool(names)
    return list(dict.fromkeys(notes))


def interval_note(results: Sequence[Any]) -> list[str]:
    """Say why the intervals are so wide, if there are any."""
    hands = sorted({np.count_nonzero(result.resampled.trials) for result in results if result.resampled})
    count = " to ".join(f"{number:,}" for number in dict.fromkeys(hands[:1] + hands[-1:]))
    note = (
        f"The upper limit of an error's 95% interval is set by the number of hands ({count}), not by the number of "
        "pairs: it allows for one more hand that always fails."
    )
    if any(isinstance(result, Identification) for result in results):
        note += " For rank-1, that is the lower limit."
    return [note] * bool(hands)


def failure_note(results: Sequence[Any]) -> list[str]:
    note = "The EER, FAR and FRR count failed captures as rejections. The FMR and FNMR are of the acquired captures."
    return [note] * has_failures([result for result in results if isinstance(result, Verification)])


def result_notes(results: Sequence[Any]) -> list[str]:
    """Say how to read the figures, who was left out, and what looks wrong."""
    warnings = map(in_options, warnings_of(results))
    return [*interval_note(results), *failure_note(results), *left_out_notes(results), *warnings]


def fpir_note(result: Identification) -> str:
    if result.strangers:
        return f"The FPIR is that of {result.strangers:,} probes of hands that are not enrolled."
    return "The FPIR is that of each probe searched without its own identity."


def verification_text(results: Verifications, data: FeatureSet | None, cohort: str | None = None) -> list[str]:
    """Give a table of all results, and then one of each result's thresholds. Score files have no `data`."""
    failures = has_failures(results)
    rows = [
        [
            *setting_cells(result),
            f"{result.genuine_pairs:,}",
            f"{result.impostor_pairs:,}",
            with_interval(result.eer, result.eer_interval),
            *[percent(result.fta), percent(result.eer_acquired)] * failures,
            threshold_text(result, result.eer_threshold),
            f"{result.d_prime:.2f}",
        ]
        for result in results
    ]
    headers = ["Method", "Metric", "Pairs", "Genuine", "Impostor", "EER", *["FTA", "EER of acquired"] * failures]
    parts = ["\n".join([table(rows, [*headers, "Threshold", "d'"]), *interval_note(results), *failure_note(results)])]
    for result in results:
        title = ", ".join(setting_cells(result))
        title += "" if data is None else f"\nThresholds hold for: {holds_for(result, data, cohort)}"
        names = ["FMR", "FRR", "FAR", "FNMR"] if failures else ["FMR", "FNMR"]
        parts.append(f"{title}\n{_points_text(fmr_points(result), names, 'too few impostor pairs')}")
    return parts


def identification_text(results: Identifications, data: FeatureSet, cohort: str | None = None) -> list[str]:
    """Give a table of all results, and then one of each result's thresholds."""
    failures, rows, parts = any(result.fta for result in results), [], []
    for result in results:
        deviation = f" +/- {percent(result.rank1_std)}" if len(result.rank1_by_split) > 1 else ""
        rows.append(
            [
                *setting_cells(result),
                f"{np.count_nonzero(result.ranks):,}",
                with_interval(result.rank1, result.rank1_interval) + deviation,
                *[percent(result.fta), percent(result.rank1_acquired)] * failures,
                percent(result.cmc[:5][-1]),
                percent(result.fnir_at(HEADLINE_FPIR)) if result.resolves(HEADLINE_FPIR) else "too few searches",
            ]
        )
        lines = [", ".join(setting_cells(result))]
        if result.folds:
            lines.append(f"Rank-1 by fold: {', '.join(map(percent, result.rank1_by_split))}")
        enrolled = f"with {result.identities:,} identities enrolled"
        lines.append(f"Thresholds hold for: {holds_for(result, data, cohort)}, {enrolled}")
        lines += [fpir_note(result), _points_text(fpir_points(result), ["FPIR", "FNIR"], "too few searches")]
        parts.append("\n".join(lines))
    headers = ["Method", "Metric", "Protocol", "Searches", "Rank-1", *["FTA", "Rank-1 of acquired"] * failures]
    return ["\n".join([table(rows, [*headers, "Rank-5", "FNIR at 1% FPIR"]), *interval_note(results)]), *parts]


def _points_text(points: Sequence[OperatingPoint], names: list[str], unresolved: str) -> str:
    """`names` are those of the level and the misses and then, if captures failed, of the FAR and the FNMR."""
    rows = []
    for level, misses, interval, threshold, fnmr, far in points:
        rates = [with_interval(misses, interval), percent(far), percent(fnmr)] if threshold else [unresolved, "", ""]
        rows.append([f"{100 * level:g}%", *rates[: len(names) - 1], threshold or ""])
    return table(rows, [*names, "Threshold"])


def inspection_text(findings: dict[str, Any]) -> str:
    sections = {
        "Unreadable files": list(map(in_options, findings["unreadable"])),
        "Duplicates": [" = ".join(names) for names in findings["duplicates"]],
        "Flawed captures": [f"{one['image']}: {one['reason']}" for one in findings["failed"]],
        "Odd sizes": [f"{name}: {size}, not {findings['usual_size']}" for name, size in findings["odd_sizes"].items()],
        "Identities with one image": findings["single_image_identities"],
        "Likely wrong labels": [
            f"{' and '.join(label['identities'])}: {label['reason']}: {some(label['images'], 3)}"
            for label in findings["doubtful_labels"]
        ],
    }
    lines = [line for title, items in sections.items() for line in listed(title, items)]
    if alignment := findings["alignment"]:
        lines += listed("Badly cut, but rightly labelled", alignment["badly_cut"])
        counts = "Alignment: of {pairs} mated pairs, {aligned} could be aligned and {out_of_reach} lie out of reach"
        lines.append(counts.format(**alignment))
        for name, form in {"shift": "{:.0f} px", "rotation": "{:.0f}°", "scale": "{:.2f}×"}.items():
            if alignment["aligned"]:
                median, most = map(form.format, alignment[name].values())
                lines.append(f"  {name}: median {median}, 95% within {most}")
    return "\n".join(lines + [f"Warning: {in_options(warning)}" for warning in findings["doubts"]])
