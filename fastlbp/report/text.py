"""Results for a terminal, and as JSON."""

import json
import math
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlbp.datasets.listing import natural_key, some
from fastlbp.evaluation.rates import FMR_LEVELS
from fastlbp.store.feature_set import FeatureSet

if TYPE_CHECKING:
    from fastlbp.evaluation.experiment import Setting
    from fastlbp.evaluation.identification import Identification
    from fastlbp.evaluation.verification import Verification

_LISTED = 30

# Results, each with the side of the hands that it is of, or None for all.
Verifications = Sequence[tuple[str | None, "Verification"]]
Identifications = Sequence[tuple[str | None, "Identification"]]


def percent(rate: float) -> str:
    """Three decimals, or more where a rate would round to nothing."""
    return f"{100 * rate:.3f}%" if rate == 0 or rate >= 1e-4 else f"{100 * rate:#.2g}%"


def with_interval(rate: float, interval: Sequence[float] | None) -> str:
    return percent(rate) + (f" [{percent(interval[0])}, {percent(interval[1])}]" if interval else "")


def distance_text(value: float) -> str:
    """Seven digits, rounded down: a threshold copied from the screen is never more lenient than it says."""
    if not math.isfinite(value):
        return "none"
    return f"{Context(prec=7, rounding=ROUND_FLOOR).create_decimal(repr(float(value))).normalize():f}"


def table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers, disable_numparse=True)


def as_json(document: Any) -> str:
    """Strict JSON: an infinite or undefined number becomes null."""
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None), indent=2)


def dataset_summary(data: FeatureSet) -> dict[str, Any]:
    sizes = np.unique(data.labels, return_counts=True)[1]
    return {
        "images": len(data),
        "identities": len(sizes),
        "layout": data.layout,
        "images_per_identity": [int(sizes.min()), int(sizes.max())] if len(sizes) else [0, 0],
        "sessions": [] if data.sessions is None else sorted(np.unique(data.sessions).tolist(), key=natural_key),
        "roi": data.roi and (data.roi.mode or "none"),
        "size": data.roi and data.roi.size,
        "preset": data.roi and data.preset,
        "digest": data.digest(),
        "computed": data.computed,
        "duplicates": [[data.names[row] for row in rows] for rows in data.duplicates()],
        "skipped": data.skipped,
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
    return lines


def method_name(result: "Setting") -> str:
    return result.method.name if result.method else "features"


def holds_for(result: "Setting", data: FeatureSet) -> str:
    """The command-line options under which a result's thresholds hold."""
    options = []
    if (method := result.method) and data.roi:
        options += [f"--method {method.name}", f"--preset {data.preset}", f"--roi {data.roi.mode or 'none'}"]
        options += [f"--window {data.roi.window}"] * (data.roi.mode == "centroid") + [f"--size {data.roi.size}"]
        usual = method.for_preset(data.preset).parameters()
        options += [
            f"--set {key}={value}" for key, value in method.parameters().items() if value not in (usual[key], None)
        ]
    options += [f"--metric {result.metric.replace(' p=', ' --p ')}"] * (result.metric != "hamming")
    options += [f"--pca {result.pca}"] * (result.pca is not None)
    return " ".join(options + ["--normalize cohort"] * bool(result.normalize))


def setting_cells(result: "Setting", side: str | None) -> list[str]:
    extras = [f"PCA {result.pca}"] * (result.pca is not None) + ["normalised"] * bool(result.normalize)
    return [
        method_name(result),
        ", ".join([result.metric, *extras]),
        result.protocol + (f", {side} hands" if side else ""),
    ]


def verification_documents(runs: Verifications, data: FeatureSet) -> list[dict[str, Any]]:
    return [{**result.summary(), "side": side, "options": holds_for(result, data)} for side, result in runs]


def identification_documents(runs: Identifications) -> list[dict[str, Any]]:
    return [{**result.summary(), "side": side} for side, result in runs]


def verification_text(runs: Verifications, data: FeatureSet) -> str:
    rows = [
        [
            *setting_cells(result, side),
            f"{result.genuine_pairs:,}",
            f"{result.impostor_pairs:,}",
            with_interval(result.eer, result.eer_interval),
            distance_text(result.eer_threshold),
            f"{result.d_prime:.2f}",
        ]
        for side, result in runs
    ]
    parts = [table(rows, ["Method", "Metric", "Pairs", "Genuine", "Impostor", "EER", "Threshold", "d'"])]
    for side, result in runs:
        intervals = result.fnmr_intervals or {}
        rows = [
            [
                f"{100 * fmr:g}%",
                with_interval(result.fnmr_at(fmr), intervals.get(fmr)),
                distance_text(result.threshold_at(fmr)),
            ]
            if fmr == 0 or result.resolves(fmr)
            else [f"{100 * fmr:g}%", "too few impostor pairs", ""]
            for fmr in (*FMR_LEVELS, 0)
        ]
        title = f"{', '.join(setting_cells(result, side))}\nThresholds hold for: {holds_for(result, data)}"
        parts.append(f"{title}\n{table(rows, ['FMR', 'FNMR', 'Threshold'])}")
    return "\n\n".join(parts)


def identification_text(runs: Identifications) -> str:
    rows = []
    notes: dict[str, None] = {}
    for side, result in runs:
        several, summary = len(result.rank1_by_split) > 1, result.summary()
        open_set = summary["fnir_at_fpir"][1]
        rows.append(
            [
                *setting_cells(result, side),
                f"{summary['searches']:,}",
                with_interval(result.rank1, result.rank1_interval)
                + (f" +/- {percent(result.rank1_std)}" if several else ""),
                percent(result.cmc[:5][-1]),
                percent(open_set["fnir"]) if open_set["enough_searches"] else "too few searches",
            ]
        )
        if result.folds:
            notes[f"Rank-1 by fold ({', '.join(rows[-1][:3])}): {', '.join(map(percent, result.rank1_by_split))}"] = (
                None
            )
        for names, what in (
            (result.without_probes, "have too few images to give a probe, and are only enrolled"),
            (result.not_enrolled, "are not in the first capture session, and are left out"),
        ):
            if names:
                notes[f"{result.protocol}: {len(names):,} identities {what}: {some(map(str, names))}"] = None
    headers = ["Method", "Metric", "Protocol", "Searches", "Rank-1", "Rank-5", "FNIR at 1% FPIR"]
    return "\n".join([table(rows, headers), *[""] * bool(notes), *notes])


def search_text(results: list[dict[str, Any]], threshold: float | None) -> str:
    parts = []
    for result in results:
        answer = (
            result["identity"] if threshold is not None or not result["known"] else f"nearest is {result['identity']}"
        )
        note = " (the image is blank or featureless)" if result["blank"] else ""
        rows = [
            [rank, found["identity"], distance_text(found["distance"]), found["image"]]
            for rank, found in enumerate(result["candidates"], 1)
        ]
        listing = f"\n{table(rows, ['Rank', 'Identity', 'Distance', 'Image'])}" if rows else ""
        parts.append(f"{result['image']} ({result['method']}, {result['metric']}): {answer}{note}{listing}")
    return "\n\n".join(parts)


def inspection_text(findings: dict[str, Any]) -> str:
    sections = {
        "Unreadable files": findings["unreadable"],
        "Duplicates": [" = ".join(names) for names in findings["duplicates"]],
        "Blank or featureless images": findings["blank"],
        "Odd sizes": [f"{name}: {size}, not {findings['usual_size']}" for name, size in findings["odd_sizes"].items()],
        "Identities with one image": findings["single_image_identities"],
        "Likely wrong labels": [
            f"{' and '.join(doubt['identities'])}: {doubt['reason']}: {some(doubt['images'], 3)}"
            for doubt in findings["doubtful_labels"]
        ],
    }
    lines = []
    for title, items in sections.items():
        lines += [f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items[:_LISTED])]
        lines += [f"  and {len(items) - _LISTED:,} more, which --json lists"] * (len(items) > _LISTED)
    return "\n".join(lines)
