"""`compare`, `search` and `inspect`."""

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
    """The distance between two images and, given a threshold, the decision."""
    from fastlbp.cli.session import Session
    from fastlbp.report.text import distance_text
    from fastlbp.workflows.contenders import Distances
    from fastlbp.workflows.deciding import decisions
    from fastlbp.workflows.reading import Reader

    distances = Distances(*(shared.pop(name) for name in ("metric", "p", "normalize", "cohort")))
    session = Session(**shared)
    found = decisions([first, second], method, threshold, Reader(**session.keywords), distances)
    reasons = zip(map(click.format_filename, (first, second)), found[0].reasons, strict=True)
    failed = [{"image": name, "reason": reason} for name, reason in reasons if reason]
    lines = [f"{one['image']} cannot be used, and matches nothing: {one['reason']}" for one in failed]
    for one in found:
        decision = "" if one.match is None else ": match" if one.match else ": no match"
        lines.append(f"{one.method} {one.metric} distance {distance_text(one.distance)}{decision}")
    results = [one._asdict() for one in found]
    document = {**results[0], "blank": [one["image"] for one in failed], "failed": failed, "results": results}
    session.show(document, "\n".join(lines))


@click.command()
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--gallery", required=True, type=FILE, metavar="DATA", help="The enrolled hands, or a gallery file.")
@click.option("-k", "--top", "k", type=int, default=5, show_default=True, help="Identities to list.")
@click.option("--fpir", type=float, help="The share of strangers that may be taken for someone, such as 0.01.")
@click.option(
    "--threshold",
    type=float,
    help="In place of --fpir, the largest distance that is a match; `identify` gives it for a gallery of this size.",
)
@options.group(options.distance_options, options.data_options)
def search(images: tuple[Path, ...], gallery: Path, method: Any, **shared: Any) -> None:
    """The nearest identities to each image; with --fpir or a gallery file, the identity or "unknown"."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.files import recognise_in
    from fastlbp.store.gallery_file import is_gallery
    from fastlbp.workflows.deciding import recognise

    session = Session(**shared)
    found = (recognise_in if is_gallery(gallery) else recognise)(images, gallery, method, **session.keywords)
    show_recognitions(session, found, shared["fpir"])


def show_recognitions(session: Any, found: list[Any], fpir: float | None) -> None:
    results = [
        one._asdict()
        | {"identity": "unknown" if one.identity is None else one.identity, "known": one.identity is not None}
        | {"blank": one.reason is not None}
        | {"candidates": [{k: v for k, v in other._asdict().items() if v is not None} for other in one.candidates]}
        for one in found
    ]
    document = {"dataset": session.dataset, "threshold": found[0].threshold, "fpir": fpir, "results": results}
    session.show(document, "\n\n".join(map(_recognition_text, found)))


def _recognition_text(found: Any) -> str:
    from fastlbp.report.text import distance_text, table

    if found.identity is None:
        answer = f"unknown, as it cannot be used: {found.reason}" if found.reason else "unknown"
    else:
        answer = "nearest is " * (found.threshold is None) + found.identity
    rows = [
        [rank, one.identity, distance_text(one.distance), one.image] for rank, one in enumerate(found.candidates, 1)
    ]
    limit = "" if found.threshold is None else f", threshold {distance_text(found.threshold)}"
    listing = f"\n{table(rows, ['Rank', 'Identity', 'Distance', 'Image'])}" if rows else ""
    return f"{found.image} ({found.method}, {found.metric}{limit}): {answer}{listing}"


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@options.group(options.method_option("elastic"), options.image_options, options.dataset_options)
@options.group(options.run_options, options.scale_options)
def inspect(source: Path, method: Any, **shared: Any) -> None:
    """Find unusable captures, duplicates, odd sizes, lone images and likely wrong labels."""
    from fastlbp.cli.session import Session
    from fastlbp.workflows.inspecting import inspect

    session = Session(**shared)
    findings = inspect(source, method and method[0], **session.keywords)
    session.show(findings.summary(), findings)


COMMANDS = (compare, search, inspect)
