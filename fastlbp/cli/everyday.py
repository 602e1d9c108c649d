"""The commands `compare` and `search`."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE


@click.command()
@click.argument("first", metavar="A", type=FILE)
@click.argument("second", metavar="B", type=FILE)
@click.option("--threshold", type=float, help="The largest distance that is a match; `verify` gives it.")
@options.group(options.distance_options, options.method_option("lobp"), options.image_options, options.run_options)
def compare(first: Path, second: Path, threshold: float | None, method: Any, **shared: Any) -> None:
    """Measure the distance between two images and, given a threshold, decide."""
    from fastlbp.cli.session import Session
    from fastlbp.experiments.systems import Distances
    from fastlbp.gallery.decisions import compare_by_each
    from fastlbp.report.tables import distance_text
    from fastlbp.store.reader import Reader

    distances = Distances(*(shared.pop(name) for name in ("metric", "p", "normalize", "cohort")))
    session = Session(**shared)
    matches = compare_by_each([first, second], method, threshold, distances, Reader(**session.keywords))
    names, lines, failed = [click.format_filename(first), click.format_filename(second)], [], {}
    for match in matches:
        for name, reason in zip(names, match.reasons, strict=True):
            if reason:
                failed[name, reason] = {"image": name, "reason": reason}
                lines.append(f"{name} cannot be used by {match.method}, and matches nothing: {reason}")
        decision = {None: "", True: ": match", False: ": no match"}[match.match]
        lines.append(f"{match.method} {match.metric} distance {distance_text(match.distance)}{decision}")
    results = [fields_of(match, "method", "metric", "distance", "threshold", "match", "reasons") for match in matches]
    session.show({**results[0], "failed": list(failed.values()), "results": results}, "\n".join(dict.fromkeys(lines)))


def fields_of(match: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(match, name) for name in names}


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--gallery", required=True, type=FILE, metavar="DATA", help="The enrolled hands, or a gallery file.")
@click.option("-k", "--top", "k", type=int, default=5, show_default=True, help="How many identities to list.")
@click.option("--fpir", type=float, help="The share of strangers that may be taken for someone, such as 0.01.")
@click.option(
    "--threshold",
    type=float,
    help="In place of --fpir, the largest distance that is a match; `identify` gives it for a gallery of this size.",
)
@options.group(options.distance_options, options.data_options)
def search(**given: Any) -> None:
    """List the nearest identities to each image. With --fpir or a gallery file, give the identity or "unknown"."""
    show_search(**given)


def show_search(images: tuple[Path, ...], gallery: Path, method: Any, **shared: Any) -> None:
    """Do the work of `search`, and of `gallery identify`."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.decisions import recognise

    session, fpir = Session(**shared), shared["fpir"]
    matches = recognise(images, gallery, method, **session.keywords)
    results = list(map(_search_document, matches))
    document = {"dataset": session.dataset, "threshold": matches[0].threshold, "fpir": fpir, "results": results}
    session.show(document, "\n\n".join(map(_search_text, matches)))


def _search_document(match: Any) -> dict[str, Any]:
    candidates = [{key: value for key, value in one._asdict().items() if value is not None} for one in match.candidates]
    return fields_of(match, "image", "method", "metric", "threshold", "reason") | {
        "identity": "unknown" if match.identity is None else match.identity,
        "known": match.identity is not None,
        "candidates": candidates,
    }


def _search_text(match: Any) -> str:
    from fastlbp.report.tables import distance_text, table

    if match.identity is None:
        answer = "unknown" if match.usable else f"unknown, as it cannot be used: {match.reason}"
    else:
        answer = match.identity if match.decided else f"nearest is {match.identity}"
    rows = [
        [rank, one.identity, distance_text(one.distance), one.image] for rank, one in enumerate(match.candidates, 1)
    ]
    limit = "" if match.threshold is None else f", threshold {distance_text(match.threshold)}"
    listing = f"\n{table(rows, ['Rank', 'Identity', 'Distance', 'Image'])}" if rows else ""
    return f"{match.image} ({match.method}, {match.metric}{limit}): {answer}{listing}"


COMMANDS = (compare, search)
