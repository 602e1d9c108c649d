"""The options that commands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fastlbp.captures import PRESETS
from fastlbp.methods.table import METHODS

FILE = click.Path(path_type=Path)

Decorator = Callable[[Any], Any]


def group(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def number(text: str) -> int | float:
    """A whole number stays one."""
    with suppress(ValueError):
        return int(text)
    return float(text)


class CommaList(click.ParamType):
    name = "a,b"

    def __init__(self, item: Callable[[str], Any] = str.lower) -> None:
        self._item = item

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        try:
            return list(dict.fromkeys(self._item(part.strip()) for part in value.split(",")))
        except ValueError:
            self.fail(f"{value!r} is not a list of whole numbers with commas between", param, ctx)


def choice(*values: str) -> Any:
    return click.Choice(values, case_sensitive=False)


def method_option(default: str) -> Decorator:
    return click.option("--method", type=CommaList(), help=f"Of {', '.join(METHODS)}.  [default: {default}]")


image_options = group(
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="[METHOD.]NAME=VALUE",
        help="Set a parameter of every method that has it, or of one: shift=2, lbp.mapping=u2.",
    ),
    click.option("--roi", type=choice("none", "centroid"), help="none: the image is the ROI. centroid: dorsal hands."),
    click.option("--preset", type=choice(*PRESETS), help="The kind of image.  [default: from the layout or ROI]"),
    click.option("--size", type=int, help="The side that each ROI is brought to.  [default: 128]"),
    click.option("--window", type=int, help="The side of the centroid window.  [default: 360]"),
)

dataset_options = group(
    click.option("--layout", type=str.lower, metavar="NAME", help="How files are named.  [default: recognised]"),
    click.option("--pattern", help="A regular expression with the groups identity, and session or side."),
    click.option("--skip-bad", is_flag=True, help="Go on without unreadable images, and list them."),
)

run_options = group(
    click.option("--cache", type=FILE, help="The cache folder.  [default: the user's]"),
    click.option("--no-cache", is_flag=True, help="Neither read nor write cached features or finished tiles."),
    click.option("--threads", type=int, help="[default: one for each core]"),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For all that is random."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
)

scale_options = group(
    click.option(
        "--memory", metavar="SIZE", help="For the whole process, such as 2GB.  [default: half of what is free]"
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
)

distance_options = group(
    click.option(
        "--metric",
        type=CommaList(),
        help="For histograms: chi2, cityblock, euclidean, minkowski, chebyshev or cosine.  [default: chi2]",
    ),
    click.option("--p", "power", type=float, help="Minkowski's power.  [default: 3]"),
    click.option("--normalize", type=choice("none", "cohort"), help="Standardise scores by the gallery or --cohort."),
    click.option("--cohort", type=FILE, metavar="DATA", help="Other people's hands to normalise by."),
)

data_options = group(
    method_option("lobp, or a feature file's"), image_options, dataset_options, run_options, scale_options
)
