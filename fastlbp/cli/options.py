"""The options that commands share, how they become the library's keywords, and how a command prints its result."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click import option

import fastlbp
from fastlbp.captures import PRESETS, ROI_MODES
from fastlbp.errors import InputError
from fastlbp.methods import METHODS

FILE = click.Path(path_type=Path)
REPORT_OPTIONS = ("figure_size", "pictures", "title")  # these need --out

Decorator = Callable[[Any], Any]


def group(*options: Decorator) -> Decorator:
    """Join options into one decorator."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(options):
            command = decorator(command)
        return command

    return decorate


def number(text: str) -> int | float:
    """Read a whole number as an int, and any other as a float."""
    with suppress(ValueError):
        return int(text)
    return float(text)


class CommaList(click.ParamType):
    name = "a,b"

    def __init__(self, item: Callable[[str], Any] = str.lower, repeats: bool = False) -> None:
        self._item, self._repeats = item, repeats

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        try:
            items = [self._item(part.strip()) for part in value.split(",")]
        except ValueError:
            self.fail(f"{value!r} is not a list of {'whole ' * (self._item is int)}numbers separated by commas")
        return items if self._repeats else list(dict.fromkeys(items))


def value(text: str) -> Any:
    """Read a number or a truth value, and leave anything else as text."""
    with suppress(ValueError):
        return number(text)
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def by_name(parse: Callable[[str], Any], repeats: bool = False) -> Callable[..., dict[str, Any]]:
    """Make the callback of an option that is given as NAME=VALUE. If a name `repeats`, it gets a list of its values."""

    def collect(context: Any, param: Any, given: tuple[str, ...]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for item in given:
            name, equals, text = (part.strip() for part in item.partition("="))
            if not (name and equals and text):
                raise InputError(f"{param.opts[0]} takes {param.metavar}, not {item!r}")
            if name.lower() in map(str.lower, values) and not (repeats and name in values):
                several = "; to try several values, use --sweep" * (param.opts[0] == "--set")
                raise InputError(f"{param.opts[0]} gives {name} twice{several}")
            values[name] = [*values.get(name, ()), parse(text)] if repeats else parse(text)
        return values

    return collect


def weights(context: Any, param: Any, text: str | None) -> dict[str, float] | None:
    """Read the parts of a fusion, such as lobp=2,bocv."""
    if text is None:
        return None
    parts = tuple(part if "=" in part else f"{part}=1" for part in text.split(","))
    return by_name(value)(context, param, parts)


def degradations(context: Any, param: Any, given: tuple[str, ...]) -> dict[str, Any]:
    """Read kinds with their levels, such as blur=1,2.5,shift. A kind with no levels gets None."""
    levels: dict[str, Any] = {}
    for text in given:
        kind = None  # the kind to which a bare number belongs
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
    return [float(side) for side in re.split("[x×,]", text.lower())]


def file_and_word(text: str) -> Any:
    """Read FILE, or FILE:WORD."""
    path, colon, word = text.rpartition(":")
    return (Path(path), word.lower()) if colon and word.isalnum() and not Path(text).exists() else Path(text)


def choice(*values: str) -> Any:
    return click.Choice(values, case_sensitive=False)


def method_option(default: str) -> Decorator:
    names = CommaList(lambda name: name if ":" in name else name.lower())
    text = f"One or more of {', '.join(METHODS)}; or your own, as module:Name.  [default: {default}]"
    return option("--method", type=names, help=text)


def _set_threads(context: Any, param: Any, count: int | None) -> int | None:
    if count is not None:
        fastlbp.set_num_threads(count)
    return count


json_option = option("--json", "as_json", is_flag=True, help="Print one JSON object in place of text.")
threads_option = option("--threads", type=int, callback=_set_threads, help="Threads to use.  [default: all cores]")
cache_option = option("--cache", type=FILE, help="The cache folder.  [default: in your user cache]")
power_option = option("--p", type=float, help="The power of --metric minkowski.  [default: 3]")
seed_option = option("--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of random choices.")
landmarks_option = option("--landmarks", type=FILE, metavar="FILE", help="Cut each palm by its 21 points in FILE.")
pictures_option = option("--pictures", is_flag=True, help="Show the ROIs of the hardest cases in the report.")
set_option = option(
    "--set",
    "parameters",
    multiple=True,
    callback=by_name(value),
    metavar="[METHOD.]NAME=VALUE",
    help="Set a parameter of every method that has it (shift=2), or of one method (lbp.mapping=u2).",
)
roi_options = group(
    option(
        "--roi",
        type=choice(*ROI_MODES),
        help="How to find the region of interest (ROI). palm: by the hand's outline on a dark background. "
        "photo: in any photograph. centroid: for dorsal veins. none: the image is already an ROI.",
    ),
    landmarks_option,
    option("--preset", type=choice(*PRESETS), help="What the images show.  [default: from the layout or --roi]"),
    option("--size", type=int, help="Resize each ROI to this many pixels a side.  [default: 128]"),
    option("--window", type=int, help="The side of the square that --roi centroid cuts, in pixels.  [default: 360]"),
    option(
        "--assess/--no-assess",
        default=None,
        help="Refuse flawed captures, and fill in covered parts.  [default: on for compare, search, gallery, inspect]",
    ),
)
image_options = group(set_option, roi_options)
dataset_options = group(
    option("--layout", type=str.lower, metavar="NAME", help="How files are named, such as polyu.  [default: detected]"),
    option(
        "--pattern",
        help="A regular expression that reads each path. It needs the named group identity, and may have session, "
        "side, finger or aspect. With no groups, it only selects files.",
    ),
    option("--skip-bad", is_flag=True, help="List unreadable images, and continue without them."),
)
out_options = group(
    option("--out", type=FILE, metavar="DIR", help="Write a report with figures, tables and intervals to this folder."),
    option("--title", metavar="TEXT", help='The title of the report and its figures. With "", the figures have none.'),
    option("--figure-size", type=inches, metavar="WxH", help="In inches, such as 3.4x2.5 for one column of a paper."),
)
run_options = group(
    cache_option,
    option("--no-cache", is_flag=True, help="Do not use the cache, which keeps features and lets a run resume."),
    threads_option,
    json_option,
)
scale_options = group(
    option("--memory", metavar="SIZE", help="A limit for the process, such as 2GB.  [default: half of what is free]"),
    option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
)
distance_options = group(
    option(
        "--metric",
        type=CommaList(),
        help="One or more of chi2, cityblock, euclidean, minkowski, chebyshev, cosine, hamming.  [default: chi2]",
    ),
    power_option,
    option("--normalize", type=choice("none", "cohort"), help="Standardise scores by the gallery, or by --cohort."),
    option("--cohort", type=FILE, metavar="DATA", help="Other people's hands, for --normalize cohort."),
)
data_options = group(
    method_option("lobp, or those in a feature file"), image_options, dataset_options, run_options, scale_options
)


def keywords(given: dict[str, Any]) -> dict[str, Any]:
    """Turn a command's options into the keywords of the library."""
    from fastlbp.matching.checkpoint import keeping_tiles
    from fastlbp.matching.walk import connect
    from fastlbp.resources import working_memory
    from fastlbp.store.cache import CacheFolder

    context = click.get_current_context()
    context.with_resource(keeping_tiles())  # until the report is written too
    made = {name: value for name, value in given.items() if name not in ("as_json", "threads", "out", *REPORT_OPTIONS)}
    cache, no_cache = made.pop("cache", None), made.pop("no_cache", False)
    if cache and no_cache:
        raise InputError("give --cache or --no-cache, not both")
    made |= {"cache": False} if no_cache else {"cache": cache or True, "checkpoint": CacheFolder(cache).path}
    if (parts := made.pop("parts", None)) is not None:
        made["fuse"] = parts
    if made.pop("skip_bad", False):  # without the flag, each function has its own default
        made["skip_bad"] = True
    if (memory := made.pop("memory", None)) is not None:
        made["memory"] = working_memory(memory)
    if (scheduler := made.pop("scheduler", None)) is not None:
        made["client"] = context.with_resource(connect(scheduler))
    return made | {"progress": True, "on_read": _describe}


def _describe(data: Any) -> None:
    """Say what was read, and keep its summary for the command's JSON."""
    from fastlbp.report.text import dataset_lines, dataset_summary

    context = click.get_current_context()
    context.meta["dataset"] = summary = dataset_summary(data)
    click.echo("\n".join(dataset_lines(summary)) + "\n", err=context.params["as_json"])


def echo(document: dict[str, Any], text: Any) -> None:
    """Print the text, or with --json the document."""
    if click.get_current_context().params["as_json"]:
        from fastlbp.report.text import as_json

        text = as_json(document)
    click.echo(str(text))
