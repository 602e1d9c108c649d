"""`gallery enrol`, `remove`, `list`, `identify` and `verify`."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import everyday, options
from fastlbp.cli.options import FILE

_REJECTED = 3  # 1 is an error, and 2 a wrong command line

_file = click.argument("path", metavar="FILE", type=FILE)
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_captures = options.group(
    click.option("--method", type=options.CommaList(str), help="Only for a method of your own, as module:Name."),
    click.option("--landmarks", type=FILE, metavar="FILE", help="Cut the palm by each hand's 21 points in this table."),
    _json,
)


@click.group()
def gallery() -> None:
    """Keep enrolled hands in one file, and decide against it."""


@gallery.command()
@_file
@click.argument("words", metavar="NAME IMAGE... | DATA", nargs=-1, required=True)
@click.option("--no-check", is_flag=True, help="Do not look for mixed hands, or for one hand under two names.")
@click.option("--metric", type=options.CommaList(), help="For a method that gives histograms.  [default: chi2]")
@click.option("--p", type=float, help="Minkowski's power.  [default: 3]")
@options.group(options.method_option("elastic, or a feature file's"), options.image_options, options.dataset_options)
@options.run_options
def enrol(path: Path, words: tuple[str, ...], no_check: bool, method: Any, **shared: Any) -> None:
    """Enrol images of one hand under a name, or a whole database or feature file.

    FILE is made if it does not exist, and keeps the method and ROI that it is made with.
    """
    from fastlbp.cli.session import Session
    from fastlbp.gallery.files import enrol_in

    session = Session(**shared)
    identity, sources = (None, Path(words[0])) if len(words) == 1 else (words[0], list(map(Path, words[1:])))
    found = enrol_in(path, identity, sources, method, check=not no_check, **session.keywords)
    lines = [f"Refused {one.image} of {one.identity}: {one.reason}" for one in found.refused]
    whom = identity or _counted(len(found.enrolled), "identity", "identities")
    lines.append(f"Enrolled {_counted(sum(found.enrolled.values()), 'new image', 'new images')} of {whom}")
    session.show({"enrolled": found.enrolled, "refused": [one._asdict() for one in found.refused]}, "\n".join(lines))
    if found.refused and not found.enrolled:
        raise click.ClickException("nothing was enrolled")


@gallery.command()
@_file
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--cache", type=FILE, help="The cache folder to clear of them.  [default: the user's]")
@_json
def remove(path: Path, names: tuple[str, ...], **shared: Any) -> None:
    """Erase people from the gallery and from the feature cache."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.gallery import Gallery

    session = Session(**shared)
    with Gallery.open(path, cache=session.keywords["cache"]) as opened:
        opened.remove(*names)
    session.show({"removed": names}, f"Removed {', '.join(names)}")


@gallery.command("list")
@_file
@_json
def list_identities(path: Path, **shared: Any) -> None:
    """Check the file for damage, and list who is enrolled."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.gallery import Gallery
    from fastlbp.report.text import table

    session = Session(**shared)
    with Gallery.open(path) as opened:
        opened.check()
        found = opened.summary()
    counts = found["identities"]
    title = (
        f"{_counted(len(counts), 'identity', 'identities')}; {found['method']}, {found['metric']}, "
        f"ROI {found['roi']['mode'] or 'none'}, preset {found['preset']}"
    )
    session.show(found, f"{title}\n{table(list(counts.items()), ['Identity', 'Images'])}" if counts else title)


@gallery.command()
@_file
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=FILE)
@click.option("--fpir", type=float, help="The share of strangers that may be taken for someone.  [default: 0.001]")
@click.option("-k", "--top", "k", type=int, default=0, help="List so many of the nearest identities.")
@_captures
def identify(path: Path, images: tuple[Path, ...], method: Any, **shared: Any) -> None:
    """Whose hand each image is, or "unknown"."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.files import recognise_in

    session = Session(**shared)
    everyday.show_recognitions(session, recognise_in(images, path, method, **session.keywords), shared["fpir"])


@gallery.command()
@_file
@click.argument("name")
@click.argument("image", type=FILE)
@click.option("--fmr", type=float, help="The share of strangers' claims that may be accepted.  [default: 0.0001]")
@_captures
def verify(path: Path, name: str, image: Path, method: Any, fmr: float | None, **shared: Any) -> None:
    """Whether IMAGE is the hand of NAME. The exit status is 3 if it is not."""
    from fastlbp.cli.session import Session
    from fastlbp.gallery.files import verify_in
    from fastlbp.report.text import distance_text

    session = Session(**shared)
    found = verify_in(path, name, image, method, fmr, **session.keywords)
    text = f"{name}: match" if found else f"{name}: no match, as {found.reason}"
    if found.threshold is not None:
        text += f" (distance {distance_text(found.distance)}, threshold {distance_text(found.threshold)})"
    document = {key: getattr(found, key) for key in ("identity", "distance", "threshold", "reason", "usable")}
    session.show({"claim": name, "match": bool(found)} | document, text)
    if not found:
        click.get_current_context().exit(_REJECTED)


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


COMMANDS = (gallery,)
