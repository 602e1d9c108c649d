"""The commands that run experiments, look at a database or an image, and look after the cache and the kernels."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click import argument, command, format_filename, option

import fastlbp
from fastlbp.cli import options
from fastlbp.cli.options import FILE, REPORT_OPTIONS, CommaList, by_name, choice, echo, file_and_word, group, keywords
from fastlbp.errors import InputError
from fastlbp.keywords import in_options

_source = argument("source", metavar="DATA", type=FILE)
_sources = argument("sources", metavar="DATA...", type=FILE, nargs=-1, required=True)


def _system_options(for_each_database: bool) -> options.Decorator:
    """Give the options that say what is measured, and on which identities."""
    files: dict[str, Any] = {"multiple": True, "callback": by_name(file_and_word, for_each_database)}
    same = "of the same images." + (" Give it once for each DATA." if for_each_database else "")
    return group(
        option("--features", **files, metavar="NAME=FILE[:METRIC]", help=f"Add your own features {same}"),
        option("--scores", **files, metavar="NAME=FILE[:distance|similarity]", help=f"Add your own scores {same}"),
        option("--fuse", is_flag=True, help="Add a fusion, which is the sum of all the standardised distances."),
        option("--parts", callback=options.weights, metavar="A[=WEIGHT],B", help="Fuse only these, as in lobp=2,bocv."),
        option("--split", metavar="A:B", help="Divide the identities, as in 1:3. Fit on part A, and score part B."),
        options.seed_option,
        options.distance_options,
        options.data_options,
        option("--manifest", type=FILE, help="A table of labels for the rows of an .npy file."),
    )


_draw_options = group(
    option("--repeats", type=int, help="How many times the --train images are drawn.  [default: 5]"),
    option("--folds", type=int, help="Cross-validate rank-1 in this many folds."),
)
_experiment_options = group(
    _sources,
    option("--gallery", type=FILE, metavar="DATA", help="Enrol these images, and use the main DATA as the probes."),
    option(
        "--sweep",
        multiple=True,
        callback=by_name(lambda text: [options.value(part) for part in text.split(",")]),
        metavar="NAME=A,B",
        help="Choose the best value of a parameter on half of the identities, and report on the other half.",
    ),
    option("--pca", type=options.number, metavar="K", help="Keep K components, or a share of variance like 0.95."),
    option(
        "--sides",
        type=choice("together", "apart", "left", "right"),
        default="together",
        help="Score left and right hands as one database, as two, or only one side.  [default: together]",
    ),
    option("--intervals", is_flag=True, help="Add 95% intervals.  [default: on with several methods]"),
    options.out_options,
    options.pictures_option,
    _system_options(for_each_database=False),
)


def _check_report(given: dict[str, Any], databases: Sequence[Path]) -> None:
    """Refuse a report that could not be written, before the long work starts."""
    from fastlbp.report.document import NO_PICTURES, check_folder, inches_of
    from fastlbp.store.reader import holds_features

    inches_of(given["figure_size"])
    if given["out"]:
        check_folder(given["out"], databases)
    elif needing := [name for name in REPORT_OPTIONS if given.get(name) not in (None, False)]:
        raise InputError(f"--{needing[0].replace('_', '-')} belongs to --out")
    if given.get("pictures") and any(map(holds_features, databases)):
        raise InputError(NO_PICTURES)


def _report(outcome: Any) -> None:
    """Print the outcome of a run, and with --out save it."""
    from fastlbp.report.document import recorded

    echo(outcome.summary(), outcome)
    context = click.get_current_context()
    if out := context.params.get("out"):
        outcome.record.update(recorded(str(context.command.name), context.params))
        page = outcome.save(out, **{name: value for name, value in context.params.items() if name in REPORT_OPTIONS})
        click.echo(f"Wrote {format_filename(page)}", err=True)


def _evaluate(sources: tuple[Path, ...], method: Any, intervals: bool, **given: Any) -> None:
    _check_report(given, [*sources, given["gallery"]] if given["gallery"] else sources)
    if (out := given["out"]) and given.get("export") and given["export"].parent == out:
        out.mkdir(parents=True, exist_ok=True)
    _report(fastlbp.evaluate(sources, method, intervals=True if intervals or out else None, **keywords(given)))


@command()
@option("--pairs", type=CommaList(), help="One or more of all, cross-session, best-template.  [default: all]")
@option("--pair-list", type=FILE, metavar="FILE", help="Score only the pairs of image paths that this file lists.")
@option(
    "--degrade",
    multiple=True,
    callback=options.degradations,
    metavar="KIND[=A,B]",
    help="Degrade the probes by blur, noise, jpeg, rotation, shift or cover, at five usual levels or at yours.",
)
@option("--export", type=FILE, metavar="FILE", help="Write every score to this new file.")
@option("--export-format", type=choice("hdf5", "pyeer", "bob"), help="[default: by FILE's ending: .h5, .txt or .csv]")
@_experiment_options
def verify(**given: Any) -> None:
    """Score every pair, and give the EER and the FNMR at each FMR.

    DATA is a folder of images, a manifest, a feature file, or your own features as .npz, .npy or .mat.
    """
    _evaluate(task="verify", **given)


@command()
@option("--train", type=CommaList(int), help="Enrol this many random images of each identity, such as 1,2,3,4.")
@_draw_options
@option("--cross-session", is_flag=True, help="Enrol each hand's first visit, and search with the later ones.")
@_experiment_options
def identify(cross_session: bool, **given: Any) -> None:
    """Give rank-1, the CMC, and the FNIR and threshold at each FPIR.

    The default is --cross-session if DATA has capture sessions, and otherwise --train 1.
    """
    if (given["train"] is not None) + (given["folds"] is not None) + cross_session > 1:
        raise InputError("give only one of --train, --folds and --cross-session")
    _evaluate(task="identify", pairs="cross-session" if cross_session else None, **given)


@command()
@option("--preset", type=choice(*options.PRESETS), default="palm", show_default=True, help="What the images show.")
@option("--roi", type=choice("palm"), help="Make whole hands, and find their palms.")
@options.method_option("lobp for palms, wdolbp for veins")
@group(options.seed_option, options.run_options)
def demo(preset: str, roi: str | None, method: list[str] | None, seed: int, **given: Any) -> None:
    """Make synthetic hands and verify every pair. It needs no data, and keeps none."""
    from fastlbp.datasets.synthetic import write_database

    if roi and preset == "vein":
        raise InputError("--roi palm cannot be combined with --preset vein")
    kind, identities = ("hands", 12) if roi else ("palms", 60) if preset == "palm" else ("veins", 20)
    click.echo(f"Making synthetic {kind} of {identities} identities. They say nothing about real accuracy.", err=True)
    given["no_cache"] |= given["cache"] is None
    with tempfile.TemporaryDirectory(prefix="fastlbp-") as folder:
        source = write_database(Path(folder, "synthetic"), kind, identities, 4, seed=seed)
        usual = "wdolbp" if preset == "vein" else "lobp"
        _report(fastlbp.evaluate(source, method or usual, intervals=None, **keywords(given)))


@command()
@_sources
@option("--far", type=CommaList(float), default="1e-4,1e-6", show_default=True, help="Give the TAR at these FARs.")
@option("--name", "names", multiple=True, callback=by_name(str), metavar="OLD=NEW", help="Rename a method or database.")
@option(
    "--pairs",
    type=CommaList(repeats=True),
    help="The pairs for the EER and TAR: all, cross-session or best-template; or one for each DATA.  [default: all]",
)
@option("--train", type=int, help="For rank-1, enrol this many random images.  [default: the first visit, or 1]")
@group(_draw_options, options.out_options, _system_options(for_each_database=True))
def benchmark(sources: tuple[Path, ...], method: Any, **given: Any) -> None:
    """Make a paper's table of each method's rates, size and speed on each database."""
    _check_report(given, sources)
    _report(fastlbp.benchmark(sources, method, **keywords(given)))


@command()
@argument("paper", type=choice("lobp", "wdolbp"))
@group(_sources, options.seed_option, options.out_options, options.pictures_option)
@group(options.image_options, options.dataset_options, options.run_options, options.scale_options)
def reproduce(paper: str, sources: tuple[Path, ...], **given: Any) -> None:
    """Run a paper's experiments on each database, and say which of its claims held."""
    _check_report(given, sources)
    _report(fastlbp.reproduce(paper, sources, **keywords(given)))


@command()
@argument("files", metavar="SCORES...", type=FILE, nargs=-1)
@option("--genuine", type=FILE, metavar="FILE", help="A list of genuine scores, with any file name.")
@option("--impostor", type=FILE, metavar="FILE", help="The list of impostor scores that goes with --genuine.")
@option("--columns", metavar="A,B", help="What each column holds, as in genuine,-,-,score.  [default: by the header]")
@option(
    "--direction",
    type=choice("distance", "similarity"),
    help="What the scores are. To say it for only one file, write FILE:distance.  [default: by the format]",
)
@option("--names", type=CommaList(str), help="A name for each result.  [default: from the files]")
@option("--intervals", is_flag=True, help="Add 95% intervals.  [default: on with several files]")
@group(options.out_options, options.threads_option, options.seed_option, options.json_option)
def rates(files: tuple[Path, ...], intervals: bool, **given: Any) -> None:
    """Give the EER and the FNMR at each FMR from score files.

    SCORES are exports of `verify`, PyEER's two lists, bob's files, or tables with a header such as genuine,score.
    """
    _check_report(given, [])
    own = {name: given[name] for name in ("genuine", "impostor", "columns", "direction", "names", "seed")}
    paths = [file_and_word(str(file)) for file in files]
    rating = fastlbp.rate_files(paths, intervals=True if intervals or given["out"] else None, **own)
    if intervals and not any(file["identities"] for file in rating.files):
        raise InputError("--intervals needs the identities of each pair, and no file gives them")
    _report(rating)


@command()
@_source
@option("--method", metavar="NAME", help="The method that looks for wrong labels.  [default: elastic]")
@group(options.image_options, options.dataset_options, options.run_options, options.scale_options)
def inspect(source: Path, method: str | None, **given: Any) -> None:
    """Find flawed captures, duplicates, odd sizes and likely wrong labels."""
    if method and "," in method:
        raise InputError("inspect takes one --method")
    _report(fastlbp.inspect(source, method, **keywords(given)))


@command()
@_source
@option("-o", "--out", "--output", required=True, type=FILE, help="The feature file to write.")
@options.data_options
def extract(source: Path, out: Path, method: Any, **given: Any) -> None:
    """Write the features of a folder or a manifest to an HDF5 file."""
    from fastlbp.methods.choice import method_names
    from fastlbp.resources import format_size
    from fastlbp.store.reader import Reader

    dataset = (reader := Reader(**keywords(given))).dataset(source)
    methods = reader.methods(method, dataset.preset, dataset.roi.size)
    reader.announce(reader.extract(dataset, methods, out))
    file, size = format_filename(out), out.stat().st_size
    names = list(method_names(methods, dataset.preset, dataset.roi.size).values())
    document = {"dataset": click.get_current_context().meta["dataset"], "file": file, "bytes": size, "methods": names}
    echo(document, f"Wrote {', '.join(names)} to {file}: {format_size(size)}")


@command()
@_source
@option("-o", "--out", required=True, type=FILE, metavar="DIR", help="A new or empty folder.")
@group(options.roi_options, options.dataset_options, options.run_options)
def roi(source: Path, out: Path, **given: Any) -> None:
    """Write the ROIs, their manifest, and contact sheets on which to check them.

    DATA is a database, any other folder of images, or one image. The sheets show the most doubtful ROIs first.
    """
    from fastlbp.report.text import listed

    export = fastlbp.export_rois(source, out, **keywords(given))
    manifest, sheets = format_filename(export.manifest), list(map(format_filename, export.sheets))
    failed = [{"image": name, "reason": in_options(reason)} for name, reason in export.failed.items()]
    lines = [f"Wrote {manifest}. ROIs: {export.written:,}. Contact sheets: {len(sheets):,}."]
    lines += listed("Failed", [f"{one['image']}: {one['reason']}" for one in failed], 5, "failed.txt")
    echo({"manifest": manifest, "images": export.written, "failed": failed, "sheets": sheets}, "\n".join(lines))


@command()
@argument("image", type=FILE)
@option("-o", "--out", type=click.Path(), help="A .png file, or a folder.  [default: NAME-METHOD.png in this folder]")
@group(options.method_option("lobp"), options.image_options, options.run_options)
def show(image: Path, out: str | None, method: Any, **given: Any) -> None:
    """Draw each step from one image to its ROI, and to a method's features."""
    file, stages = fastlbp.draw_stages(image, method, out or ".", **keywords(given))
    echo({"file": format_filename(file), "stages": stages}, f"Wrote {format_filename(file)}")


@command()
@argument("action", type=choice("info", "clear"))
@group(options.cache_option, options.json_option)
def cache(action: str, cache: Path | None, as_json: bool) -> None:
    """Show or clear the cache of features and of unfinished runs."""
    from fastlbp.resources import format_size
    from fastlbp.store.cache import CacheFolder

    folder = CacheFolder(cache)
    sizes = [status.st_size for status in folder.contents().values()]
    name, held = format_filename(folder.path), f"{len(sizes):,} files, {format_size(sum(sizes))}"
    if clears := action == "clear":
        folder.clear()
    text = f"Removed {held} from {name}" if clears else f"{name}: {held} (limit {format_size(folder.limit)})"
    echo({"path": name, "files": len(sizes), "bytes": sum(sizes), "limit": folder.limit, "cleared": clears}, text)


@command("compile")
@group(options.method_option("all"), options.set_option)
@option("--preset", type=choice(*options.PRESETS), help="What the images will show.  [default: both]")
@option("--size", type=int, default=128, show_default=True, help="The side of an ROI, in pixels.")
@options.json_option
def compile_kernels(method: list[str] | None, as_json: bool, **given: Any) -> None:
    """Compile the methods' kernels now, so that no later run has to wait."""
    folder = format_filename(fastlbp.compile(method, **given))
    echo({"path": folder}, f"The compiled kernels are in {folder}")


COMMANDS = (demo, verify, identify, benchmark, reproduce, rates, inspect, extract, roi, show, cache, compile_kernels)
