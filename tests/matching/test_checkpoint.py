import signal

import numpy as np
import pytest

import fastlbp
from fastlbp import FeatureSet
from fastlbp.arrays import PickedRows, ZippedRows, digest_of
from fastlbp.captures.roi import Roi
from fastlbp.experiments.plan import Plan
from fastlbp.matching import walk
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.tiles import Scorer
from fastlbp.resources import Run
from fastlbp.store.cache import CacheFolder
from tests.cli.running import document, run
from tests.faults.processes import die, exit_code, forked, needs_fork

pytestmark = needs_fork

FEATURES = np.random.default_rng(0).poisson(2, (120, 64)).astype(np.uint16)
LABELS = np.arange(120) // 4
NAMES = list(map(str, range(120)))
PAIRS = np.column_stack(np.triu_indices(120, 1))[::7]

CALLS = {
    "verify": lambda features, labels, **more: fastlbp.verify(features, labels, intervals=True, **more).summary(),
    "identify": lambda features, labels, **more: fastlbp.identify(features, labels, folds=2, **more).summary(),
    "pair list": lambda features, labels, **more: fastlbp.verify(features, labels, pairs=PAIRS, **more).summary(),
    "shared": lambda features, labels, metric=None, **more: [
        result.summary()
        for result in Plan(["all", "best-template"], fuse=True).results(
            [Comparison.of(None, name).scores(features) for name in (metric, "euclidean")],
            FeatureSet({}, NAMES, labels, np.arange(120) % 2, None, np.arange(120), "made up", Roi()),
            Run(**more),
        )
    ],
    "search": lambda features, labels, **more: np.array(
        fastlbp.search(features, features, labels=labels, distinct=True, **more)
    ).tolist(),
}


class Jobs:
    """Makes jobs small, counts them, and can end the process before one."""

    def __init__(self, monkeypatch):
        self.done, self.fatal, self.end = 0, None, die
        walk_here, tiles = walk._walk_here, Scorer.tiles

        def counted(*arguments):
            if self.done == self.fatal:
                self.end()
            self.done += 1
            return tiles(*arguments)

        def watched(*arguments):
            with monkeypatch.context() as inside:
                inside.setattr(Scorer, "tiles", counted)
                walk_here(*arguments)

        monkeypatch.setattr(walk, "_JOB_NS", 2000)
        monkeypatch.setattr(walk, "_walk_here", watched)

    def of(self, call):
        self.done = 0
        return call(), self.done

    def kill_after(self, count, call):
        self.done, self.fatal = 0, count
        with forked(call) as child:
            assert exit_code(child) == -signal.SIGKILL
        self.fatal = None


@pytest.fixture
def jobs(monkeypatch):
    return Jobs(monkeypatch)


@pytest.mark.parametrize("name", CALLS)
def test_a_killed_run_goes_on(jobs, tmp_path, name):
    def call():
        return CALLS[name](FEATURES, LABELS, checkpoint=tmp_path)

    right, total = jobs.of(call)
    jobs.kill_after(5, call)
    assert jobs.of(call) == (right, total - 5)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("change", ["one count", "one label", "metric"])
def test_tiles_of_other_inputs_are_never_used(jobs, tmp_path, name, change):
    features, labels = FEATURES.copy(), LABELS.copy()
    features[-1, -1] += change == "one count"
    labels[-1] -= change == "one label"

    def other():
        return CALLS[name](features, labels, metric="cityblock" if change == "metric" else None, checkpoint=tmp_path)

    right = jobs.of(other)
    jobs.kill_after(5, lambda: CALLS[name](FEATURES, LABELS, checkpoint=tmp_path))
    assert jobs.of(other) == right


def test_a_digest_covers_all_that_lazy_rows_give():
    def digests():
        others = FEATURES + (np.arange(64) == 63), FEATURES.view(np.int16), FEATURES.reshape(240, 32)
        picked = [PickedRows([FEATURES], np.array(rows)) for rows in ([0, 1], [1, 0])]
        lazy = [kind([FEATURES, one]) for kind in (PickedRows, ZippedRows) for one in (FEATURES.copy(), *others)]
        return list(map(digest_of, picked + lazy))

    assert digests() == digests() and len(set(digests())) == 10


def test_damaged_tiles_are_computed_again(jobs, tmp_path):
    def call():
        return CALLS["verify"](FEATURES, LABELS, checkpoint=tmp_path)

    right, total = jobs.of(call)
    jobs.kill_after(4, call)
    cut, flipped, reshaped, _ = tmp_path.iterdir()
    cut.write_bytes(cut.read_bytes()[:-30])
    flipped.write_bytes((content := flipped.read_bytes())[:5000] + bytes([content[5000] ^ 1]) + content[5001:])
    reshaped.write_bytes(reshaped.read_bytes().replace(b"'shape': (8", b"'shape': (1", 1))
    assert jobs.of(call) == (right, total - 1)


def test_a_command_keeps_finished_walks_until_it_ends(jobs, palm_folder):
    def call():
        return document("verify", palm_folder, "--method", "lobp,bocv", "--pairs", "best-template,cross-session")[
            "results"
        ]

    def interrupt():
        raise KeyboardInterrupt

    right, total = jobs.of(call)
    jobs.kill_after(total - 1, call)
    assert jobs.of(call) == (right, 1)
    assert CacheFolder().files("tiles-*") == []

    jobs.done, jobs.fatal, jobs.end = 0, total - 1, interrupt
    assert (
        run("verify", palm_folder, "--method", "lobp,bocv", "--pairs", "best-template,cross-session").exit_code == 130
    )
    assert jobs.of(call) == (right, 1)


@pytest.mark.parametrize("options", ["--fuse", "--pairs all,cross-session"])
def test_a_pass_that_several_results_share_resumes(jobs, palm_folder, options):
    def call():
        return document("verify", palm_folder, "--method", "lobp,bocv", *options.split())["results"]

    right, total = jobs.of(call)
    jobs.kill_after(5, call)
    assert jobs.of(call) == (right, total - 5)


def test_another_shift_is_another_input(jobs, palm_folder):
    def call(shift):
        return lambda: document("verify", palm_folder, "--method", "bocv", "--set", f"shift={shift}")["results"]

    right = jobs.of(call(1))
    jobs.kill_after(2, call(2))
    assert jobs.of(call(1)) == right
