"""Every keyword and option is obeyed or refused under its own name, with each kind of data."""

import inspect
import shutil
from typing import get_args

import numpy as np
import pytest

import fastlbp
from fastlbp import InputError
from fastlbp.cli import main
from fastlbp.keywords import advice, in_options
from tests.cli.running import refusal, run

IMAGES = {"folder", "manifest", "dataset"}
OURS = IMAGES | {"feature set", "feature file"}
ALL = OURS | {"npz", "npy"}
NONE = set()
# These change no result. The tests of the cache, the checkpoints and the cluster show that they are obeyed.
RESOURCES = {"cache", "checkpoint", "client", "progress", "on_read", "threads", "scheduler", "no_cache", "as_json"}

# The keyword, its value, other keywords of the call, and the kinds of data with which it must change the outcome.
# With every other kind it must be refused. A name in capitals stands for one of the `files`.
READING = [
    ("parameters", {"lbp.grid": 2}, {}, IMAGES),
    ("roi", "centroid", {"window": 100}, IMAGES),
    ("window", 100, {}, NONE),
    ("window", 360, {}, NONE),
    ("size", 64, {}, IMAGES),
    ("preset", "vein", {}, IMAGES),
    ("landmarks", "LANDMARKS", {}, IMAGES),
    ("assess", True, {}, IMAGES),
    ("layout", "nonsense", {}, NONE),
    ("pattern", "s1", {}, {"folder"}),
    ("skip_bad", True, {}, IMAGES),
    ("manifest", "OTHER_LABELS", {}, {"npz", "npy"}),
    ("memory", "1kB", {}, NONE),
]
EVALUATE = [
    *READING,
    ("methods", "hog", {}, IMAGES),
    ("task", "identify", {}, ALL),
    ("pairs", "cross-session", {}, ALL),
    ("pairs", "best-template", {"task": "identify"}, NONE),
    ("pair_list", "PAIRS", {}, ALL),
    ("pair_list", "PAIRS", {"pairs": "all"}, NONE),
    ("train", 2, {}, ALL),
    ("train", range(1, 10**12), {}, NONE),
    ("train", 2, {"task": "verify"}, NONE),
    ("folds", 2, {}, ALL),
    ("folds", 2, {"train": 2}, NONE),
    ("repeats", 2, {"train": 2}, ALL),
    ("repeats", 2, {}, NONE),
    ("repeats", 2, {"folds": 2}, NONE),
    ("repeats", 2, {"task": "identify"}, NONE),
    ("gallery", "SAME", {}, ALL),
    ("gallery", "SAME", {"folds": 2}, NONE),
    ("sides", "left", {}, NONE),
    ("split", "1:1", {}, ALL),
    ("split", "1:1", {"pair_list": "PAIRS"}, NONE),
    ("split", "0.5", {}, NONE),
    ("labels", "SESSIONS", {}, NONE),
    ("sessions", "SESSIONS", {}, NONE),
    ("gallery_labels", "SESSIONS", {"gallery": "SAME"}, NONE),
    ("features", {"other": "ROWS"}, {}, ALL),
    ("scores", {"other": "MATRIX"}, {}, ALL),
    ("fuse", True, {"metric": ["chi2", "cosine"]}, ALL),
    ("fuse", True, {}, NONE),
    ("fuse", "min", {"metric": ["chi2", "cosine"]}, NONE),
    ("fuse", {"chi2": 2, "cosine": 1}, {"metric": ["chi2", "cosine"]}, ALL),
    ("fuse", {"hog": 2}, {"metric": ["chi2", "cosine"]}, NONE),
    ("sweep", {"grid": [2, 4]}, {}, IMAGES),
    ("sweep", {"grid": range(10**30)}, {}, NONE),
    ("sweep", {"grid": [2, 4]}, {"parameters": {"grid": 4}}, NONE),
    ("degrade", "shift", {}, IMAGES),
    ("degrade", "shift", {"task": "identify"}, NONE),
    ("degrade", "shift", {"sides": "apart"}, NONE),
    ("metric", "cosine", {}, ALL),
    ("metric", ["chi2", "cosine"], {"methods": [], "features": {"other": "ROWS"}}, ALL),
    ("p", 4, {"metric": "minkowski"}, ALL),
    ("p", 4, {}, NONE),
    ("pca", 3, {"pairs": "cross-session"}, ALL),
    ("pca", 3, {}, NONE),
    ("normalize", "cohort", {"pairs": "cross-session"}, ALL),
    ("cohort", "SAME", {}, NONE),
    ("intervals", True, {}, ALL),
    ("seed", 1, {"intervals": True}, ALL),
    ("seed", 1, {"train": 2}, ALL),
    ("seed", 1, {"split": "1:1"}, ALL),
    ("seed", 1, {}, NONE),
    ("seed", 1, {"task": "identify"}, NONE),
    ("export", "scores.h5", {"task": "identify"}, NONE),
    ("export_format", "bob", {}, NONE),
]
ON_ROWS = [
    ("method", "lbp", {}, NONE),
    ("metric", "cosine", {}, {"rows"}),
    ("p", 4, {}, NONE),
    ("sessions", "SESSIONS", {}, {"rows"}),
    ("subset", list(range(0, 24, 2)), {}, {"rows"}),
    ("gallery", "SAME", {"gallery_labels": "LABELS"}, {"rows"}),
    ("gallery", "ROWS", {"gallery_labels": "LABELS"}, NONE),
    ("gallery", "SAME", {"gallery_labels": "LABELS", "sessions": "SESSIONS"}, NONE),
    ("gallery_labels", "LABELS", {}, NONE),
    ("pca", 3, {"sessions": "SESSIONS"}, {"rows"}),
    ("normalize", "cohort", {"sessions": "SESSIONS"}, {"rows"}),
    ("cohort", "ROWS", {}, NONE),
    ("intervals", True, {}, {"rows"}),
    ("seed", 1, {"intervals": True}, {"rows"}),
    ("seed", 1, {"sessions": "SESSIONS"}, NONE),
    ("memory", "1kB", {}, NONE),
]
# Each function, the kinds of data that it is tried with, and its cases.
TABLE = {
    "evaluate": (ALL, EVALUATE),
    "identify": (
        {"rows"},
        [
            *ON_ROWS,
            ("train", 2, {}, {"rows"}),
            ("folds", 2, {}, {"rows"}),
            ("repeats", 2, {}, {"rows"}),
            ("repeats", 2, {"folds": 2}, NONE),
            ("repeats", 2, {"sessions": "SESSIONS"}, NONE),
        ],
    ),
    "verify": ({"rows"}, [*ON_ROWS, ("pairs", [[0, 1], [0, 9]], {}, {"rows"}), ("export", "scores.h5", {}, NONE)]),
    "load_dataset": (
        {"folder", "manifest"},
        [case for case in READING if case[0] not in ("parameters", "skip_bad", "manifest", "memory")],
    ),
    "extract": ({"dataset"}, [("out", 3, {}, NONE), ("skip_bad", True, {}, IMAGES), ("memory", True, {}, NONE)]),
    # These two read their data as `evaluate` does, so one kind shows that each keyword gets there.
    "inspect": ({"feature file"}, [*READING, ("method", "hog", {}, NONE)]),
    "reproduce": (
        {"all methods"},
        [*READING[1:], ("parameters", {"x": 1}, {}, NONE), ("seed", 1, {}, {"all methods"})],
    ),
}
COMMANDS = {
    "verify": [
        "--repeats 2",
        "--seed 1",
        "--window 100",
        "--title x",
        "--pictures",
        "--export-format bob",
        "--method lbp --method hog",
        "--assess --no-assess",
        "--cache here --no-cache",
    ],
    "identify": ["--repeats 2", "--seed 1", "--cross-session --train 1", "--pairs all"],
    "extract": ["--seed 1", "--manifest labels.csv", "--window 100"],
    "inspect": ["--seed 1", "--method lbp,hog"],
    "reproduce": ["--method lbp", "--title x"],
    "demo": ["--cache here --no-cache", "--roi palm --preset vein"],
    "cache": ["--threads 1"],
}


@pytest.fixture(scope="module")
def files(palm_folder, tmp_path_factory):
    """Six palms in each kind of data, and the other files and arrays that the cases name."""
    root, whole = tmp_path_factory.mktemp("kinds"), fastlbp.load_dataset(palm_folder)
    shutil.copytree(palm_folder, root / "palms")
    for row in np.flatnonzero((whole.labels > np.unique(whole.labels)[5]) | (np.arange(60) % 3 == 0)):
        (root / "palms" / whole.files[row]).unlink()
    data = fastlbp.load_dataset(root / "palms")
    stored = fastlbp.extract(data, "lbp", cache=False)
    (rows,) = stored.features.values()
    fastlbp.extract(data, "lbp", out=root / "lbp.h5", cache=False).close()
    methods = ["lbp", "hog", "wdolbp", "elastic", "elastic-wide"]
    all_methods = fastlbp.extract(data.subset(data.labels <= np.unique(data.labels)[2]), methods, cache=False)
    np.savez(root / "rows.npz", features=rows, labels=data.labels, sessions=data.sessions, paths=data.names)
    np.save(root / "rows.npy", rows)

    def table(name, lines):
        (root / name).write_text("\n".join(lines))
        return root / name

    def manifest(name, labels):
        cells = zip(data.paths, labels, data.sessions, strict=True)
        return table(name, ["path,identity,session", *(",".join(map(str, row)) for row in cells)])

    points = ",".join(f"{30 + 3 * k},{110 - 4 * k + k % 4 * 9}" for k in range(21))
    header = ",".join(["path", *(f"{axis}{k}" for k in range(21) for axis in "xy")])
    return {
        "folder": data.root,
        "manifest": manifest("labels.csv", data.labels),
        "dataset": data,
        "feature set": stored,
        "feature file": root / "lbp.h5",
        "all methods": all_methods,
        "npz": root / "rows.npz",
        "npy": root / "rows.npy",
        "rows": rows,
        "ROWS": rows[:, ::2],
        "MATRIX": fastlbp.cdist(rows, rows, "cosine"),
        "SESSIONS": data.sessions,
        "LABELS": data.labels,
        "OTHER_LABELS": manifest("other.csv", np.roll(data.labels, 1)),
        "PAIRS": table("pairs.txt", [f"{data.names[0]} {name}" for name in data.names[1:]]),
        "LANDMARKS": table("points.csv", [header, *(f"{path},{points}" for path in data.paths)]),
    }


def outcome(function, kind, keywords, files):
    """What a call gives, as plain values that can be compared."""

    def real(value):
        if isinstance(value, dict):
            return {name: real(item) for name, item in value.items()}
        return files[kind] if value == "SAME" else files[value] if isinstance(value, str) and value.isupper() else value

    usual = {"manifest": files["manifest"]} if kind == "npy" else {}
    if function == "evaluate":
        usual |= {"methods": "lbp" if kind in OURS else None, "intervals": False}
    arguments = (files[kind], files["dataset"].labels) if kind == "rows" else (files[kind],)
    if function == "reproduce":
        arguments, usual = ("wdolbp", *arguments), {"preset": "palm"}
    if function == "extract":
        arguments, usual = (*arguments, "lbp"), {"cache": False}
    result = getattr(fastlbp, function)(*arguments, **usual | real(keywords))
    if function in ("load_dataset", "extract"):
        return repr((result, len(result)))
    summary = result.summary()
    summary.get("dataset", {}).pop("computed", None)
    return repr(summary)


@pytest.mark.parametrize(
    ("function", "case"),
    [pytest.param(name, case, id=f"{name}-{case[0]}") for name, (_, cases) in TABLE.items() for case in cases],
)
def test_a_keyword_is_obeyed_or_refused(function, case, files, tmp_path):
    keyword, value, others, obeying = case
    kinds = TABLE[function][0]
    for kind in sorted(kinds - obeying):
        with pytest.raises(InputError, match=rf"\b{keyword}\b|with other parameters|holds lbp, not hog"):
            outcome(function, kind, {**others, keyword: value}, files)
    if keyword == "skip_bad":  # it shows only where a file is unreadable
        damaged = files["dataset"].paths[0]
        shutil.move(damaged, tmp_path / "sound")
        damaged.write_bytes(b"")
    try:
        for kind in sorted(kinds & obeying):
            try:
                without = outcome(function, kind, others, files)
            except InputError:
                without = None
            assert outcome(function, kind, {**others, keyword: value}, files) != without, kind
    finally:
        if keyword == "skip_bad":
            shutil.move(tmp_path / "sound", damaged)


def keywords_of(function):
    """The annotation of each parameter, with those of **options."""
    kinds = {}
    for name, parameter in inspect.signature(getattr(fastlbp, function)).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            kinds |= get_args(parameter.annotation)[0].__annotations__
        elif parameter.default is not parameter.empty and name != "data":
            kinds[name] = parameter.annotation
    return kinds


@pytest.mark.parametrize("function", TABLE)
def test_the_table_has_every_keyword_and_each_refuses_a_value_of_the_wrong_kind(function, files):
    kinds, cases = TABLE[function]
    assert set(keywords_of(function)) - RESOURCES == {case[0] for case in cases}
    for keyword, annotation in keywords_of(function).items():
        wrong = "no" if "bool" in str(annotation) and keyword != "cache" else object()
        with pytest.raises(InputError, match=rf"\b{keyword}\b|features must be"):
            outcome(function, min(kinds), {keyword: wrong}, files)
    with pytest.raises(TypeError, match=rf"^{function}\(\) got an unexpected keyword argument 'memmory'"):
        outcome(function, min(kinds), {"memmory": 1}, files)


def test_extract_takes_a_dataset_and_keeps_no_checkpoint(files):
    with pytest.raises(InputError, match="dataset= must be a Dataset"):
        fastlbp.extract(files["folder"], "lbp")
    with pytest.raises(TypeError, match=r"extract\(\) .* 'checkpoint'"):
        fastlbp.extract(files["dataset"], "lbp", checkpoint="tiles")


@pytest.mark.parametrize(("command", "options"), [(name, case) for name, cases in COMMANDS.items() for case in cases])
def test_an_option_that_does_not_apply_is_refused(command, options, files, tmp_path):
    data = files["folder"]
    arguments = {"extract": [data, "-o", tmp_path / "f.h5"], "reproduce": ["lobp", data], "demo": [], "cache": ["info"]}
    assert options.split()[0] in refusal(command, *arguments.get(command, [data]), *options.split())


@pytest.mark.parametrize("command", ["verify", "identify", "inspect", "reproduce"])
def test_each_option_of_a_command_reaches_its_function(command):
    function = "evaluate" if command in ("verify", "identify") else command
    own = {"out", "title", "pictures", "figure_size", "parts", "method", "cross_session", "source", "sources", "paper"}
    assert {option.name for option in main.commands[command].params} - own - RESOURCES <= set(keywords_of(function))


@pytest.mark.parametrize("path", ["size=64/a.bmp", "size=64", "my size=64 scans", "fuse=True/x", 'a roi="palm" b'])
def test_a_path_in_a_message_stays_as_it_was_typed(path):
    assert f"{path}: " in run("verify", path).stderr
    sentence = advice('window= belongs to roi="centroid"')
    assert in_options(f"{path}: {sentence}").startswith(f"{path}: --window belongs to --roi centroid")


def test_a_keyword_outside_any_advice_is_explained_after_the_message():
    assert in_options("a.bmp: give skip_bad=True.") == "a.bmp: give skip_bad=True. (on the command line: --skip-bad)"
