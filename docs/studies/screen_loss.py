"""Measures the mates that the screen loses: python -m docs.studies.screen_loss FOLDER[:ROI]... [--size N] [--faiss]"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp.arrays import Array
from fastlbp.gallery.risk import evenly
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.screen import ENROLMENT_SHARE, SEARCH_SHARE, screen_for
from fastlbp.matching.tiles import Rows
from fastlbp.methods.coding import packed_cells

THRESHOLD = 0.345  # a large gallery's own is lower, and so loses fewer
SIDE = 32  # cells, so that a row of one plane is one word
FAISS_STEPS = 2, 1  # in cells, between the bits that faiss is given
_BLOCK = 8192


class Hands(NamedTuple):
    method: fastlbp.Elastic
    templates: Array
    ids: Array

    @classmethod
    def of(cls, source: str) -> "Hands":
        folder, _, roi = source.partition(":")
        data = fastlbp.load_dataset(folder, roi=roi or None)
        method = fastlbp.Elastic(preset=data.preset)
        templates = method.transform(data.images())
        usable = ~method.blank(templates)
        return cls(method, templates[usable], np.unique(data.labels, return_inverse=True)[1][usable])

    def padding(self, start: int, stop: int) -> Array:
        """Give strangers: row r is template r modulo their number, turned upside down and rolled at random."""
        method, rng = self.method, np.random.default_rng(start)
        bits = np.unpackbits(method.packed_bits(self.templates), axis=-1, bitorder="little")
        words = np.packbits(bits[..., ::-1], axis=-1, bitorder="little").view("<u4")
        sources = np.arange(start, stop) % len(words)
        rows = np.zeros(len(sources), self.templates.dtype)
        rows["weight"] = self.templates["weight"][sources]
        down, across = rng.integers(0, SIDE, (2, len(sources)), np.uint32)
        for roll in range(SIDE):
            turned = np.roll(words[sources[down == roll]], roll, axis=-1)
            by = across[down == roll].reshape(-1, 1, 1, 1)
            method.packed_bits(rows)[down == roll] = (turned << by | turned >> (SIDE - by) % SIDE).view(np.uint8)
        return rows

    def padded(self, size: int) -> Array:
        return np.concatenate([self.templates, self.padding(len(self.templates), size)])

    def mates(self, probe: int) -> Array:
        """Find the other templates of a hand that the full search accepts."""
        others = np.setdiff1d(np.flatnonzero(self.ids == self.ids[probe]), probe)
        distances = fastlbp.cdist(self.templates[probe : probe + 1], self.templates[others], method=self.method)[0]
        return others[distances <= THRESHOLD]

    def loss(self, probes: Array, lists: Iterable[Sequence[Array]]) -> tuple[int, Array]:
        """Count the probes' accepted mates. Give the share of them that each of a probe's short lists leaves out."""
        counts = [
            [len(mates := self.mates(probe)), *(len(np.setdiff1d(mates, listed)) for listed in own)]
            for probe, own in zip(probes, lists, strict=True)
        ]
        accepted, *lost = np.sum(counts, axis=0)
        return int(accepted), np.array(lost) / accepted


def screened(hands: Hands, gallery: Array, probes: Array) -> Iterable[Sequence[Array]]:
    """Give each probe's short lists: that of a search and that of an enrolment."""
    screen, rows = screen_for(Comparison(hands.method).matcher(gallery)[0], gallery, len(gallery)), Rows.whole(gallery)
    shares = SEARCH_SHARE, ENROLMENT_SHARE
    lists = [screen.short_lists(rows.take(probes), rows, share, lambda probe: rows.failed) for share in shares]
    return zip(*lists, strict=True)


class Faiss:
    """faiss's exact binary index of the middle of the upright view. A probe is one query for each shift."""

    def __init__(self, method: fastlbp.Elastic, gallery: Array, step: int) -> None:
        import faiss

        self.method, self.step = method, step
        blocks = [self._codes(gallery[first : first + _BLOCK], [(0, 0)]) for first in range(0, len(gallery), _BLOCK)]
        self.codes = np.concatenate(blocks)
        self.index: Any = faiss.IndexBinaryFlat(8 * self.codes.shape[1])
        self.index.add(self.codes)

    def _codes(self, templates: Array, shifts: list[tuple[int, int]]) -> Array:
        bits, reach = self.method.bits(templates)[:, self.method.views // 2], self.method.shift
        cells = [
            bits[..., reach + dy : SIDE - reach + dy : self.step, reach + dx : SIDE - reach + dx : self.step]
            for dy, dx in shifts
        ]
        codes = packed_cells(np.concatenate(cells).reshape(len(shifts) * len(bits), 1, -1))
        return np.pad(codes, ((0, 0), (0, -codes.shape[1] % 64)))  # faiss is quickest with whole cache lines

    def queries(self, probe: Array) -> Array:
        return self._codes(probe, self.method.search().shifts)

    def short_list(self, probe: Array) -> Array:
        """Give as many rows as the screen does, by their least distance over the shifts."""
        size = int(SEARCH_SHARE * self.index.ntotal)
        distances, rows = self.index.search(self.queries(probe), size)
        rows = rows.ravel()[np.argsort(distances, None)]
        return rows[np.sort(np.unique(rows, return_index=True)[1])[:size]]


def faiss_losses(hands: Hands, gallery: Array, indexes: list[Faiss], probes: Array) -> Array:
    return hands.loss(probes, ([one.short_list(gallery[row : row + 1]) for one in indexes] for row in probes))[1]


@click.command()
@click.argument("sources", metavar="FOLDER[:ROI]...", nargs=-1, required=True)
@click.option("--size", default=100_000, help="Pad the gallery to this many templates.")
@click.option("--probes", "most", default=10_000, help="Search with at most this many images of each database.")
@click.option("--faiss", "faiss_probes", default=0, help="Search faiss's index with this many.")
def main(sources: tuple[str, ...], size: int, most: int, faiss_probes: int) -> None:
    """Every image is in the gallery and is a probe. Each ordered pair of one hand's images counts as a mate."""
    table = []
    for source in sources:
        hands = Hands.of(source)
        gallery, probes = hands.padded(size), evenly(len(hands.ids), most)
        accepted, lost = hands.loss(probes, screened(hands, gallery, probes))
        if faiss_probes:
            indexes = [Faiss(hands.method, gallery, step) for step in FAISS_STEPS]
            lost = np.append(lost, faiss_losses(hands, gallery, indexes, evenly(len(hands.ids), faiss_probes)))
        table.append([source, accepted, *(f"{share:.3%}" for share in lost)])
    headers = ["Data", "Mates", "Search", "Enrolment", "faiss, every second cell", "faiss, every cell"]
    click.echo(tabulate(table, headers[: len(table[0])], "github"))


if __name__ == "__main__":
    main()
