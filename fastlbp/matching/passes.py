"""A measurement asks for passes over the pairs. Those that need the same scores are made as one."""

from collections.abc import Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from fastlbp.arrays import ZippedRows
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.fused import FusedMatcher
from fastlbp.matching.reducers.base import Reducer
from fastlbp.matching.reducers.shared import Share, Shared
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

Result = TypeVar("Result")


class Pass(NamedTuple):
    """The arguments of a walk."""

    matcher: Matcher
    probes: Rows
    gallery: Rows | None
    reducer: Reducer

    @property
    def references(self) -> Rows:
        return self.probes if self.gallery is None else self.gallery


Measurement = Generator[Pass, None, Result]


def measured(measurements: Sequence[Measurement[Result]], run: Run) -> list[Result]:
    """Make the passes of the measurements, and give their results."""
    results: dict[int, Result] = {}
    waiting: dict[int, Pass] = {}
    while len(results) < len(measurements):
        for number in sorted(set(range(len(measurements))) - {*results, *waiting}):
            try:
                waiting[number] = next(measurements[number])
            except StopIteration as end:
                results[number] = end.value
        if waiting:
            # Counts wait for the passes that lead up to other counts. The pass that can serve the most leads.
            host = min(waiting.values(), key=lambda one: (one.reducer.takes_any_tile, *_narrowness(one)))
            guests = [waiting.pop(number) for number, one in list(waiting.items()) if one is host or _serves(host, one)]
            walk(*_joined(host, guests), run)
    return [results[number] for number in range(len(measurements))]


def _narrowness(one: Pass) -> tuple[bool, bool, bool]:
    return not isinstance(one.matcher, FusedMatcher), one.gallery is not None, not one.references.grouped


def _layer(host: Pass, guest: Pass) -> int | None:
    """Which of the host's scores are the guest's: −1 for its own, or the number of a part of its fusion."""
    sources = host.probes.source, host.references.source
    layers = [(host.matcher, *sources)]
    if isinstance(host.matcher, FusedMatcher):
        fields = (source.sources for source in sources if isinstance(source, ZippedRows))
        layers += zip(host.matcher.parts, *fields, strict=True)
    wanted = [*map(id, (guest.matcher, guest.probes.source, guest.references.source))]
    return next((number for number, layer in enumerate(layers, -1) if [*map(id, layer)] == wanted), None)


def _same_order(one: Rows, other: Rows) -> bool:
    return np.array_equal(one.index, other.index) and one.grouped == other.grouped


def _serves(host: Pass, guest: Pass) -> bool:
    if _layer(host, guest) is None or type(host.reducer) is not type(guest.reducer):
        return False
    if host.gallery is not None and guest.gallery is None:
        return False
    both = (guest.probes, host.probes), (guest.references, host.references)
    if (host.gallery is None) == (guest.gallery is None) and all(_same_order(*rows) for rows in both):
        return True
    # Someone else's scores need not be symmetric.
    takes_part = guest.reducer.takes_any_tile and (host.matcher.portable or host.gallery is not None)
    return takes_part and all(np.isin(own.index, others.index).all() for own, others in both)


def _joined(host: Pass, guests: list[Pass]) -> Pass:
    if len(guests) == 1:
        return host
    matcher, probes, references = host.matcher, host.probes.plain(), host.references.plain()
    if any(guest.references.grouped for guest in guests) and not references.grouped:
        references = references.by_identity()
    probes = references if host.gallery is None else probes
    layers = [_layer(host, guest) for guest in guests]
    if isinstance(matcher, FusedMatcher):
        matcher = FusedMatcher(matcher.parts, matcher.standards, layered=True)
    shares = [
        Share.of(guest.reducer, layer or 0, guest.probes, guest.gallery, (probes, references))
        for guest, layer in zip(guests, layers, strict=True)
    ]
    return Pass(matcher, probes, None if host.gallery is None else references, Shared(shares))
