"""The commands that run experiments on a database, keep its features, and rate score files."""

import json
import tempfile
from pathlib import Path
from typing import Any

import click

import fastlbp
from fastlbp.cli import options
from fastlbp.cli.options import FILE, CommaList, by_name
from fastlbp.errors import InputError

_sources_argument = click.argument("sources", metavar="DATA...", type=FILE, nargs=-1, required=True)


def _system_options(for_each_database: bool) -> options.Decorator:
    """Give the options that say what is measured, and on which identities."""
    files: dict[str, Any] = {"multiple": True, "callback": by_name(options.file_and_word, for_each_database)}
    again = " Give it once for each DATA." * for_each_database
    return options.group(
        click.option(
            "--features", **files, metavar="NAME=FILE[:METRIC]", help=f"Add other features of the same images.{again}"
        ),
        click.option(
            "--scores",
            **files,
            metavar="NAME=FILE[:distance|similarity]",
            help=f"Add a file of scores of the same images.{again}",
        ),
        click.option("--fuse", is_flag=True, help="Add the sum of all the standardised distances."),
        click.option(
            "--parts", callback=options.weights, metavar="A[=WEIGHT],B", help="Fuse only these, as in lobp=2,bocv."
        ),
        click.option(
            "--split", metavar="A:B", help="Divide the identities. Fit on the first part, and score the other."
        ),
        options.seed_option,
        options.distance_options,
        options.data_options,
        click.option("--manifest", type=FILE, help="Labels for the rows of an .npy file."),
    )


_draw_options = options.group(
    click.option("--repeats", type=int, help="Random draws for each --train.  [default: 5]"),
    click.option("--folds", type=int, help="Cross-validate rank-1 in this many folds."),
)

_experiment_options = options.group(
    _sources_argument,
    click.option("--gallery", type=FILE, metavar="DATA", help="The references, which makes DATA the probes."),
    click.option(
        "--sweep",
        multiple=True,
        callback=by_name(lambda text: [options.value(part) for part in text.split(",")]),
        metavar="NAME=A,B",
        help="Choose a parameter on half of the identities, and report on the rest.",
    ),
    click.option("--pca", type=options.number, metavar="K", help="Components to keep, or a share such as 0.95."),
    click.option(
        "--sides",
        type=options.choice("together", "apart", "left", "right"),
        default="together",
        show_default=True,
        help="Score left and right hands as one database, as two, or one side alone.",
    ),
    click.option("--intervals", is_flag=True, help="Add 95% intervals.  [default: with several methods]"),
    options.report_options,
    _system_options(for_each_database=False),
)


def _evaluate(
    task: str, sources: tuple[Path, ...], method: Any, intervals: bool, out: Path | None, pictures: bool, **rest: Any
) -> None:
    from fastlbp.cli.session import Session

    session = Session(**rest)
    session.check_report(out, pictures, [*sources, *filter(None, [rest["gallery"]])])
    if out and rest.get("export") and rest["export"].parent == out:
        out.mkdir(parents=True, exist_ok=True)
    wanted = True if intervals or out else None
    session.report(fastlbp.evaluate(sources, method, task=task, intervals=wanted, **session.keywords), out, pictures)


@click.command()
@click.option("--pairs", type=CommaList(), help="Any of all, cross-session, best-template.  [default: all]")
@click.option("--pair-list", type=FILE, metavar="FILE", help="Score only the pairs of paths in this file.")
@click.option(
    "--degrade",
    multiple=True,
    callback=options.degradations,
    metavar="KIND[=A,B]",
    help="Spoil the probes by blur, noise, jpeg, rotation, shift or cover, at five usual levels or at yours.",
)
@click.option("--export", type=FILE, metavar="FILE", help="Write every score to a new file.")
@click.option(
    "--export-format",
    type=options.choice("hdf5", "pyeer", "bob"),
    help="[default: by the ending of FILE: .h5, .txt or .csv]",
)
@_experiment_options
def verify(**given: Any) -> None:
    """The exact EER and FNMR of every pair.

    DATA is a folder, a manifest, a feature file, or other features as .npz, .npy or .mat.
    """
    _evaluate("verify", **given)


@click.command()
@click.option("--train", type=CommaList(int), help="Random training images for each identity, such as 1,2,3,4.")
@_draw_options
@click.option("--cross-session", is_flag=True, help="Train on each hand's first visit.")
@_experiment_options
def identify(cross_session: bool, **given: Any) -> None:
    """Rank-1, the CMC, and the threshold and FNIR at each FPIR.

    The default is --cross-session where DATA has capture sessions, and otherwise --train 1.
    """
    if (given["train"] is not None) + (given["folds"] is not None) + cross_session > 1:
        raise InputError("give only one of --train, --folds and --cross-session")
    _evaluate("identify", pairs="cross-session" if cross_session else None, **given)


@click.command()
@click.option(
    "--preset", type=options.choice("palm", "vein"), default="palm", show_default=True, help="The kind of hand."
)
@click.option("--roi", type=options.choice("palm"), help="Start from whole hands, and find their palms.")
@options.method_option("lobp for palms, wdolbp for veins")
@options.seed_option
@options.run_options
@click.pass_context
def demo(
    context: click.Context, preset: str, roi: str | None, method: list[str] | None, seed: int, **shared: Any
) -> None:
    """Make synthetic hands and verify every pair. It needs no data, and keeps none."""
    from fastlbp.datasets.synthetic import write_database

    if roi and preset == "vein":
        raise InputError("--roi palm does not go with --preset vein")
    kind, identities = ("hands", 12) if roi else ("palms", 60) if preset == "palm" else ("veins", 20)
    click.echo(f"Making synthetic {kind} of {identities} identities. They say nothing of real accuracy.", err=True)
    with tempfile.TemporaryDirectory(prefix="fastlbp-") as folder:
        source = write_database(Path(folder, "synthetic"), kind, identities, 4, seed=seed)
        shared["no_cache"] |= shared["cache"] is None
        shared |= {"parameters": {}, "features": {}, "scores": {}, "sweep": {}, "degrade": {}}
        context.invoke(verify, sources=(source,), method=method or ["wdolbp" if preset == "vein" else "lobp"], **shared)


@click.command()
@_sources_argument
@click.option("--far", type=CommaList(float), default="1e-4,1e-6", show_default=True, help="Give the TAR at these.")
@click.option(
    "--name",
    "names",
    multiple=True,
    callback=by_name(str),
    metavar="OLD=NEW",
    help="The name to print for a method or a database.",
)
@click.option(
    "--pairs",
    type=CommaList(repeats=True),
    help="For the EER: all, cross-session or best-template; or one for each DATA.  [default: all]",
)
@click.option("--train", type=int, help="For rank-1: random training images.  [default: the first visit, or 1]")
@_draw_options
@options.out_options
@_system_options(for_each_database=True)
def benchmark(sources: tuple[Path, ...], method: Any, out: Path | None, **shared: Any) -> None:
    """A paper's table: the rates, size and speed of each method on each database."""
    from fastlbp.cli.session import Session

    session = Session(**shared)
    session.check_report(out, False, sources)
    session.report(fastlbp.benchmark(sources, method, **session.keywords), out, False)


@click.command()
@click.argument("paper", type=options.choice("lobp", "wdolbp"))
@_sources_argument
@options.seed_option
@options.report_options
@options.image_options
@options.dataset_options
@options.run_options
@options.scale_options
def reproduce(paper: str, sources: tuple[Path, ...], out: Path | None, pictures: bool, **shared: Any) -> None:
    """Run a paper's experiments on each database, and say which of its claims held."""
    from fastlbp.cli.session import Session

    session = Session(**shared)
    session.check_report(out, pictures, sources)
    session.report(fastlbp.reproduce(paper, sources, **session.keywords), out, pictures)


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option("--method", metavar="NAME", help="The method by which the labels are judged.  [default: elastic]")
@options.group(options.image_options, options.dataset_options, options.run_options, options.scale_options)
def inspect(source: Path, method: str | None, **shared: Any) -> None:
    """Find flawed captures, duplicates, odd sizes, lone images and likely wrong labels."""
    from fastlbp.cli.session import Session

    if method and "," in method:
        raise InputError("inspect takes one --method")
    session = Session(**shared)
    findings = fastlbp.inspect(source, method, **session.keywords)
    session.show(findings.summary(), findings)


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option("-o", "--out", "--output", required=True, type=FILE, help="The feature file to write.")
@options.data_options
def extract(source: Path, out: Path, method: Any, **shared: Any) -> None:
    """Write the features of a folder or a manifest to an HDF5 file."""
    from fastlbp.cli.session import Session
    from fastlbp.methods.choice import method_names
    from fastlbp.resources import format_size
    from fastlbp.store.reader import Reader

    session = Session(**shared)
    dataset = (reader := Reader(**session.keywords)).dataset(source)
    methods = reader.methods(method, dataset.preset, dataset.roi.size)
    reader.announce(reader.extract(dataset, methods, out))
    name, size = click.format_filename(out), out.stat().st_size
    names = list(method_names(methods, dataset.preset, dataset.roi.size).values())
    document = {"dataset": session.dataset, "file": name, "bytes": size, "methods": names}
    session.show(document, f"Wrote {', '.join(names)} to {name}: {format_size(size)}")


@click.command()
@click.argument("action", type=options.choice("info", "clear"))
@options.cache_option
@options.json_option
def cache(action: str, cache: Path | None, as_json: bool) -> None:
    """Show or clear the cached features and finished tiles."""
    from fastlbp.resources import format_size
    from fastlbp.store.cache import CacheFolder

    folder = CacheFolder(cache)
    sizes = [status.st_size for status in folder.contents().values()]
    name, held = click.format_filename(folder.path), f"{len(sizes):,} files, {format_size(sum(sizes))}"
    if clears := action == "clear":
        folder.clear()
    text = f"Removed {held} from {name}" if clears else f"{name}: {held} (limit {format_size(folder.limit)})"
    document = {"path": name, "files": len(sizes), "bytes": sum(sizes), "limit": folder.limit, "cleared": clears}
    click.echo(json.dumps(document) if as_json else text)


@click.command("compile")
@options.method_option("all")
@options.set_option
@click.option("--preset", type=options.choice(*options.PRESETS), help="The kind of image.  [default: both]")
@click.option("--size", type=int, default=128, show_default=True, help="The side of an ROI.")
@options.json_option
def compile_kernels(method: list[str] | None, as_json: bool, **keywords: Any) -> None:
    """Compile all that some methods need, so that no later run or request waits for that."""
    folder = click.format_filename(fastlbp.compile(method, **keywords))
    click.echo(json.dumps({"path": folder}) if as_json else f"The compiled kernels are in {folder}")


@click.command()
@click.argument("files", metavar="SCORES...", type=FILE, nargs=-1)
@click.option("--genuine", type=FILE, metavar="FILE", help="A list of genuine scores, whatever its name.")
@click.option("--impostor", type=FILE, metavar="FILE", help="Its list of impostor scores.")
@click.option(
    "--columns", metavar="A,B", help="What each column holds, such as genuine,-,-,score.  [default: by the header]"
)
@click.option(
    "--direction",
    type=options.choice("distance", "similarity"),
    help="For one file alone, write FILE:distance.  [default: by the format]",
)
@click.option("--names", type=options.CommaList(str), help="One for each result.  [default: the files' own]")
@click.option("--intervals", is_flag=True, help="Add 95% intervals.  [default: with several files]")
@options.out_options
@options.threads_option
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the intervals.")
@options.json_option
def rates(files: tuple[Path, ...], intervals: bool, out: Path | None, **rest: Any) -> None:
    """The exact EER and FNMR of score files.

    SCORES are exports of `verify`, PyEER's two lists, bob's files, or tables with a header such as genuine,score.
    """
    from fastlbp.cli.session import Session

    session = Session(
        no_cache=True, **{name: rest.pop(name) for name in ("as_json", "title", "figure_size", "threads")}
    )
    session.check_report(out, False, [])
    given = [options.file_and_word(str(file)) for file in files]
    rating = fastlbp.rate_files(given, intervals=True if intervals or out else None, **rest)
    if intervals and not any(file["identities"] for file in rating.files):
        raise InputError("--intervals needs the identities of each pair, and no file gives them")
    session.report(rating, out, False)


COMMANDS = (demo, verify, identify, benchmark, reproduce, inspect, extract, cache, compile_kernels, rates)
