"""`compare`, `search` and `inspect`."""

import math
from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE
from fastlbp.errors import InputError

_threshold_option = click.option(
    "--threshold", type=float, help="The largest distance that is a match; `verify` gives it."
)


def _only_distance(request: Any, data: Any, threshold: float | None, probes: dict[Any, Any]) -> list[Any]:
    """The request's distances. A threshold belongs to one, and must lie in its range."""
    from fastlbp.matching.comparison import largest_distance

    distances = request.distances(data)
    if threshold is not None:
        if len(distances) > 1:
            raise InputError("a threshold holds for one method and metric: choose one")
        method, metric = distances[0][1]["method"], distances[0][1]["metric"]
        if request.normalize == "cohort":
            low, high = -math.inf, math.inf
        else:
            low, high = 0, largest_distance(method, metric, probes[method])
        if not (math.isfinite(threshold) and low <= threshold <= high):
            raise InputError(
                f"--threshold {threshold:g} is outside the range of {method.name}, {low:g} to {high:g}; "
                "take it from `verify` with the same options"
            )
        if low == 0 < threshold < 1 < high and probes[method].dtype.kind == "u":
            raise InputError(
                f"--threshold {threshold:g} would match only copies under {method.name}, whose distances run up to "
                f"{high:g}; a threshold from 0 to 1 belongs to a coding method, such as --method elastic"
            )
    return distances


def _name(path: Path) -> str:
    return click.format_filename(path)


@click.command()
@click.argument("first", metavar="A", type=FILE)
@click.argument("second", metavar="B", type=FILE)
@_threshold_option
@options.group(options.distance_options, options.method_option("lobp"), options.image_options, options.run_options)
def compare(first: Path, second: Path, threshold: float | None, **shared: Any) -> None:
    """The distance between two images and, given a threshold, the decision."""
    from fastlbp.cli.request import Request
    from fastlbp.matching.search import search
    from fastlbp.report.text import distance_text

    request = Request(**shared)
    if request.normalize == "cohort" and request.cohort is None:
        raise InputError("two images have no gallery to normalise by: give --cohort")
    data, blank = request.images([first, second])
    results, lines = [], [f"{_name(path)} is blank or featureless, and matches nothing" for path in blank]
    for features, distance in _only_distance(request, data, threshold, data.features):
        value = float(search(features[:1], features[1:], 1, **distance).distances[0, 0])
        match = False if blank else None if threshold is None else value <= threshold
        name, metric = distance["method"].name, request.metric_name(distance)
        results.append({"method": name, "metric": metric, "distance": value, "threshold": threshold, "match": match})
        decision = "" if match is None else ": match" if match else ": no match"
        lines.append(f"{name} {metric} distance {distance_text(value)}{decision}")
    request.show({**results[0], "blank": [_name(path) for path in blank], "results": results}, "\n".join(lines))


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--gallery", required=True, type=FILE, metavar="DATA", help="The enrolled hands.")
@click.option("-k", "--top", "k", type=int, default=5, show_default=True, help="Identities to list.")
@_threshold_option
@options.group(options.distance_options, options.data_options)
def search(images: tuple[Path, ...], gallery: Path, k: int, threshold: float | None, **shared: Any) -> None:
    """The nearest identities to each image; "unknown" beyond a threshold."""
    from fastlbp.cli.request import Request
    from fastlbp.matching.search import search
    from fastlbp.report.text import search_text

    request = Request(**shared)
    enrolled, _ = request.load(gallery)
    if enrolled.roi is None:
        raise InputError(f"{gallery} holds other people's features, so images cannot be searched in it")
    summary = request.describe(enrolled)
    try:
        probes, blank = request.images(list(images), like=enrolled)
    except InputError as error:
        mode = enrolled.roi.mode or "none"
        raise InputError(f"{error}\nProbes must be images like the gallery's, which has --roi {mode}") from None
    results = []
    for features, distance in _only_distance(request, enrolled, threshold, probes.features):
        method = distance["method"]
        found = search(
            probes.features[method], features, k, labels=enrolled.labels, distinct=True, **distance, **request.run
        )
        unmatchable = request.unmatchable(distance)
        for path, values, rows in zip(images, found.distances.tolist(), found.indices.tolist(), strict=True):
            candidates = [
                {"identity": str(enrolled.labels[row]), "distance": value, "image": enrolled.names[row]}
                | ({} if threshold is None else {"match": value <= threshold})
                for value, row in zip(values, rows, strict=True)
                if value < unmatchable
            ]
            known = bool(candidates) and candidates[0].get("match", True)
            about = {"image": _name(path), "method": method.name, "metric": request.metric_name(distance)}
            answer = {"identity": candidates[0]["identity"] if known else "unknown", "known": known}
            results.append({**about, **answer, "blank": path in blank, "candidates": candidates})
    request.show({"dataset": summary, "threshold": threshold, "results": results}, search_text(results, threshold))


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@options.group(options.method_option("elastic"), options.image_options, options.dataset_options)
@options.group(options.run_options, options.scale_options)
def inspect(source: Path, **shared: Any) -> None:
    """Find duplicates, blank images, odd sizes, lone images and likely wrong labels."""
    from fastlbp.cli.request import Request
    from fastlbp.evaluation.inspection import inspect
    from fastlbp.report.text import inspection_text
    from fastlbp.resources import Run

    request = Request(**{**shared, "skip_bad": True})
    data, dataset = request.load(source, "elastic")
    if data.roi is None:
        raise InputError("inspect needs images or a feature file")
    summary = request.describe(data)
    findings = inspect(data, dataset, Run(**request.run))
    request.show({"dataset": summary, **findings}, inspection_text(findings))


COMMANDS = (compare, search, inspect)
