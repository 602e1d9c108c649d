"""The one table of cases, timed by pytest-benchmark. No timing is asserted, only that results are right."""

import cv2
import pytest
from threadpoolctl import threadpool_limits

import fastlbp
from bench import commands, extraction, matching, protocols, scale
from bench.case import rounds, seconds, warmed
from fastlbp.threads import single_threaded

CASES = extraction.CASES + matching.CASES + protocols.CASES + commands.CASES + scale.CASES
_SECONDS_A_CASE = 0.2
_LARGEST_ERROR = {"Extraction": 0.005, "Code maps": 0, "Distances": 1e-5}


@pytest.mark.parametrize("case", [pytest.param(case, id=f"{case.group}: {case.name}") for case in CASES])
def test_case(case, inputs, benchmark):
    budget, threads = 0 if inputs.tiny else _SECONDS_A_CASE, fastlbp.get_num_threads()
    with inputs.exit_stack:
        trial = case.prepare(inputs)
        repeats = 1 if trial.once or inputs.tiny else rounds(warmed(trial.run), budget)
        result = benchmark.pedantic(trial.run, rounds=repeats)

    cv2.setNumThreads(1)
    with threadpool_limits(1), single_threaded():
        peers = {
            name: seconds(peer.run, budget / 2) * peer.scale / max(1, min(threads, peer.pieces))
            for name, peer in trial.peers.items()
        }
    error = float(trial.error(result)) if trial.error else None
    benchmark.extra_info.update(group=case.group, lookups=trial.lookups)
    benchmark.extra_info.update(name=case.name, goal=case.goal, count=trial.count, unit=trial.unit, peers=peers)
    benchmark.extra_info.update(error=error, notes=trial.notes(result) if trial.notes else "")
    assert result is not None
    assert error is None or error <= _LARGEST_ERROR[case.group]
