"""The templates of a gallery in memory: whose they are, how they are searched, and the risk that they carry."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array, LazyRows, digest_of, round_up
from fastlbp.datasets.labels import name_key, plain_name
from fastlbp.errors import InputError
from fastlbp.gallery.risk import (
    MODELLED_IDENTITIES,
    MOST_DECOYED,
    MOST_SEARCHED,
    Decoys,
    Risk,
    at_full_weight,
    coarseness_margin,
    decoy_distances,
    evenly,
    has_decoys,
)
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers import Matcher, Packed
from fastlbp.matching.reducers import NearestNonMated
from fastlbp.matching.screen import ENROLMENT_SHARE, MOST_UNSCREENED, Screen, screen_for
from fastlbp.matching.search import References
from fastlbp.matching.tiles import Rows, Scorer
from fastlbp.matching.vectors import PackedBitMatcher
from fastlbp.matching.walk import walk
from fastlbp.methods.coding import CodingMethod
from fastlbp.resources import Run

BLOCK_ROWS = 128  # are packed, and stored in a file, together
# The digests of a template's ROI and of its image file, by which the feature cache is cleared of them.
DIGESTS = np.dtype([("roi", "<u8"), ("file", "V16")])
# A template, its distance to the nearest template of another identity, and the row of that one.
NEAREST = np.dtype([("row", "<i8"), ("distance", "<f8"), ("other", "<i8")])

_NO_ROW = -1
_MANY = 1 << 10  # rows, for which a matcher packs its gallery
_PACKING_BYTES = 1 << 26
_SCORES_A_BATCH = 1 << 22
_PROBES_A_BATCH = 32, 1024
_SPOT_CHECKS = 4


class Labels(NamedTuple):
    """What is known of some templates. Each array has one entry for each."""

    identities: Array
    images: Array  # their names
    digests: Array  # DIGESTS
    failed: Array  # those that match nothing, which only a gallery of given features has
    keys: Array  # a hash of each identity's `name_key`, or 0 until it is needed

    @classmethod
    def of(cls, identities: Any, images: Any, rois: Any = 0, files: Any = b"") -> "Labels":
        columns = [one if isinstance(one, np.ndarray) else np.array(one, object) for one in (identities, images)]
        digests = np.zeros(count := len(images), DIGESTS)
        digests["roi"], digests["file"] = np.array(rois, np.uint64), np.array(files, "S16").view("V16")
        return cls(columns[0], columns[1], digests, np.zeros(count, bool), np.zeros(count, np.uint64))

    def take(self, rows: Array | slice) -> "Labels":
        return Labels(*(column[rows] for column in self))

    @classmethod
    def joined(cls, parts: list["Labels"]) -> "Labels":
        identities, images, digests, failed, keys = zip(*parts, strict=True)
        return cls(
            np.concatenate(identities, dtype=object),
            np.concatenate(images, dtype=object),
            np.frombuffer(b"".join(part.data for part in digests), DIGESTS),  # NumPy joins records slowly
            np.concatenate(failed),
            np.concatenate(keys),
        )


class Members:
    """The templates of a gallery, in rows with no gaps. Once packed, they are held only in the kernels' layout."""

    _spelling: Callable[[str], str] = staticmethod(plain_name)  # held names that differ in this are different people

    def __init__(self, references: References, labels: Labels, run: Run | None = None) -> None:
        """Search some features where they are, which may be on disk."""
        self.matcher, self.labels, self.run = references.matcher, labels, run or Run()
        self.normalised = references.comparison.normalize
        self.changed = np.empty(0, np.int64)  # the rows that a file has yet to store
        self.references = self._distance = references
        self._room: Packed | None = None
        self._nearest, self._nearest_is_sure = np.empty(0, NEAREST), False
        self._thresholds: dict[tuple[float, int | None], float] = {}

    @classmethod
    def empty(cls, comparison: Comparison, like: Array) -> "Members":
        """Start with no rows, for a file whose templates are scored as `like` is."""
        matcher, (scored,) = comparison.matcher(like)
        references = References(comparison, matcher.sized(_MANY, _MANY), scored[:0], Rows.whole(scored[:0]), None)
        members = cls(references, Labels.of([], []))
        members._spelling = str  # release 0.2.0 enrolled "12" and a full-width "12" as two people
        members.relabel(members.labels)
        return members

    def pack(self) -> None:
        """Take a copy of the features, packed for many searches."""
        rows, cohort = self.references.rows, self.references.cohort
        self.matcher = self.matcher.sized(max(len(rows), _MANY), max(len(rows), _MANY))
        matcher = self.references.screen or self.matcher
        self.run.require(len(rows) * matcher.packed_bytes, f"a gallery of {len(rows):,} images")
        self._room = matcher.gallery(rows.take(slice(1)).load()).room_for(len(rows))
        for block in rows.blocks(round_up(1 + _PACKING_BYTES // matcher.packed_bytes, matcher.lanes)):
            values = rows.take(block).load()
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise InputError("the gallery's features hold NaN or infinity")
            _copy(matcher.gallery(values), self._room.cut(block.start, block.stop))
        self.references = self._distance = self.references._replace(
            comparison=replace(self.references.comparison, cohort=None),
            matcher=matcher,
            rows=replace(
                rows, source=_Unpacked(matcher, self._room, self._distance.like, len(rows)), packed=self._room
            ),
            cohort=cohort and replace(cohort, source=np.array(cohort.source)),
        )

    def copy(self) -> "Members":
        """Give members that can be changed while these are searched."""
        other = copy.copy(self)
        other._make_room(len(self))
        other.relabel(self.labels)
        other.changed = self.changed[:0]
        other._distance = self._distance._replace(rows=Rows.whole(self._distance.like))
        return other

    def __len__(self) -> int:
        return len(self.labels.identities)

    @cached_property
    def references(self) -> References:
        ids = (np.cumsum(self.first_rows == np.arange(len(self))) - 1)[self.first_rows]
        rows = Rows(self._templates(), np.arange(len(self)), self.labels.failed, ids, packed=self._room)
        return self._distance.with_rows(rows, self.run)

    @property
    def ids(self) -> Array:
        """Each row's identity, as a number from 0."""
        assert self.references.rows.ids is not None
        return self.references.rows.ids

    def templates(self, rows: Array) -> Array:
        return self.references.rows.take(rows).load()

    def _templates(self) -> "_Unpacked":
        return _Unpacked(self._distance.matcher, self._room, self._distance.like, len(self))

    # Names

    @cached_property
    def first_rows(self) -> Array:
        """For each row, the first row of its identity."""
        return self._first_among(slice(None))

    @cached_property
    def _keys(self) -> Array:
        names, keys = self.labels.identities, self.labels.keys
        keys[keys == 0] = _keys_of(names[keys == 0].tolist())
        return keys

    def _first_among(self, rows: Array | slice) -> Array:
        """For each of some rows, give the place among them at which its identity first occurs."""
        names, keys = self.labels.identities[rows], self._keys[rows]
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        first = first[groups]
        # Given labels, and the files of release 0.2.0, can hold "Ann" and "ann" as two people. Those stay apart.
        by_spelling: dict[str, int] = {}
        for row in np.flatnonzero(names != names[first]).tolist():
            by_spelling.setdefault(self._spelling(str(names[first[row]])), first[row])
            first[row] = by_spelling.setdefault(self._spelling(str(names[row])), row)
        return first

    def identities(self, rows: Array | slice = slice(None)) -> list[Any]:
        """Give the identity of each of some rows, in the spelling with which it was first enrolled."""
        return list(self.labels.identities[self.first_rows[rows]].tolist())

    def rows_of(self, name: str) -> Array:
        """Find the templates of an identity, however its name is typed. Among similar names, the spelling decides."""
        first_rows, rows = self.first_rows, np.flatnonzero(self._keys == _keys_of([name]))
        for spelling in (plain_name, str):
            if len(np.unique(first_rows[rows])) > 1:
                rows = rows[[spelling(str(held)) == spelling(name) for held in self.identities(rows)]]
        return rows

    def known_among(self, names: list[str]) -> dict[str, Array]:
        """Find the templates of those of many names that are enrolled."""
        keys = _keys_of(names)
        known = np.isin(keys, self._keys[np.isin(self._keys, keys)])  # `isin` is quick only if its second set is small
        return {name: rows for name in np.array(names, object)[known] if len(rows := self.rows_of(name))}

    # Scores

    @property
    def _screen(self) -> Screen | None:
        """Features that are searched where they are serve one search only, and are not screened."""
        return self.references.screen if self._room else None

    def search(
        self,
        templates: Array,
        k: int,
        among: Array | None,
        run: Run,
        exhaustive: bool = False,
        limit: float | None = None,
    ) -> list[tuple[Array, Array]]:
        """Give the distances and the rows of each probe's `k` nearest identities, in all rows or `among` some.

        `limit` is a threshold that `margin` will lower. That depends on the nearest row, which a screen may miss.
        So a probe that would be accepted with one margin and not with another is searched again in full.
        """
        references, probes = self.references, self.references.probes(templates, run)
        references = references if among is None else references.among(among)
        screened = not exhaustive and among is None and self._screen is not None
        nearest = references.nearest(probes, k, True, run, exhaustive=not screened)
        if screened and limit is not None:
            accepted = np.flatnonzero(nearest.distances[:, 0] <= limit)
            margins = np.array([self._largest_margin(templates[probe : probe + 1]) for probe in accepted])
            if len(again := accepted[nearest.distances[accepted, 0] > limit - margins]):
                nearest.distances[again], nearest.indices[again] = references.nearest(probes.take(again), k, True, run)
        return [
            (distances[distances < np.inf], references.rows.index[places[distances < np.inf]])
            for distances, places in zip(*nearest, strict=True)
        ]

    def nearest_earlier(self, rows: Array, k: int, exhaustive: bool = False) -> tuple[Array, Array]:
        """For each of some rising rows, give the distances and rows of the `k` nearest earlier ones of other hands.

        Where there are fewer, the distance is infinite.
        """
        distances, others = np.full((len(rows), k), np.inf), np.zeros((len(rows), k), np.int64)
        scored = (one for batch in self.batches(rows) for one in self._earlier_scores(batch, exhaustive))
        for place, (listed, scores) in enumerate(scored):
            near = _lowest(scores, k)
            distances[place, : len(near)], others[place, : len(near)] = scores[near], listed[near]
        return distances, others

    def _earlier_scores(self, rows: Array, exhaustive: bool) -> Iterator[tuple[Array, Array]]:
        """For each of a batch of rows, give earlier rows of other identities, and its distances to those."""
        members, ids = self.references.rows, self.ids
        if exhaustive or rows[-1] <= MOST_UNSCREENED or not (screen := self._screen):
            for row, scores in zip(rows.tolist(), self.scores(rows, slice(rows[-1] + 1)), strict=True):
                yield (listed := np.flatnonzero(ids[:row] != ids[row])), scores[listed]
            return
        earlier = members.take(slice(rows[-1]))

        def barred(probe: int) -> Array:
            rows_barred = earlier.failed | (earlier.ids == ids[rows[probe]])
            rows_barred[rows[probe] :] = True
            return rows_barred

        lists = screen.short_lists(members.take(rows), earlier, ENROLMENT_SHARE, barred)
        for row, listed in zip(rows.tolist(), lists, strict=True):
            # Large masks can put every template on the list, so it is scored in parts.
            parts = [listed[first : first + MOST_UNSCREENED] for first in range(0, len(listed), MOST_UNSCREENED)]
            yield listed, np.concatenate([[], *(self.scores(np.array([row]), part)[0] for part in parts)])

    def pair_ns(self, exhaustive: bool = False) -> float:
        """Say roughly how many nanoseconds `nearest_earlier` takes for each pair."""
        screen = None if exhaustive else self._screen
        return screen.rough_ns + ENROLMENT_SHARE * screen.pair_ns if screen else self.matcher.pair_ns

    def scores(self, rows: Array, columns: Array | slice) -> Array:
        """Score some of the templates against others. A slice must start at 0."""
        members = self.references.rows
        others = members.take(columns) if isinstance(columns, slice) else replace(members.take(columns), packed=None)
        matcher = self.matcher if others.packed is None else self.references.matcher
        return Scorer(matcher, members.take(rows)).score(others, len(rows), len(rows))

    def batches(self, rows: Array) -> list[Array]:
        """Split rows into as many at a time as may be scored against the whole gallery."""
        step = int(np.clip(_SCORES_A_BATCH // max(len(self), 1), *_PROBES_A_BATCH))
        return [rows[first : first + step] for first in range(0, len(rows), step)]

    def nearest_strangers(self, rows: Array) -> Array:
        """Search some templates as strangers, with their own identity left out.

        This is never screened. A near stranger that was missed would raise the threshold, and so admit others.
        """
        members, reducer = self.references.rows, NearestNonMated(self.ids[rows], self.ids)
        walk(self.references.matcher, replace(members.take(rows), packed=None), members, reducer, self.run)
        nearest = np.empty(len(rows), NEAREST)
        nearest["row"], nearest["distance"] = rows, reducer.distances
        nearest["other"] = np.where(reducer.distances < np.inf, reducer.rows, _NO_ROW)
        return nearest

    # Risk

    @cached_property
    def usable(self) -> Array:
        return np.flatnonzero(~self.references.rows.failed)

    @property
    def nearest(self) -> Array:
        """The nearest stranger of each of a sample of the templates. Each change updates the few that it affects."""
        if not self._nearest_is_sure:
            self._resample(self._nearest if self._scored_alike() else self._nearest[:0])
        return self._nearest

    @nearest.setter
    def nearest(self, stored: Array) -> None:
        self._nearest, self._nearest_is_sure = stored, False

    def _scored_alike(self) -> bool:
        """Say whether the release that stored the nearest strangers gave the distances that this one gives."""
        pairs = np.sort(self._nearest[self._nearest["other"] != _NO_ROW], order="distance")
        if (self.ids[pairs["row"]] == self.ids[pairs["other"]]).any():
            return False
        pairs = pairs[evenly(len(pairs), _SPOT_CHECKS)]
        now = self.scores(pairs["row"], pairs["other"]).diagonal() if len(pairs) else np.empty(0)
        return bool(np.allclose(now, pairs["distance"], rtol=1e-4, atol=0))

    def _resample(self, known: Array) -> None:
        # The rows with the lowest digests are a fair sample, which changes little when the gallery does.
        rows = self.usable[_lowest(self.labels.digests["roi"][self.usable], MOST_SEARCHED)]
        known = known[:0] if self.normalised else known[np.isin(known["row"], rows)]
        nearest = np.concatenate([known, self.nearest_strangers(np.setdiff1d(rows, known["row"]))])
        self._nearest, self._nearest_is_sure = nearest[np.argsort(nearest["row"])], True

    def _decoyed(self) -> Array | None:
        """Give the templates that decoys are made of, or None if there can be no decoys."""
        if self.normalised or not has_decoys(self.matcher.method) or not len(self.usable):
            return None
        return self.templates(self.usable[evenly(len(self.usable), MOST_DECOYED)])

    @cached_property
    def _usual_decoy_distance(self) -> float | None:
        templates = self._decoyed()
        return None if templates is None else float(np.median(decoy_distances(self.matcher, templates).mean(1)))

    @cached_property
    def _usual_rows(self) -> set[int]:
        """The rows that `margin` has already found to be of the gallery's usual texture."""
        return set()

    def margin(self, template: Array, row: int) -> float:
        """Say how much lower a measured threshold must be for one template against a row, if both are coarse."""
        if (usual := self._usual_decoy_distance) is None or row in self._usual_rows:
            return 0
        enrolled = self.templates(np.array([row]))
        if not coarseness_margin(self.matcher, at_full_weight(enrolled), usual):  # a lower weight only lessens it
            self._usual_rows.add(row)
            return 0
        return coarseness_margin(self.matcher, np.concatenate([template, enrolled]), usual)

    def _largest_margin(self, template: Array) -> float:
        """Give a bound on a template's margin against any row."""
        usual = self._usual_decoy_distance
        return 0 if usual is None else coarseness_margin(self.matcher, at_full_weight(template), usual)

    def measured_risk(self, modelled: float = MODELLED_IDENTITIES) -> Risk:
        """Decoys have a say if there are fewer identities than `modelled`."""
        identities, nearest = int(np.count_nonzero(np.bincount(self.ids[self.usable]))), self.nearest
        templates = self._decoyed() if identities < modelled else None
        decoys = None if templates is None else Decoys.of(self.matcher, templates)
        return Risk.of(len(self.usable), identities, nearest["distance"], self.ids[nearest["row"]], decoys)

    @cached_property
    def current_risk(self) -> Risk:
        return self.measured_risk()

    def threshold(self, rate: float, claimed: int | None = None) -> float:
        """Give the threshold of a search, or of a claim to an identity that has `claimed` templates."""
        if (rate, claimed) not in self._thresholds:
            model = self.current_risk
            value = model.threshold(rate) if claimed is None else model.claim_threshold(rate, claimed)
            self._thresholds[rate, claimed] = value
        return self._thresholds[rate, claimed]

    # Changes

    def add(self, labels: Labels, templates: Array) -> None:
        """Append templates, and bring the nearest strangers up to date."""
        templates, known = self.references.scorable(templates), self.nearest.copy()
        new = np.arange(len(self), len(self) + len(templates))
        self.changed, first_rows = np.append(self.changed, new), np.append(self.first_rows, new)
        self.relabel(Labels.joined([self.labels, labels]))
        self.write(new, templates)
        namesakes = np.flatnonzero(np.isin(self._keys, self._keys[new]))
        first_rows[namesakes] = namesakes[self._first_among(namesakes)]
        self.first_rows = first_rows
        known = known[:0] if len(new) > MOST_SEARCHED else known
        for rows in self.batches(new) if len(known) else ():
            # Only a screened gallery gives some of its templates more quickly than it scores them all.
            scores = (
                self.scores(rows, known["row"]) if self._screen else self.scores(rows, slice(None))[:, known["row"]]
            )
            scores[self.ids[rows, np.newaxis] == self.ids[known["row"]]] = np.inf
            nearer = scores.min(axis=0) < known["distance"]
            known["distance"][nearer], known["other"][nearer] = scores.min(0)[nearer], rows[scores.argmin(0)[nearer]]
        self._resample(known)

    def drop(self, rows: Array) -> None:
        """Take distinct rows out. The last rows fill the gaps."""
        count, known = len(self), self.nearest.copy()
        source = np.arange(count - len(rows))
        gaps = np.sort(rows[rows < len(source)])
        source[gaps] = np.setdiff1d(np.arange(len(source), count), rows)
        moved = self.templates(source[gaps])
        self.changed = np.concatenate([self.changed, gaps, np.arange(len(source), count)])
        self.relabel(self.labels.take(source))
        self.write(gaps, moved)
        places = np.full(count + 1, _NO_ROW)  # the last place is that of `_NO_ROW` itself
        places[source] = np.arange(len(source))
        known["row"], known["other"] = places[known["row"]], places[known["other"]]
        self._resample(known[(known["row"] != _NO_ROW) & (known["other"] != _NO_ROW)])

    def relabel(self, labels: Labels) -> None:
        """Have one row for each of these labels. The templates of new rows must then be given to `write`."""
        self.labels, self._thresholds = labels, {}
        for name in [name for name in vars(self) if isinstance(vars(Members).get(name), cached_property)]:
            delattr(self, name)

    def write(self, rows: Array, templates: Array) -> None:
        """Put templates in some rows, in rising order. Only the blocks that hold those are packed again."""
        if not len(rows):
            return
        if self._room is None:
            self._room = self.matcher.gallery(templates[:1]).room_for(0)
        screen = None if self.normalised else screen_for(self._distance.matcher, templates, len(self))
        if screen and screen is not self._distance.matcher:  # the gallery has grown enough to be screened
            self._room = screen.gallery(self._templates()[: _capacity(self._room)])
            self._distance = self._distance._replace(matcher=screen)
        if len(self) > _capacity(self._room):
            self._make_room(len(self) + len(self) // 4 + BLOCK_ROWS)
        step = round_up(BLOCK_ROWS, self.matcher.lanes)
        for start in (np.unique(rows // step) * step).tolist():
            stop, own = min(start + step, len(self)), slice(*np.searchsorted(rows, [start, start + step]))
            block = templates[own]
            if len(block) < stop - start:
                with np.errstate(all="ignore"):  # the rows that are about to be written may hold anything
                    block = self._templates()[start:stop]
                block[rows[own] - start] = templates[own]
            _copy(self._distance.matcher.gallery(block), self._room.cut(start, stop))
        self.relabel(self.labels)

    def _make_room(self, rows: int) -> None:
        assert self._room is not None
        held, self._room = self._room.cut(0, min(rows, _capacity(self._room))), self._room.room_for(rows)
        _copy(held, self._room.cut(0, _capacity(held)))


class _Unpacked(LazyRows):
    """Templates that are read back from the layout of the kernels, which spares a second copy of them."""

    def __init__(self, matcher: Matcher, packed: Packed | None, like: Array, count: int) -> None:
        self._matcher, self._packed = matcher, packed
        self.shape, self.dtype = (count, *like.shape[1:]), like.dtype

    def __getitem__(self, index: slice | Array) -> Array:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        if isinstance(self._matcher, Screen) and self._packed:
            return self._matcher.templates(self._packed, rows)
        templates = np.zeros((len(rows), *self.shape[1:]), self.dtype)
        if self._packed is None:
            return templates
        lanes, panels = self._packed.lanes, self._packed.by_panel[0]
        values = panels[rows] if lanes == 1 else panels[rows // lanes, ..., rows % lanes]
        if isinstance(method := self._matcher.method, CodingMethod):
            method.packed_bits(templates)[:] = values
            if method.masks:
                templates["weight"] = self._packed.by_row[0][rows]
            return templates
        if isinstance(self._matcher, PackedBitMatcher):
            values = np.unpackbits(values.view(np.uint8), axis=1) if self.dtype == bool else values.view(self.dtype)
        templates[:] = values[:, : self.shape[1]]
        return templates

    def digest(self) -> str:
        return digest_of(self[:])


def _keys_of(names: list[Any]) -> Array:
    # A million names are keyed as one text, if no name has a space at its end or holds the separator.
    text = name_key("/".join(map(str, names)))
    whole = text.isascii() and text.count("/") == len(names) - 1 and " /" not in text and "/ " not in text
    keys = text.encode().split(b"/") if whole else (name_key(str(name)).encode() for name in names)
    return np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(names))


def _lowest(values: Array, count: int) -> Array:
    """Do as `np.argsort(values, kind="stable")[:count]`, without sorting the others."""
    low = (
        np.flatnonzero(values <= np.partition(values, count)[count]) if count < len(values) else np.arange(len(values))
    )
    return low[np.argsort(values[low], kind="stable")[:count]]


def _capacity(room: Packed) -> int:
    return min([len(room.by_panel[0]) * room.lanes, *map(len, room.by_row)])


def _copy(source: Packed, target: Packed) -> None:
    for into, values in zip(target.arrays, source.arrays, strict=True):
        into[:] = values
