"""`show`."""

import os
from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE
from fastlbp.errors import InputError


@click.command()
@click.argument("image", type=FILE)
@click.option("-o", "--out", type=click.Path(), help="A .png file, or a folder.  [default: NAME-METHOD.png, here]")
@options.method_option("lobp")
@options.image_options
@options.run_options
def show(image: Path, out: str | None, **shared: Any) -> None:
    """Draw the stages of a method on one image."""
    from fastlbp.cli.request import Request
    from fastlbp.report.stages import write_stages

    request = Request(**shared)
    regions, _, preset = request.regions([image])
    methods = request.methods(preset)
    target = Path(out or ".")
    if target.is_dir() or not target.suffix or (out or "").endswith(("/", os.sep)):
        target /= "-".join([image.stem, *(method.name for method in methods)]) + ".png"
    elif target.suffix.lower() != ".png":
        raise InputError(f"{target} must end in .png, or be a folder")
    stages = {method.name: {"ROI": regions[0], **method.stages(regions[0])} for method in methods}
    write_stages(target, click.format_filename(image.name), stages)
    name = click.format_filename(target)
    request.show({"file": name, "stages": {method: list(maps) for method, maps in stages.items()}}, f"Wrote {name}")


COMMANDS = (show,)
