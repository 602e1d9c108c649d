"""`demo`, `verify` and `identify`."""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from fastlbp.cli import options
from fastlbp.cli.options import FILE, CommaList
from fastlbp.cli.reporting import Output, report_options
from fastlbp.errors import InputError

_experiment_options = options.group(
    click.option("--pca", type=options.number, metavar="K", help="Components to keep, or a share such as 0.95."),
    click.option(
        "--sides",
        type=options.choice("together", "apart", "left", "right"),
        default="together",
        show_default=True,
        help="Score left and right hands as one database, as two, or one side alone.",
    ),
    click.option("--intervals", is_flag=True, help="Add 95% intervals."),
    report_options,
    options.distance_options,
    options.data_options,
    click.option("--manifest", type=FILE, help="Labels for the rows of an .npy file."),
)


def _subsets(data: Any, sides: str) -> dict[str | None, Any]:
    if sides == "together":
        return {None: None}
    if data.sides is None:
        raise InputError(f"--sides {sides} needs left and right hands told apart, by the layout or a manifest")
    return {side: data.sides == side for side in ("left", "right") if sides in ("apart", side)}


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option(
    "--pairs", type=CommaList(), default="all", show_default=True, help="Of all, cross-session, best-template."
)
@click.option("--export", type=FILE, metavar="FILE", help="Write every score to a new file.")
@click.option(
    "--export-format",
    type=options.choice("hdf5", "pyeer", "bob"),
    help="[default: by the ending of FILE: .h5, .txt or .csv]",
)
@_experiment_options
def verify(
    source: Path,
    pairs: list[str],
    export: Path | None,
    export_format: str | None,
    pca: Any,
    sides: str,
    intervals: bool,
    out: Path | None,
    pictures: bool,
    **shared: Any,
) -> None:
    """The exact EER and FNMR of every pair.

    DATA is a folder, a manifest, a feature file, or other features as .npz or .npy.
    """
    from fastlbp.cli.request import Request
    from fastlbp.evaluation.verification import verify
    from fastlbp.report.scores import export_scores, score_files
    from fastlbp.report.text import verification_documents, verification_text

    request = Request(**shared)
    output = Output(out, pictures, [source])
    if export:
        if export.parent == out:
            export.parent.mkdir(parents=True, exist_ok=True)
        score_files(export, export_format)
    elif export_format:
        raise InputError("--export-format belongs to --export")
    data, dataset = request.load(source)
    hands = output.hands(data, dataset)
    summary = request.describe(data)
    common = {"sessions": data.sessions, "pca": pca, "intervals": intervals or bool(out), "seed": request.seed}
    plans = [
        (side, features, {"pairs": protocol, "subset": subset, **common, **distance, **request.run})
        for features, distance in request.distances(data)
        for protocol in pairs
        for side, subset in _subsets(data, sides).items()
    ]
    if export and len(plans) > 1:
        raise InputError(f"--export takes one method, metric, protocol and side, and this run has {len(plans)} results")
    with export_scores(export, export_format, data.labels, data.names) if export else nullcontext() as sink:
        runs = [(side, verify(features, data.labels, export=sink, **keywords)) for side, features, keywords in plans]
    document = {"dataset": summary, "results": verification_documents(runs, data)}
    request.show(document, verification_text(runs, data))
    if out:
        from fastlbp.report.sections import verification_section

        output.write("Verification", [verification_section(source, data, runs, hands)], document)


@click.command()
@click.argument("source", metavar="DATA", type=FILE)
@click.option("--train", type=CommaList(int), help="Random training images for each identity, such as 1,2,3,4.")
@click.option("--repeats", type=int, default=5, show_default=True, help="Random draws for each --train.")
@click.option("--folds", type=int, help="Cross-validate in this many folds.")
@click.option("--cross-session", is_flag=True, help="Train on the first capture session.")
@_experiment_options
def identify(
    source: Path,
    train: list[int] | None,
    repeats: int,
    folds: int | None,
    cross_session: bool,
    pca: Any,
    sides: str,
    intervals: bool,
    out: Path | None,
    pictures: bool,
    **shared: Any,
) -> None:
    """Rank-1, the CMC and open-set rates.

    The default is --cross-session where DATA has capture sessions, and otherwise --train 1.
    """
    from fastlbp.cli.request import Request
    from fastlbp.evaluation.identification import identify
    from fastlbp.report.text import identification_documents, identification_text

    if (train is not None) + (folds is not None) + cross_session > 1:
        raise InputError("give one of --train, --folds and --cross-session")
    request = Request(**shared)
    output = Output(out, pictures, [source])
    data, dataset = request.load(source)
    hands = output.hands(data, dataset)
    summary = request.describe(data)
    if cross_session and data.sessions is None:
        raise InputError("--cross-session needs capture sessions, and the data have none")
    if train is None and folds is None and not cross_session and len(summary["sessions"]) < 2:
        train = [1]
    common = {"sessions": data.sessions, "pca": pca, "intervals": intervals or bool(out), "seed": request.seed}
    common |= {"train": train, "repeats": repeats, "folds": folds}
    runs = []
    for features, distance in request.distances(data):
        for side, subset in _subsets(data, sides).items():
            found = identify(features, data.labels, subset=subset, **common, **distance, **request.run)
            runs += [(side, result) for result in (found if train else [found])]
    document = {"dataset": summary, "results": identification_documents(runs)}
    request.show(document, identification_text(runs))
    if out:
        from fastlbp.report.sections import identification_section

        output.write("Identification", [identification_section(source, data, runs, hands)], document)


@click.command()
@click.option(
    "--preset", type=options.choice("palm", "vein"), default="palm", show_default=True, help="The kind of hand."
)
@options.method_option("lobp for palms, wdolbp for veins")
@options.run_options
@click.pass_context
def demo(context: click.Context, preset: str, method: list[str] | None, **shared: Any) -> None:
    """Make synthetic hands and verify every pair. It needs no data, and keeps none."""
    from fastlbp.datasets.synthetic import write_database

    kind, identities, paper_method = ("palms", 60, "lobp") if preset == "palm" else ("veins", 20, "wdolbp")
    click.echo(f"Making synthetic {kind} of {identities} identities. They say nothing of real accuracy.", err=True)
    with tempfile.TemporaryDirectory(prefix="fastlbp-") as folder:
        source = write_database(Path(folder, "synthetic"), kind, identities, 4, seed=shared["seed"])
        shared["no_cache"] = shared["cache"] is None
        context.invoke(verify, source=source, method=method or [paper_method], **shared)


COMMANDS = (demo, verify, identify)
