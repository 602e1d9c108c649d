"""`evaluate`: from a path or a dataset to the results of any methods, side by side."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fastlbp.datasets.pair_lists import read_pair_list
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.differences import differences
from fastlbp.evaluation.doubts import warnings_of
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import Methods, listed
from fastlbp.report.scores import export_scores, score_files
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import Data, FilePath, Reader, ReadOptions, Source, holds_features
from fastlbp.workflows import series
from fastlbp.workflows.contenders import Distances, named_features, named_scores
from fastlbp.workflows.evaluation import Evaluation
from fastlbp.workflows.joining import aligned, with_gallery
from fastlbp.workflows.measuring import Plan
from fastlbp.workflows.saving import recorded

TASKS = ("verify", "identify")

log = logging.getLogger("fastlbp")


def evaluate(
    data: Data | Sequence[Data],
    methods: Methods = None,
    *,
    task: str | None = None,
    pairs: str | Sequence[str] | None = None,
    pair_list: FilePath | None = None,
    train: int | Sequence[int] | None = None,
    repeats: int = 5,
    folds: int | None = None,
    gallery: Data | None = None,
    sides: str = "together",
    features: Mapping[str, Any] | None = None,
    scores: Mapping[str, Any] | None = None,
    fuse: bool = False,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    degrade: str | Sequence[str] | None = None,
    metric: str | Sequence[str] | None = None,
    p: float | None = None,
    pca: int | float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    intervals: bool | None = True,
    seed: int = 0,
    export: FilePath | None = None,
    export_format: str | None = None,
    **options: Unpack[ReadOptions],
) -> Evaluation[Any]:
    """Verify or identify a database by any methods, with its own ROI and preset.

    Parameters
    ----------
    data : path, Dataset or FeatureSet
        A folder, a manifest or a file of features. With `fuse`, also a list of them.
    methods : method or list of methods, optional
        Names, `Method` objects or functions of one image. The default is LOBP, or all that a file holds.
    task : {"verify", "identify"}, optional
        The default is to identify if `train`, `folds` or `gallery` is given without `pairs`.
    pairs : str or list of str, optional
        Of "all", the default, "cross-session" and "best-template". To identify, only "cross-session".
    pair_list : path, optional
        A file of the only pairs to verify.
    train, repeats, folds
        As in `identify`. With none, the first visits are enrolled, or else one image of each identity.
    gallery : path, Dataset or FeatureSet, optional
        The references, which makes `data` the probes.
    sides : {"together", "apart", "left", "right"}
        Score left and right hands as one database, as two, or one side alone.
    features : dict, optional
        By name, a file of features or an array in the order of the images; or (either, its metric).
    scores : dict, optional
        By name, a score file, a matrix, or a function from two arrays of row numbers to a block of distances;
        or (any of them, "similarity").
    fuse : bool
        Add the result "fusion", of the sum of all the standardised distances.
    sweep : dict, optional
        The values to try for each parameter. They are chosen on half of the identities, and reported on the rest.
    degrade : str or list of str, optional
        Of "blur", "noise", "jpeg", "rotation", "shift" and "cover", each applied to the probes at five levels.
    metric, p, pca, normalize, seed
        As in `verify`. `metric` may be a list.
    cohort : path, Dataset or FeatureSet, optional
        Other hands to normalise by.
    intervals : bool or None
        Add 95% intervals and the paired differences. None does so only where there are methods to compare.
    export, export_format : path and str, optional
        Write every score of one verification; see `export_scores`.
    **options
        `parameters`, a dict of values for the methods that have them; `roi`, `size`, `window`, `preset`, `landmarks`,
        `assess`, `layout` and `pattern` as in `load_dataset`; `manifest` for the rows of an .npy; `cache` and
        `skip_bad` as in `extract`; `memory`, `client`, `checkpoint` and `progress`; and `on_read`, a function that is
        given the `FeatureSet` before the pairs are scored.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> run = fastlbp.evaluate("palms/", ["lobp", "elastic"], pairs="cross-session")
    >>> [result.name for result in run.results], run.differences[0].first
    (['lobp', 'elastic'], 'lobp')
    """
    record = recorded("evaluate", {name: value for name, value in locals().items() if name != "options"} | options)
    reader, distances = Reader(**options), Distances(metric, p, normalize, cohort)
    databases, kinds, grid = listed(data), listed(degrade), series.grid_of(sweep or {})
    identifies = train is not None or folds is not None or (gallery is not None and not pairs and not pair_list)
    task = task or TASKS[identifies]
    _refuse_clashes(task, databases, locals())
    series.check_kinds(kinds)
    if export is not None:
        score_files(Path(export), export_format)

    with keeping_tiles():
        sources = [reader.read(one, methods, grid) for one in databases]
        if gallery is not None:
            sources = [with_gallery(reader.read(gallery, methods, grid), sources[0])]
        sources = aligned(sources) if len(sources) > 1 else sources
        source = sources[0]._replace(
            title=" + ".join(one.title for one in sources), paths=[path for one in sources for path in one.paths]
        )
        reader.announce(found := source.data)
        plan = _plan(task, found, listed(pairs), pair_list, train, folds, gallery is not None)
        plan = replace(plan, repeats=repeats, sides=sides, pca=pca, fuse=fuse, seed=whole_number("seed", seed, 0))

        settings = _settings(sources, reader, distances)
        trials: list[Any] = []
        among: Any = True
        contenders = settings[0]
        if sweep:
            half = series.choosing_half(found, seed)
            (contenders, trials), among = series.swept(settings, grid, found, plan, half, reader.run), ~half
        own = list(dict.fromkeys(one.comparison.method for one in contenders))
        for name, given in (features or {}).items():
            contenders += named_features(name, given, found, reader, distances)
        contenders += [named_scores(name, given, found, reader, distances) for name, given in (scores or {}).items()]
        _check_names(contenders)

        plan = replace(plan, intervals=len(contenders) > 1 if intervals is None else intervals)
        with export_scores(export, export_format, found.labels, found.names) if export else nullcontext() as sink:
            results = plan.results(contenders, found, reader.run, among, sink)
        points = series.degraded(source, own, kinds, plan, reader, distances, among) if kinds else []
    for warning in warnings_of(results):
        log.warning("%s", warning)
    return Evaluation(results, differences(results), trials, points, source, distances.cohort_title, record)


def _refuse_clashes(task: str, databases: list[Data], given: Mapping[str, Any]) -> None:
    if task not in TASKS:
        raise InputError(f"task must be {' or '.join(TASKS)}, not {task!r}")
    if not databases or (len(databases) > 1 and not given["fuse"]):
        raise InputError("give one database, or several with fuse=True")
    foreign = ("train", "folds") if task == "verify" else ("pair_list", "degrade", "export")
    clashes = [(name, f'task "{task}"') for name in foreign]
    exclusive = {
        "pair_list": ("pairs", "degrade"),
        "gallery": ("train", "folds", "degrade"),
        "degrade": ("features", "scores"),
    }
    clashes += [(name, f"{other}=") for other, names in exclusive.items() if given[other] for name in names]
    clashes += [(name, "several databases") for name in ("gallery", "degrade") if len(databases) > 1]
    clashes += [("pca", "fuse=True")] * bool(given["fuse"])
    for name, other in clashes:
        if given[name] is not None and given[name] not in ({}, [], ()):
            raise InputError(f"{name}= does not go with {other}")
    if given["export_format"] and not given["export"]:
        raise InputError("export_format= belongs to export=")
    if given["degrade"] and holds_features(databases[0]):
        raise InputError("degrade= needs images as the data, and a file of features holds none")


def _plan(
    task: str, data: FeatureSet, pairs: list[Any], pair_list: FilePath | None, train: Any, folds: Any, gallery: bool
) -> Plan:
    if pair_list is not None:
        return Plan([read_pair_list(Path(pair_list), data.names, data.labels)])
    if task == "verify":
        return Plan(pairs or ["cross-session" if gallery else "all"])
    if pairs not in ([], ["cross-session"]):
        raise InputError('an identification takes no pairs= but "cross-session"')
    has_sessions = data.sessions is not None and len(np.unique(data.sessions)) > 1
    across = bool(pairs) or (has_sessions and train is None and folds is None)
    return Plan([], train, folds=folds, across_sessions=across, given_gallery=gallery)


def _settings(sources: list[Source], reader: Reader, distances: Distances) -> list[list[Scores]]:
    """For each setting of a sweep, the methods' contenders on each database."""
    settings: list[list[Scores]] = [[] for _ in sources[0].variants]
    titles = [source.title for source in sources]
    for number, source in enumerate(sources, 1):
        cohorts = distances.cohorts(reader, source.data)
        title = source.title if len(set(titles)) == len(titles) else f"database {number}"
        for contenders, methods in zip(settings, source.variants, strict=True):
            for one in distances.scores(source.data, methods, cohorts):
                contenders.append(one._replace(name=f"{one.name or 'features'} ({title})") if len(sources) > 1 else one)
    return settings


def _check_names(contenders: Sequence[Scores]) -> None:
    names = [(one.name, one.matcher.name) for one in contenders]
    if not names:
        raise InputError("there is nothing to evaluate: give methods, features= or scores=")
    if twice := [name for name, metric in names if names.count((name, metric)) > 1]:
        raise InputError(f"two of the run's methods, features or scores are called {twice[0]}")
