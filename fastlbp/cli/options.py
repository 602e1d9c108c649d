"""The options that commands share."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fastlbp.captures import PRESETS, ROI_MODES
from fastlbp.errors import InputError
from fastlbp.methods import METHODS

FILE = click.Path(path_type=Path)

Decorator = Callable[[Any], Any]


def group(*options: Decorator) -> Decorator:
    """Join options into one decorator."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def number(text: str) -> int | float:
    """Read a number. A whole one stays an int."""
    with suppress(ValueError):
        return int(text)
    return float(text)


class CommaList(click.ParamType):
    name = "a,b"

    def __init__(self, item: Callable[[str], Any] = str.lower, repeats: bool = False) -> None:
        self._item, self._repeats = item, repeats

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        if isinstance(value, list):
            return value
        try:
            items = [self._item(part.strip()) for part in value.split(",")]
        except ValueError:
            self.fail(f"{value!r} is not a list of {'whole ' * (self._item is int)}numbers with commas between")
        return items if self._repeats else list(dict.fromkeys(items))


def value(text: str) -> Any:
    """Read a number or a truth value, and leave anything else as text."""
    with suppress(ValueError):
        return number(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def by_name(parse: Callable[[str], Any], repeats: bool = False) -> Callable[..., dict[str, Any]]:
    """Make the callback of an option that is given as NAME=VALUE. If a name `repeats`, it gets a list of its values."""

    def collect(context: Any, option: Any, given: tuple[str, ...]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for item in given:
            name, equals, text = (part.strip() for part in item.partition("="))
            if not (name and equals and text):
                raise InputError(f"{option.opts[0]} takes {option.metavar}, not {item!r}")
            if name.lower() in map(str.lower, values) and not (repeats and name in values):
                several = "; to try several values, use --sweep" * (option.opts[0] == "--set")
                raise InputError(f"{option.opts[0]} gives {name} twice{several}")
            values[name] = [*values.get(name, ()), parse(text)] if repeats else parse(text)
        return values

    return collect


def weights(context: Any, option: Any, text: str | None) -> dict[str, float] | None:
    """Read the parts of a fusion, such as lobp=2,bocv."""
    if text is None:
        return None
    parts = tuple(part if "=" in part else f"{part}=1" for part in text.split(","))
    return by_name(value)(context, option, parts)


def degradations(context: Any, option: Any, given: tuple[str, ...]) -> dict[str, Any]:
    """Read kinds with their levels, such as blur=1,2.5,shift. A kind with no levels gets None."""
    levels: dict[str, Any] = {}
    for text in given:
        kind = None  # the one that takes further levels
        for part in text.lower().split(","):
            name, equals, level = map(str.strip, part.partition("="))
            if kind and not equals and not isinstance(value(name), str):
                levels[kind].append(value(name))
            elif name in levels and (equals or levels[name]):
                raise InputError(f"--degrade gives {name} twice; its levels take commas, as in blur=1,2")
            else:
                kind, levels[name] = (name, [value(level)]) if equals else (None, None)
    return levels


def inches(text: str) -> list[float]:
    """Read WIDTHxHEIGHT."""
    return [float(side) for side in re.split("[x×,]", text.lower())]


def file_and_word(text: str) -> Any:
    """Read FILE, or FILE:WORD."""
    path, colon, word = text.rpartition(":")
    return (Path(path), word.lower()) if colon and word.isalnum() and not Path(text).exists() else Path(text)


def choice(*values: str) -> Any:
    return click.Choice(values, case_sensitive=False)


def method_option(default: str) -> Decorator:
    names = CommaList(lambda name: name if ":" in name else name.lower())
    return click.option(
        "--method", type=names, help=f"Any of {', '.join(METHODS)}; or yours, as module:Name.  [default: {default}]"
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
threads_option = click.option("--threads", type=int, help="[default: one for each core]")
cache_option = click.option("--cache", type=FILE, help="The cache folder.  [default: the user's]")
power_option = click.option("--p", type=float, help="Minkowski's power.  [default: 3]")
landmarks_option = click.option(
    "--landmarks", type=FILE, metavar="FILE", help="Cut the palm by each hand's 21 points in this table."
)

roi_options = group(
    click.option(
        "--roi",
        type=choice(*ROI_MODES),
        help="palm: by its outline. photo: in any photograph. centroid: dorsal hands. none: the image is the ROI.",
    ),
    landmarks_option,
    click.option("--preset", type=choice(*PRESETS), help="The kind of image.  [default: from the layout or ROI]"),
    click.option("--size", type=int, help="The side that each ROI is brought to.  [default: 128]"),
    click.option("--window", type=int, help="The side of the centroid window.  [default: 360]"),
    click.option(
        "--assess/--no-assess",
        default=None,
        help="Refuse flawed captures, and fill covers.  [default: on for decisions and `inspect`, off for experiments]",
    ),
)

set_option = click.option(
    "--set",
    "parameters",
    multiple=True,
    callback=by_name(value),
    metavar="[METHOD.]NAME=VALUE",
    help="Set a parameter of every method that has it, or of one: shift=2, lbp.mapping=u2.",
)
image_options = group(set_option, roi_options)

dataset_options = group(
    click.option("--layout", type=str.lower, metavar="NAME", help="How files are named.  [default: recognised]"),
    click.option(
        "--pattern",
        help="A regular expression with the group identity, and session, side, finger or aspect; "
        "or without groups, one that picks files.",
    ),
    click.option("--skip-bad", is_flag=True, help="Go on without unreadable images, and list them."),
)

out_options = group(
    click.option("--out", type=FILE, metavar="DIR", help="Write a report, figures and tables, with intervals."),
    click.option("--title", metavar="TEXT", help="For the report and its figures. An empty one leaves them bare."),
    click.option("--figure-size", type=inches, metavar="WxH", help="In inches, such as 3.4x2.5 for one column."),
)

report_options = group(
    out_options,
    click.option("--pictures", is_flag=True, help="Put pictures of the hardest hands in the report."),
)

seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="For random splits, intervals and the like."
)

run_options = group(
    cache_option,
    click.option("--no-cache", is_flag=True, help="Neither read nor write cached features or finished tiles."),
    threads_option,
    json_option,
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
        help="Any of chi2, cityblock, euclidean, minkowski, chebyshev, cosine; hamming for bits.  [default: chi2]",
    ),
    power_option,
    click.option("--normalize", type=choice("none", "cohort"), help="Standardise scores by the gallery or --cohort."),
    click.option("--cohort", type=FILE, metavar="DATA", help="Other people's hands to normalise by."),
)

data_options = group(
    method_option("lobp, or a feature file's"), image_options, dataset_options, run_options, scale_options
)
