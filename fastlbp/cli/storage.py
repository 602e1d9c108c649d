"""`extract` and `cache`."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option("-o", "--out", "--output", required=True, type=FILE, help="The feature file to write.")
@options.data_options
def extract(source: Path, out: Path, method: Any, **shared: Any) -> None:
    """Write the features of a folder or a manifest to an HDF5 file."""
    from fastlbp.cli.session import Session
    from fastlbp.resources import format_size
    from fastlbp.store.reader import Reader

    session = Session(**shared)
    dataset = (reader := Reader(**session.keywords)).dataset(source)
    methods = reader.methods(method, dataset.preset, dataset.roi.size)
    reader.announce(reader.extract(dataset, methods, out))
    name, size, names = click.format_filename(out), out.stat().st_size, [method.name for method in methods]
    document = {"dataset": session.dataset, "file": name, "bytes": size, "methods": names}
    session.show(document, f"Wrote {', '.join(names)} to {name}: {format_size(size)}")


@click.command()
@click.argument("action", type=options.choice("info", "clear"))
@click.option("--cache", "path", type=FILE, help="The cache folder.  [default: the user's]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def cache(action: str, path: Path | None, as_json: bool) -> None:
    """Show or clear the cached features and finished tiles."""
    import json

    from fastlbp.resources import format_size
    from fastlbp.store.cache_folder import CacheFolder

    folder = CacheFolder(path)
    sizes = [status.st_size for status in folder.contents().values()]
    name, held = click.format_filename(folder.path), f"{len(sizes):,} files, {format_size(sum(sizes))}"
    if action == "clear":
        folder.clear()
    text = f"Removed {held} from {name}" if action == "clear" else f"{name}: {held} (limit {format_size(folder.limit)})"
    document = {
        "path": name,
        "files": len(sizes),
        "bytes": sum(sizes),
        "limit": folder.limit,
        "cleared": action == "clear",
    }
    click.echo(json.dumps(document) if as_json else text)


COMMANDS = (extract, cache)
