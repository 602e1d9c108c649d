"""A gallery's rows together with the non-mated scores that its thresholds come from, kept current as it changes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.risk import MODELLED_IDENTITIES, MOST_DECOYED, MOST_SEARCHED, Decoys, Risk, evenly
from fastlbp.gallery.contents import Contents
from fastlbp.gallery.entries import Entries
from fastlbp.gallery.settings import Settings
from fastlbp.store.gallery_file import NEAREST, GalleryFile, State

_NONE = -1  # in place of a row
_SPOT_CHECKS = 4


class Ledger:
    """For a sample of the templates, it keeps the nearest of another identity. Threads take turns."""

    def __init__(self, file: GalleryFile, settings: Settings) -> None:
        self.file, self.settings, self.contents = file, settings, Contents(file, settings)
        self.nearest = np.empty(0, NEAREST)
        self._lock = threading.RLock()
        self._version: int | None = None  # of the file, as memory has it
        self._vouched = False  # `nearest` is as this release would score it
        self._risk: Risk | None = None  # None until the templates are packed, too
        self._thresholds: dict[tuple[float, int | None], float] = {}

    def close(self) -> None:
        with self._lock:
            self.file.close()
            self.contents, self._version = Contents(self.file, self.settings), None

    @contextmanager
    def reading(self, templates: bool = True) -> Iterator[Contents]:
        """As the file is now. No other process waits for the block."""
        with self._lock:
            if self.file.version() != self._version or (templates and self._risk is None):
                with self.file.transaction():
                    self._catch_up(templates)
            yield self.contents

    @contextmanager
    def writing(self) -> Iterator[Contents]:
        """The changes of the block are kept, all or none."""
        with self._lock:
            try:
                with self.file.transaction(writing=True):
                    self._catch_up(templates=True)
                    version, self._version = self._version, None
                    yield self.contents
                    self.file.write_state(State(self.contents.checksums, self.nearest))
                    self.file.version()  # the file must still be the one that its name leads to
                self._version = version
            finally:
                self._risk = None

    def check(self) -> None:
        with self._lock, self.file.transaction():
            self.file.check()
            fresh = Contents(self.file, self.settings)
            fresh.follow(self.file.state().blocks)
            for number in range(len(fresh.checksums)):
                self.file.part("templates", number, fresh.checksums)

    def _catch_up(self, templates: bool) -> None:
        if (version := self.file.version()) != self._version:
            self._version, self._risk, self._vouched = None, None, False
            blocks, self.nearest = self.file.state()
            self.contents.follow(blocks)
            self._version = version
        if templates and self._risk is None:
            self.contents.pack()
            if not (self._vouched or self._scored_alike()):
                self.nearest = self._searched(self._sample())[0]
            self._vouched, self._thresholds, self._risk = True, {}, self.measured_risk()

    def _scored_alike(self) -> bool:
        """Whether the release that stored the scores gave the distances that this one gives."""
        pairs = self.nearest[self.nearest["other"] != _NONE]
        pairs = pairs[evenly(len(pairs), _SPOT_CHECKS)]
        templates, others = self.contents.templates(pairs["row"]), pairs["other"]
        now = [self.contents.scores_against(templates[k : k + 1], others[k : k + 1])[0] for k in range(len(pairs))]
        return bool(np.allclose(now, pairs["distance"], rtol=1e-4, atol=0))

    @property
    def risk(self) -> Risk:
        """While `reading`; or while `writing`, as it was before the changes."""
        assert self._risk is not None
        return self._risk

    def measured_risk(self, modelled: float = MODELLED_IDENTITIES) -> Risk:
        """With decoys if there are fewer identities than `modelled`."""
        contents, decoys = self.contents, None
        if (identities := int(np.count_nonzero(np.bincount(contents.ids)))) < modelled:
            decoys = Decoys.of(self.settings.matcher, contents.templates(evenly(len(contents), MOST_DECOYED)))
        return Risk.of(len(contents), identities, self.nearest["distance"], contents.ids[self.nearest["row"]], decoys)

    def threshold(self, rate: float, claimed: int | None = None) -> float:
        """For a search, or for the claim of an identity that has so many templates."""
        if (rate, claimed) not in self._thresholds:
            found = self.risk.threshold(rate) if claimed is None else self.risk.claim_threshold(rate, claimed)
            self._thresholds[rate, claimed] = found
        return self._thresholds[rate, claimed]

    def add(self, entries: Entries) -> None:
        count, total = len(self.contents), len(self.contents) + len(entries.templates)
        self.contents.rearrange(np.arange(total), entries)
        if total - count > MOST_SEARCHED:
            self._resample(self.nearest[:0])
            return
        new, (distances, others) = self._searched(np.arange(count, total))
        kept, rows = self.nearest.copy(), self.nearest["row"]
        nearer = distances[rows] < kept["distance"]
        kept["distance"][nearer], kept["other"][nearer] = distances[rows[nearer]], others[rows[nearer]]
        self._resample(np.concatenate([kept, new]))

    def drop(self, rows: Array) -> None:
        """The last rows fill the gaps."""
        count = len(self.contents)
        source = np.arange(count - len(rows))
        source[np.sort(rows[rows < len(source)])] = np.setdiff1d(np.arange(len(source), count), rows)
        self.contents.rearrange(source)
        places = np.full(count + 1, _NONE)  # the last is for `_NONE`
        places[source] = np.arange(len(source))
        kept = self.nearest.copy()
        kept["row"], kept["other"] = places[kept["row"]], places[kept["other"]]
        self._resample(kept[(kept["row"] != _NONE) & (kept["other"] != _NONE)])

    def _sample(self) -> Array:
        """The rows with the lowest digests: a fair sample, which changes little when the gallery does."""
        return np.sort(np.argsort(self.contents.digests()["roi"], kind="stable")[:MOST_SEARCHED])

    def _resample(self, known: Array) -> None:
        rows = self._sample()
        found = np.concatenate(
            [known[np.isin(known["row"], rows)], self._searched(np.setdiff1d(rows, known["row"]))[0]]
        )
        self.nearest = found[np.argsort(found["row"])]

    def _searched(self, rows: Array) -> tuple[Array, tuple[Array, Array]]:
        """The nearest non-mate of each of `rows`; and for every row, the distance and row of the nearest of those."""
        contents, found = self.contents, np.zeros(len(rows), NEAREST)
        distances, others = np.full(len(contents), np.inf), np.full(len(contents), _NONE)
        templates = contents.templates(rows)
        for some in contents.batches(np.arange(len(rows))):
            scores = contents.scores(templates[some])
            scores[contents.ids[rows[some], np.newaxis] == contents.ids] = np.inf
            found["distance"][some], found["other"][some] = scores.min(axis=1), scores.argmin(axis=1)
            nearer = np.flatnonzero(scores.min(axis=0) < distances)
            distances[nearer], others[nearer] = scores.min(axis=0)[nearer], rows[some][scores.argmin(axis=0)[nearer]]
        found["row"], found["other"][found["distance"] == np.inf] = rows, _NONE
        return found, (distances, others)
