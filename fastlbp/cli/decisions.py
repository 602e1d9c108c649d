"""The commands that decide on single captures: `compare`, `search`, and those of `gallery`."""

from pathlib import Path
from typing import Any

import click
from click import argument, format_filename, option

import fastlbp
from fastlbp.cli import options
from fastlbp.cli.options import FILE, CommaList, echo, group, keywords
from fastlbp.errors import EnrolmentError
from fastlbp.keywords import refuse_given

_REJECTED = 3  # the exit status; 1 is an error, and 2 is a wrong command line

_file = argument("path", metavar="FILE", type=FILE)
_images = argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
_exhaustive = option("--exhaustive", is_flag=True, help="Score every template in full, even in a large gallery.")
_probe_options = group(
    option("--method", type=CommaList(str), help="Needed only if the gallery uses your own method: module:Name."),
    options.landmarks_option,
    options.json_option,
)


def _fields_of(match: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(match, name) for name in names}


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


@click.command()
@argument("first", metavar="A", type=FILE)
@argument("second", metavar="B", type=FILE)
@option("--threshold", type=float, help="The largest distance that is a match. `verify --assess` gives thresholds.")
@group(options.distance_options, options.method_option("lobp"), options.image_options, options.run_options)
def compare(first: Path, second: Path, threshold: float | None, method: Any, **given: Any) -> None:
    """Give the distance between two images and, with --threshold, a decision."""
    from fastlbp.experiments.systems import Distances
    from fastlbp.gallery.decisions import compare_by_each
    from fastlbp.report.tables import distance_text
    from fastlbp.store.reader import Reader

    distances = Distances(*(given.pop(name) for name in ("metric", "p", "normalize", "cohort")))
    matches = compare_by_each([first, second], method, threshold, distances, Reader(**keywords(given)))
    lines, failed = [], {}
    for match in matches:
        for name, reason in zip(map(format_filename, (first, second)), match.reasons, strict=True):
            if reason:
                failed[name, reason] = {"image": name, "reason": reason}
                lines.append(f"{name} cannot be used by {match.method}, and matches nothing: {reason}")
        decision = {None: "", True: ": match", False: ": no match"}[match.match]
        lines.append(f"{match.method} {match.metric} distance {distance_text(match.distance)}{decision}")
    results = [_fields_of(match, "method", "metric", "distance", "threshold", "match", "reasons") for match in matches]
    echo({**results[0], "failed": list(failed.values()), "results": results}, "\n".join(dict.fromkeys(lines)))


@click.command()
@_images
@option("--gallery", required=True, type=FILE, metavar="DATA", help="The enrolled hands, or a gallery file.")
@option("-k", "--top", "k", type=int, default=5, show_default=True, help="How many identities to list.")
@option("--fpir", type=float, help="The share of strangers that may be wrongly identified, such as 0.01.")
@option("--threshold", type=float, help="In place of --fpir, the largest distance that is a match, from `identify`.")
@group(options.distance_options, options.data_options)
def search(**given: Any) -> None:
    """List the enrolled identities that are nearest to each image.

    With --fpir, --threshold or a gallery file, it also decides, and gives the identity or "unknown". A threshold holds
    only for a gallery of the size with which it was measured.
    """
    _search(**given)


def _search(images: tuple[Path, ...], gallery: Path, method: Any, **given: Any) -> None:
    matches = fastlbp.recognise(images, gallery, method, **keywords(given))
    dataset, results = click.get_current_context().meta.get("dataset", {}), list(map(_search_document, matches))
    document = {"dataset": dataset, "threshold": matches[0].threshold, "fpir": given["fpir"], "results": results}
    echo(document, "\n\n".join(map(_search_text, matches)))


def _search_document(match: Any) -> dict[str, Any]:
    candidates = [{key: value for key, value in one._asdict().items() if value is not None} for one in match.candidates]
    return _fields_of(match, "image", "method", "metric", "threshold", "reason") | {
        "identity": "unknown" if match.identity is None else match.identity,
        "known": match.identity is not None,
        "candidates": candidates,
    }


def _search_text(match: Any) -> str:
    from fastlbp.report.tables import aligned, distance_text

    if match.identity is None:
        answer = "unknown" if match.usable else f"unknown, because the image cannot be used: {match.reason}"
    else:
        answer = match.identity if match.decided else f"nearest is {match.identity}"
    rows = [[k, one.identity, distance_text(one.distance), one.image] for k, one in enumerate(match.candidates, 1)]
    limit = "" if match.threshold is None else f", threshold {distance_text(match.threshold)}"
    listing = f"\n{aligned(rows, ['Rank', 'Identity', 'Distance', 'Image'])}" if rows else ""
    return f"{match.image} ({match.method}, {match.metric}{limit}): {answer}{listing}"


@click.group()
def gallery() -> None:
    """Keep enrolled hands in one file, and check new images against them."""


@gallery.command()
@_file
@argument("words", metavar="NAME IMAGE... | DATA", nargs=-1, required=True)
@option("--no-check", is_flag=True, help="Do not look for two hands under one name, or for one hand under two names.")
@option("--replace", is_flag=True, help="Remove the earlier images of NAME, if the new ones are accepted.")
@_exhaustive
@option("--metric", type=CommaList(), help="The distance, for a method that gives histograms.  [default: chi2]")
@group(options.power_option, options.method_option("elastic, or the one in a feature file"))
@group(options.image_options, options.dataset_options, options.run_options)
def enrol(path: Path, words: tuple[str, ...], no_check: bool, replace: bool, exhaustive: bool, **given: Any) -> None:
    """Enrol images of one hand under a name, or a whole database or feature file.

    If FILE does not exist, it is created. It then keeps its method and its way of cutting the ROI.
    """
    from fastlbp.datasets.tables import is_image_name
    from fastlbp.gallery.enrolment import Refusal
    from fastlbp.gallery.gallery import enrol_in_file
    from fastlbp.store.reader import Reader

    refuse_given("does not apply: an enrolment caches nothing, so that it can be removed", cache=given["cache"])
    identity, sources = (None, Path(words[0])) if len(words) == 1 else (words[0], list(map(Path, words[1:])))
    if replace and identity is None:
        raise click.UsageError("--replace needs a name and images, not a whole database")
    if identity is not None and is_image_name(identity) and Path(identity).is_file():
        raise click.UsageError(f"{format_filename(identity)} is an image: give a NAME before the images")
    method, metric, p = (given.pop(name) for name in ("method", "metric", "p"))
    reader = Reader(**keywords(given | {"no_cache": True}))
    how = {"check": not no_check, "exhaustive": exhaustive, "replacing": replace}
    try:
        enrolled, refused = enrol_in_file(path, identity, sources, method, metric, p, reader, **how)
    except EnrolmentError as error:
        if given["as_json"]:
            whole = Refusal(identity or "", ", ".join(words[1:] or words), str(error), error.code, error.identity)
            echo({"enrolled": {}, "refused": [whole._asdict()]}, "")
        raise
    lines = [f"Refused {one.image} of {one.identity}: {one.reason}" for one in refused]
    whom = identity or _counted(len(enrolled), "identity", "identities")
    lines.append(f"Enrolled {_counted(sum(enrolled.values()), 'new image', 'new images')} of {whom}")
    echo({"enrolled": enrolled, "refused": [one._asdict() for one in refused]}, "\n".join(lines))
    if refused and not enrolled:
        raise click.ClickException("nothing was enrolled")


@gallery.command()
@group(_file, argument("names", metavar="NAME...", nargs=-1, required=True), options.cache_option, options.json_option)
def remove(path: Path, names: tuple[str, ...], cache: Path | None, as_json: bool) -> None:
    """Erase people from the gallery and from the feature cache."""
    if cache and not cache.is_dir():  # a typing error would leave the people in the real cache
        raise click.UsageError(f"--cache {format_filename(cache)}: no such folder")
    with fastlbp.Gallery.open(path, cache=cache or True) as opened:
        opened.remove(*names)
    echo({"removed": names}, f"Removed {', '.join(names)}")


@gallery.command()
@group(_file, argument("name"), argument("new"), options.json_option)
def rename(path: Path, name: str, new: str, as_json: bool) -> None:
    """Change an identity's name from NAME to NEW."""
    with fastlbp.Gallery.open(path) as opened:
        opened.rename(name, new)
    echo({"renamed": {name: new}}, f"Renamed {name} to {new}")


@gallery.command()
@group(_file, argument("copy", type=FILE), options.json_option)
def backup(path: Path, copy: Path, as_json: bool) -> None:
    """Make a COPY that only you can read. Others may use FILE meanwhile."""
    with fastlbp.Gallery.open(path) as opened:
        opened.backup(copy)
    echo({"file": format_filename(copy)}, f"Wrote {format_filename(copy)}")


@gallery.command("list")
@group(_file, options.json_option)
def list_identities(path: Path, as_json: bool) -> None:
    """List who is enrolled. Also check the file for damage, and warn if members are locked out."""
    from fastlbp.report.tables import aligned

    with fastlbp.Gallery.open(path) as opened:
        opened.check()
        summary = opened.summary()
    counts = summary["identities"]
    lines = [
        f"{_counted(len(counts), 'identity', 'identities')}; {summary['method']}, {summary['metric']}, "
        f"ROI {summary['roi']['mode'] or 'none'}, preset {summary['preset']}"
    ]
    if counts:
        lines.append(aligned(list(counts.items()), ["Identity", "Images"]))
    if summary["warning"]:
        lines.append(f"Warning: {summary['warning']}")
    if summary["suspects"]:
        lines.append(f"Nearest to others: {', '.join(summary['suspects'])}")
    echo(summary, "\n".join(lines))


@gallery.command()
@group(_file, _images)
@option("--fpir", type=float, default=1e-3, show_default=True, help="The share of strangers that may be identified.")
@option("-k", "--top", "k", type=int, default=0, help="How many of the nearest identities to list.")
@group(_exhaustive, _probe_options)
def identify(path: Path, **given: Any) -> None:
    """Say whose hand each image shows, or "unknown"."""
    from fastlbp.gallery.file import GalleryFile

    GalleryFile(path)  # refuses a folder or a feature file, which `search` would take
    _search(gallery=path, **given)


@gallery.command()
@group(_file, argument("name"), _images)
@option("--fmr", type=float, default=1e-4, show_default=True, help="The share of impostors that may be accepted.")
@_probe_options
def verify(path: Path, name: str, images: tuple[Path, ...], method: Any, fmr: float, **given: Any) -> None:
    """Decide whether the images show the hand of NAME.

    Several images count as one attempt. The exit status is 3 if they do not match.
    """
    from fastlbp.gallery.settings import only_one
    from fastlbp.report.tables import distance_text

    with fastlbp.Gallery.open(path, only_one(method, "method")) as opened:
        match = opened.verify(name, images, fmr, landmarks=given["landmarks"])
    text = f"{name}: match" if match else f"{name}: no match, because {match.reason}"
    if match.threshold is not None:
        text += f" (distance {distance_text(match.distance)}, threshold {distance_text(match.threshold)})"
    document = _fields_of(match, "identity", "distance", "threshold", "reason", "usable")
    echo({"claim": name, "match": bool(match)} | document, text)
    if not match:
        click.get_current_context().exit(_REJECTED)


COMMANDS = (compare, search, gallery)
