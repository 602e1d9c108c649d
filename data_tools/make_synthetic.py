"""Write a synthetic database of any size."""

from pathlib import Path

import click

from fastlbp.datasets.synthetic import KINDS, write_database
from fastlbp.errors import InputError


@click.command(context_settings={"show_default": True})
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--kind", type=click.Choice(KINDS), default="palms", help="Palm ROIs, dorsal hands, or whole palms.")
@click.option("--identities", default=100, help="Number of hands.")
@click.option("--samples", default=5, help="Images of each hand in each capture session.")
@click.option("--sessions", default=2, help="Number of capture sessions.")
@click.option("--size", default=128, help="Side of a palm ROI.")
@click.option("--seed", default=0)
@click.option("--first", default=0, help="Number of hands made earlier, to add to a database.")
def main(folder: Path, kind: str, identities: int, samples: int, sessions: int, **options: int) -> None:
    """Write synthetic hands under FOLDER. No file is replaced."""
    try:
        write_database(folder, kind, identities, samples, sessions=sessions, **options)
    except InputError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {identities * samples * sessions:,} synthetic images to {click.format_filename(folder)}")


if __name__ == "__main__":
    main()
