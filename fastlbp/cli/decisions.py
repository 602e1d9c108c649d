"""The commands that decide on single captures: `compare`, `search`, and those of `gallery`."""

from pathlib import Path
from typing import Any

import click

import fastlbp
from fastlbp.cli import options
from fastlbp.cli.options import FILE

_REJECTED = 3  # 1 is an error, and 2 a wrong command line

_file = click.argument("path", metavar="FILE", type=FILE)
_exhaustive = click.option("--exhaustive", is_flag=True, help="Score every template, however large the gallery is.")
_captures = options.group(
    click.option("--method", type=options.CommaList(str), help="Only for a method of your own, as module:Name."),
    options.landmarks_option,
    options.json_option,
)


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
    results = [_fields_of(match, "method", "metric", "distance", "threshold", "match", "reasons") for match in matches]
    session.show({**results[0], "failed": list(failed.values()), "results": results}, "\n".join(dict.fromkeys(lines)))


def _fields_of(match: Any, *names: str) -> dict[str, Any]:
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
    _show_search(**given)


def _show_search(images: tuple[Path, ...], gallery: Path, method: Any, **shared: Any) -> None:
    """Do the work of `search`, and of `gallery identify`."""
    from fastlbp.cli.session import Session

    session, fpir = Session(**shared), shared["fpir"]
    matches = fastlbp.recognise(images, gallery, method, **session.keywords)
    results = list(map(_search_document, matches))
    document = {"dataset": session.dataset, "threshold": matches[0].threshold, "fpir": fpir, "results": results}
    session.show(document, "\n\n".join(map(_search_text, matches)))


def _search_document(match: Any) -> dict[str, Any]:
    candidates = [{key: value for key, value in one._asdict().items() if value is not None} for one in match.candidates]
    return _fields_of(match, "image", "method", "metric", "threshold", "reason") | {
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


@click.group()
def gallery() -> None:
    """Keep enrolled hands in one file, and decide against it."""


@gallery.command()
@_file
@click.argument("words", metavar="NAME IMAGE... | DATA", nargs=-1, required=True)
@click.option("--no-check", is_flag=True, help="Do not look for mixed hands, or for one hand under two names.")
@click.option("--replace", is_flag=True, help="Remove the earlier images of NAME, if the new ones are accepted.")
@_exhaustive
@click.option("--metric", type=options.CommaList(), help="For a method that gives histograms.  [default: chi2]")
@options.power_option
@options.group(options.method_option("elastic, or a feature file's"), options.image_options, options.dataset_options)
@options.run_options
def enrol(path: Path, words: tuple[str, ...], no_check: bool, replace: bool, exhaustive: bool, **shared: Any) -> None:
    """Enrol images of one hand under a name, or a whole database or feature file.

    FILE is made if it does not exist, and keeps the method and ROI that it is made with.
    """
    from fastlbp.cli.session import Session
    from fastlbp.gallery.gallery import enrol_in_file
    from fastlbp.keywords import refuse_given
    from fastlbp.store.reader import Reader

    refuse_given("does not apply: an enrolment caches nothing, so that it can be removed", cache=shared["cache"])
    identity, sources = (None, Path(words[0])) if len(words) == 1 else (words[0], list(map(Path, words[1:])))
    if replace and identity is None:
        raise click.UsageError("--replace needs a name and images, not a whole database")
    method, metric, p = (shared.pop(name) for name in ("method", "metric", "p"))
    shared["no_cache"] = True
    session = Session(**shared)
    how = {"check": not no_check, "exhaustive": exhaustive, "replacing": replace}
    enrolled, refused = enrol_in_file(path, identity, sources, method, metric, p, Reader(**session.keywords), **how)
    lines = [f"Refused {one.image} of {one.identity}: {one.reason}" for one in refused]
    whom = identity or _counted(len(enrolled), "identity", "identities")
    lines.append(f"Enrolled {_counted(sum(enrolled.values()), 'new image', 'new images')} of {whom}")
    session.show({"enrolled": enrolled, "refused": [one._asdict() for one in refused]}, "\n".join(lines))
    if refused and not enrolled:
        raise click.ClickException("nothing was enrolled")


@gallery.command()
@_file
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--cache", type=FILE, help="The cache folder to clear of them.  [default: the user's]")
@options.json_option
def remove(path: Path, names: tuple[str, ...], **shared: Any) -> None:
    """Erase people from the gallery and from the feature cache."""
    from fastlbp.cli.session import Session

    session = Session(**shared)
    with fastlbp.Gallery.open(path, cache=session.keywords["cache"]) as opened:
        opened.remove(*names)
    session.show({"removed": names}, f"Removed {', '.join(names)}")


@gallery.command()
@_file
@click.argument("name")
@click.argument("new")
def rename(path: Path, name: str, new: str) -> None:
    """Give the identity NAME the name NEW."""
    with fastlbp.Gallery.open(path) as opened:
        opened.rename(name, new)
    click.echo(f"Renamed {name} to {new}")


@gallery.command()
@_file
@click.argument("copy", type=FILE)
def backup(path: Path, copy: Path) -> None:
    """Make a consistent and private COPY, while others go on using FILE."""
    with fastlbp.Gallery.open(path) as opened:
        opened.backup(copy)
    click.echo(f"Wrote {click.format_filename(copy)}")


@gallery.command("list")
@_file
@options.json_option
def list_identities(path: Path, **shared: Any) -> None:
    """Check the file for damage, list who is enrolled, and say if members are locked out."""
    from fastlbp.cli.session import Session
    from fastlbp.report.tables import table

    session = Session(**shared)
    with fastlbp.Gallery.open(path) as opened:
        opened.check()
        summary = opened.summary()
    counts = summary["identities"]
    title = (
        f"{_counted(len(counts), 'identity', 'identities')}; {summary['method']}, {summary['metric']}, "
        f"ROI {summary['roi']['mode'] or 'none'}, preset {summary['preset']}"
    )
    lines = [title, table(list(counts.items()), ["Identity", "Images"])] if counts else [title]
    if summary["warning"]:
        lines.append(f"Warning: {summary['warning']}")
    if summary["suspects"]:
        lines.append(f"Nearest to others: {', '.join(summary['suspects'])}")
    session.show(summary, "\n".join(lines))


@gallery.command()
@_file
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--fpir", type=float, help="The share of strangers that may be taken for someone.  [default: 0.001]")
@click.option("-k", "--top", "k", type=int, default=0, help="How many of the nearest identities to list.")
@_exhaustive
@_captures
def identify(path: Path, **given: Any) -> None:
    """Say whose hand each image is, or "unknown"."""
    from fastlbp.gallery.file import GalleryFile

    GalleryFile(path)  # refuses a folder or a feature file, which `search` would take
    _show_search(gallery=path, **given)


@gallery.command()
@_file
@click.argument("name")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--fmr", type=float, help="The share of strangers' claims that may be accepted.  [default: 0.0001]")
@_captures
def verify(
    path: Path,
    name: str,
    images: tuple[Path, ...],
    method: Any,
    fmr: float | None,
    landmarks: Path | None,
    **shared: Any,
) -> None:
    """Decide whether an image, or a burst of them, shows the hand of NAME. The exit status is 3 if it does not."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.gallery import DEFAULT_FMR
    from fastlbp.gallery.settings import only_one
    from fastlbp.report.tables import distance_text

    session = Session(**shared)
    with fastlbp.Gallery.open(path, only_one(method, "method")) as opened:
        match = opened.verify(name, images, DEFAULT_FMR if fmr is None else fmr, landmarks=landmarks)
    text = f"{name}: match" if match else f"{name}: no match, as {match.reason}"
    if match.threshold is not None:
        text += f" (distance {distance_text(match.distance)}, threshold {distance_text(match.threshold)})"
    document = _fields_of(match, "identity", "distance", "threshold", "reason", "usable")
    session.show({"claim": name, "match": bool(match)} | document, text)
    if not match:
        click.get_current_context().exit(_REJECTED)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


COMMANDS = (compare, search, gallery)
