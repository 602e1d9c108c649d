"""One row of the benchmark: what is timed, against whom, and how right it is."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

FASTEST = "the fastest"  # in a goal, whichever peer that is

_LONG_SECONDS = 1.5


class Peer(NamedTuple):
    """A peer is timed on one thread and on a sample, and is then credited with perfect use of every thread."""

    run: Callable[[], Any]
    scale: float = 1  # the whole job over the sample
    pieces: float = 1  # how many threads the job could use


@dataclass
class Trial:
    run: Callable[[], Any]
    count: int
    unit: str
    peers: dict[str, Peer] = field(default_factory=dict)
    error: Callable[[Any], float] | None = None  # of `run`'s result, against float64
    notes: Callable[[Any], str] | None = None
    lookups: int = 0  # for a pair of bit templates
    once: bool = False  # too long, or too cold, to warm up and repeat


class Case(NamedTuple):
    group: str
    name: str
    prepare: Callable[[Any], Trial]  # given the Inputs
    goal: tuple[str, float] | None = None  # a peer, and the least ratio to it that is aimed at


def seconds(run: Callable[[], Any], budget: float) -> float:
    """Give the best time of some runs, after one to warm up. `rounds` treats fastlbp in the same way."""
    times = [warmed(run)]
    times += [_once(run) for _ in range(rounds(times[0], budget) - 1)]
    return min(times)


def warmed(run: Callable[[], Any]) -> float:
    """The time of a second run. The first may load code, and so tells nothing of how many fit a budget."""
    run()
    return _once(run)


def rounds(first: float, budget: float) -> int:
    return max(2 if budget and first < _LONG_SECONDS else 1, min(10_000, int(budget / first)))


def _once(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
