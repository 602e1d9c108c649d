"""The commands `show` and `roi`, which write pictures."""

from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE


@click.command()
@click.argument("image", type=FILE)
@click.option("-o", "--out", type=click.Path(), help="A .png file, or a folder.  [default: NAME-METHOD.png, here]")
@options.method_option("lobp")
@options.image_options
@options.run_options
def show(image: Path, out: str | None, method: Any, **shared: Any) -> None:
    """Draw the stages of the ROI and of a method on one image."""
    from fastlbp.cli.session import Session
    from fastlbp.report.stages import draw_stages

    session = Session(**shared)
    file, stages = draw_stages(image, method, out or ".", **session.keywords)
    session.show({"file": click.format_filename(file), "stages": stages}, f"Wrote {click.format_filename(file)}")


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option("-o", "--out", required=True, type=FILE, metavar="DIR", help="A new or empty folder.")
@options.group(options.roi_options, options.dataset_options, options.run_options)
def roi(source: Path, out: Path, **shared: Any) -> None:
    """Write the ROIs, their manifest, and contact sheets with the most doubtful first.

    DATA is a database, any other folder of images, or one image.
    """
    from fastlbp.cli.session import Session
    from fastlbp.keywords import in_options
    from fastlbp.report.roi_export import export_rois
    from fastlbp.report.text import listed

    session = Session(**shared)
    manifest, written, failed, sheets = export_rois(source, out, **session.keywords)
    failures = [{"image": name, "reason": in_options(reason)} for name, reason in failed.items()]
    name = click.format_filename(manifest)
    lines = [f"Wrote {name}. ROIs: {written:,}. Contact sheets: {len(sheets):,}."]
    lines += listed("Failed", [f"{one['image']}: {one['reason']}" for one in failures], 5, "failed.txt lists")
    document = {
        "manifest": name,
        "images": written,
        "failed": failures,
        "sheets": list(map(click.format_filename, sheets)),
    }
    session.show(document, "\n".join(lines))


COMMANDS = (show, roi)
