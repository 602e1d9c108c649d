"""The members of a gallery in memory: their names and templates, how they are searched, and their thresholds."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array, LazyRows, digest_of, round_up
from fastlbp.datasets.labels import name_key, plain_name
from fastlbp.errors import InputError
from fastlbp.gallery.risk import MODELLED_IDENTITIES, Decoys, Risk, at_full_weight, decoy_distances, evenly, has_decoys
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
MOST_SEARCHED = 2000  # templates that are searched as strangers
MOST_DECOYED = 16  # templates that decoys are made of
# The digests of a template's ROI and of its image file, by which it is found in the feature cache.
DIGESTS = np.dtype([("roi", "<u8"), ("file", "V16")])
# A template, its distance to the nearest template of another identity, and the row of that one.
NEAREST = np.dtype([("row", "<i8"), ("distance", "<f8"), ("other", "<i8")])

_NO_ROW = -1
_MANY = 1 << 10  # rows, for which a matcher packs its gallery
_PACKING_BYTES = 1 << 26
_SCORES_A_BATCH = 1 << 22
_PROBES_A_BATCH = 32, 1024
_SPOT_CHECKS = 4
_USUAL_SPREAD = 0.005  # twice the deviation of the decoys' mean distance among the palms of one sensor
_TAIL_PER_MEAN = 4.0  # how much further the nearest strangers move than the decoys' mean does


class Labels(NamedTuple):
    """What is known of some templates. Each array has one entry for each template."""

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


class _Templates(LazyRows):
    """Templates that are held only in the layout of the kernels, and are read back from it when they are indexed."""

    packed: Packed | None = None
    _capacity = 0
    _shared = 0  # how many of the first rows a copy may be using, so that they must not be overwritten

    def __init__(self, matcher: Matcher, like: Array) -> None:
        self.matcher, self.shape, self.dtype = matcher, like.shape, like.dtype

    def __getitem__(self, index: slice | Array) -> Array:
        assert self.packed is not None
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        if isinstance(self.matcher, Screen):
            return self.matcher.templates(self.packed, rows)
        templates = np.zeros((len(rows), *self.shape[1:]), self.dtype)
        lanes, panels = self.packed.lanes, self.packed.by_panel[0]
        values = panels[rows] if lanes == 1 else panels[rows // lanes, ..., rows % lanes]
        if isinstance(method := self.matcher.method, CodingMethod):
            method.packed_bits(templates)[:] = values
            if method.masks:
                templates["weight"] = self.packed.by_row[0][rows]
            return templates
        if isinstance(self.matcher, PackedBitMatcher):
            values = np.unpackbits(values.view(np.uint8), axis=1) if self.dtype == bool else values.view(self.dtype)
        templates[:] = values[:, : self.shape[1]]
        return templates

    def digest(self) -> str:
        return digest_of(self[:])

    def copy(self) -> "_Templates":
        """Give a copy that shares the memory. It takes over the spare rows, so it can grow without moving."""
        # A panel of counts also records its highest count, so its empty lanes cannot be filled during a search.
        used = len(self) if isinstance(self.matcher.method, CodingMethod) else round_up(len(self), self.matcher.lanes)
        other = copy.copy(self)
        other._shared, self._shared = max(self._shared, used), self._capacity
        return other

    def resize(self, count: int) -> None:
        self.shape = count, *self.shape[1:]

    def write(self, rows: Array, templates: Array, matcher: Matcher, step: int, spare: int) -> None:
        """Put templates in some rising rows. Only the blocks of `step` rows that hold those are packed again.

        If all must move to new memory, or to the layout of another `matcher`, they get `spare` rows to grow into.
        """
        if self.packed is None:
            self.matcher, self.packed = matcher, matcher.gallery(templates[:1])
        if matcher is not self.matcher or len(self) > self._capacity or rows[0] < self._shared:
            count = min(len(self), self._capacity)
            held = self.packed.cut(0, count) if matcher is self.matcher else matcher.gallery(self[:count])
            self.matcher, self.packed = matcher, held.room_for(len(self) + spare)
            self._capacity, self._shared = len(self) + spare, 0
            _copy(held, self.packed.cut(0, count))
        step = round_up(step, matcher.lanes)
        for start in (np.unique(rows // step) * step).tolist():
            stop, own = min(start + step, len(self)), slice(*np.searchsorted(rows, [start, start + step]))
            block = templates[own]
            if len(block) < stop - start:
                with np.errstate(all="ignore"):  # the rows that are about to be written may hold anything
                    block = self[start:stop]
                block[rows[own] - start] = templates[own]
            _copy(matcher.gallery(block), self.packed.cut(start, stop))


class Members:
    """The hands of a gallery, with one row for each template. Every cached property is forgotten at a change."""

    cut: str | None = None  # how the squares of the palms were found, as `Settings.cut` names it

    def __init__(self, references: References, labels: Labels, run: Run | None = None) -> None:
        """Search some features where they are, which may be on disk. Such members cannot be changed."""
        if (ids := references.rows.ids) is not None:  # an identity has the spelling of its first row
            labels = labels._replace(identities=labels.identities[np.unique(ids, return_index=True)[1][ids]])
        self.references, self.labels, self.run = references, labels, run or Run()
        self.matcher, self.normalised = references.matcher, references.comparison.normalize
        self.changed = np.empty(0, np.int64)  # the rows that a file has yet to store
        self.last_nearest = np.empty(0, NEAREST)  # as it was last computed, or read from a file
        self._templates = _Templates(self.matcher, references.like)
        self._no_references = references._replace(rows=Rows.whole(references.like))

    @classmethod
    def packed(cls, references: References, labels: Labels) -> "Members":
        """Take a copy of some features, packed for many searches."""
        rows, cohort, size = references.rows, references.cohort, max(len(references.rows), _MANY)
        references = references._replace(
            comparison=replace(references.comparison, cohort=None),
            matcher=references.matcher.sized(size, size),
            cohort=cohort and replace(cohort, source=np.array(cohort.source)),
        )
        members = cls(references, labels._replace(failed=rows.failed))
        (templates := members._templates).resize(len(rows))
        matcher = members._layout()
        members.run.require(len(rows) * matcher.packed_bytes, f"a gallery of {len(rows):,} images")
        step = round_up(1 + _PACKING_BYTES // matcher.packed_bytes, matcher.lanes)
        for block in rows.blocks(step):
            values = rows.take(block).load()
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise InputError("the gallery's features hold NaN or infinity")
            templates.write(rows.index[block], values, matcher, step, spare=0)
        rows = replace(rows, source=templates, packed=templates.packed)
        members.references = references._replace(matcher=matcher, rows=rows)
        return members

    def copy(self) -> "Members":
        """Give members that can be changed while these are searched."""
        other = copy.copy(self)
        other._templates, other.changed = self._templates.copy(), self.changed[:0]
        return other

    def __len__(self) -> int:
        return len(self.labels.identities)

    @cached_property
    def references(self) -> References:
        ids = (np.cumsum(self.first_rows == np.arange(len(self))) - 1)[self.first_rows]
        rows = Rows(self._templates, np.arange(len(self)), self.labels.failed, ids, packed=self._templates.packed)
        return self._no_references._replace(matcher=self._templates.matcher).with_rows(rows, self.run)

    @property
    def ids(self) -> Array:
        """Each row's identity, as a number from 0."""
        assert self.references.rows.ids is not None
        return self.references.rows.ids

    @cached_property
    def usable(self) -> Array:
        return np.flatnonzero(~self.references.rows.failed)

    def templates(self, rows: Any) -> Array:
        return self.references.rows.take(rows).load()

    # Names

    def identities(self, rows: Any = slice(None)) -> list[Any]:
        return list(self.labels.identities[rows].tolist())

    @cached_property
    def _keys(self) -> Array:
        names, keys = self.labels.identities, self.labels.keys
        keys[keys == 0] = _keys_of(names[keys == 0].tolist())
        return keys

    @cached_property
    def first_rows(self) -> Array:
        """For each row, the first row of its identity."""
        return _first_places(self.labels.identities, self._keys)

    def rows_of(self, name: Any) -> Array:
        """Find the templates of an identity, however its name is typed. Among similar names, the spelling decides."""
        rows = np.flatnonzero(self._keys == _keys_of([name]))
        for spelling in (plain_name, str):
            if len(set(names := self.identities(rows))) > 1:
                rows = rows[[spelling(str(held)) == spelling(str(name)) for held in names]]
        return rows

    def rows_by_name(self, names: list[Any]) -> dict[Any, Array]:
        """Do what `rows_of` does for many names, and leave out those that are not enrolled."""
        keys = _keys_of(names)
        known = np.isin(keys, self._keys[np.isin(self._keys, keys)])  # `isin` is quick only if its second set is small
        return {name: rows for name in np.array(names, object)[known] if len(rows := self.rows_of(name))}

    # Scores

    @property
    def screen(self) -> Screen | None:
        """The screen, if the gallery is large. Features that are searched where they are have none."""
        matcher = self.references.matcher
        return screen_for(matcher, self.references.like, len(self)) if isinstance(matcher, Screen) else None

    def scores(self, rows: Any, columns: Array | slice) -> Array:
        """Score some of the templates against others. A slice must start at 0."""
        references = self.references
        others = references.rows.take(columns) if isinstance(columns, slice) else references.among(columns)
        matcher = references.matcher if others.packed else self.matcher
        return Scorer(matcher, references.rows.take(rows)).score(others, len(rows), len(rows))

    def batches(self, rows: Array) -> list[Array]:
        """Split rows into as many at a time as may be scored against the whole gallery."""
        step = int(np.clip(_SCORES_A_BATCH // max(len(self), 1), *_PROBES_A_BATCH))
        return [rows[first : first + step] for first in range(0, len(rows), step)]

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
        every, ids = self.references.rows, self.ids
        if exhaustive or rows[-1] <= MOST_UNSCREENED or not self.screen:
            for row, scores in zip(rows.tolist(), self.scores(rows, slice(rows[-1] + 1)), strict=True):
                yield (listed := np.flatnonzero(ids[:row] != ids[row])), scores[listed]
            return
        earlier = every.take(slice(rows[-1]))

        def barred(probe: int) -> Array:
            rows_barred = earlier.failed | (earlier.ids == ids[rows[probe]])
            rows_barred[rows[probe] :] = True
            return rows_barred

        lists = self.screen.short_lists(every.take(rows), earlier, ENROLMENT_SHARE, barred)
        for row, listed in zip(rows.tolist(), lists, strict=True):
            # Large masks can put every template on the list, so it is scored in parts.
            parts = [listed[first : first + MOST_UNSCREENED] for first in range(0, len(listed), MOST_UNSCREENED)]
            yield listed, np.concatenate([[], *(self.scores([row], part)[0] for part in parts)])

    # Risk

    def nearest_strangers(self, rows: Array) -> Array:
        """Search some templates as strangers, with their own identity left out.

        This is never screened. A near stranger that was missed would raise the threshold, and so admit others.
        """
        references, reducer = self.references, NearestNonMated(self.ids[rows], self.ids)
        walk(references.matcher, references.among(rows), references.rows, reducer, self.run)
        nearest = np.empty(len(rows), NEAREST)
        nearest["row"], nearest["distance"] = rows, reducer.distances
        nearest["other"] = np.where(reducer.distances < np.inf, reducer.rows, _NO_ROW)
        return nearest

    @cached_property
    def nearest(self) -> Array:
        """The nearest stranger of each of a sample of the templates.

        The last ones may come from a file that another release wrote, so a few of them are scored again first.
        """
        pairs = np.sort(self.last_nearest[self.last_nearest["other"] != _NO_ROW], order="distance")
        few = pairs[evenly(len(pairs), _SPOT_CHECKS)]
        now = self.scores(few["row"], few["other"]).diagonal() if len(few) else np.empty(0)
        strangers = self.ids[pairs["row"]] != self.ids[pairs["other"]]
        still_hold = strangers.all() and np.allclose(now, few["distance"], rtol=1e-4, atol=0)
        return self._resampled(self.last_nearest if still_hold else self.last_nearest[:0])

    def _resampled(self, known: Array) -> Array:
        """Give the nearest strangers of the sample. Only the rows that are not `known` are searched."""
        # The rows with the lowest digests are a fair sample, which changes little when the gallery does.
        rows = self.usable[_lowest(self.labels.digests["roi"][self.usable], MOST_SEARCHED)]
        known = known[:0] if self.normalised else known[np.isin(known["row"], rows)]
        nearest = np.concatenate([known, self.nearest_strangers(np.setdiff1d(rows, known["row"]))])
        self.last_nearest = nearest[np.argsort(nearest["row"])]
        return self.last_nearest

    @cached_property
    def decoy_sources(self) -> Array | None:
        """The templates that decoys are made of, or None if there can be no decoys."""
        if self.normalised or not has_decoys(self.matcher.method) or not len(self.usable):
            return None
        return self.templates(self.usable[evenly(len(self.usable), MOST_DECOYED)])

    @cached_property
    def risk(self) -> Risk:
        """The model that gives the thresholds. Only a small gallery uses decoys in it."""
        identities, nearest = int(np.count_nonzero(np.bincount(self.ids[self.usable]))), self.nearest
        decoys = self._decoys if identities < MODELLED_IDENTITIES else None
        return Risk.of(len(self.usable), identities, nearest["distance"], self.ids[nearest["row"]], decoys)

    @property
    def risk_with_decoys(self) -> Risk:
        return self.risk._replace(decoys=self._decoys)

    @cached_property
    def _decoys(self) -> Decoys | None:
        return None if self.decoy_sources is None else Decoys.of(self.matcher, self.decoy_sources)

    def threshold(self, rate: float, claimed: int | None = None) -> float:
        """Give the threshold of a search, or of a claim to an identity that has `claimed` templates."""
        return self.risk.threshold(rate) if claimed is None else self.risk.claim_threshold(rate, claimed)

    def margin(self, template: Array, row: int) -> float:
        """Say how much lower the threshold must be for a template against a row, if both have a coarse texture.

        Veins among palms, for example, have fewer independent bits, so two such strangers agree more by chance.
        The gallery's own scores cannot show that while it holds only one such hand, but their decoys do.
        """
        if row in self._usual_rows or not self.largest_margin(enrolled := self.templates([row])):
            self._usual_rows.add(row)
            return 0
        pair = np.concatenate([template, enrolled])
        if "weight" in (pair.dtype.names or ()):
            pair["weight"] = pair["weight"].max()  # as when they are scored against each other
        return self._coarseness(pair)

    def largest_margin(self, template: Array) -> float:
        """Give a bound on a template's margin against any other. A lower weight only lessens it."""
        return 0 if self.decoy_sources is None else self._coarseness(at_full_weight(template))

    def _coarseness(self, templates: Array) -> float:
        excess = self._usual_decoy_mean - _USUAL_SPREAD - float(decoy_distances(self.matcher, templates).mean(1).max())
        return _TAIL_PER_MEAN * max(excess, 0)

    @cached_property
    def _usual_decoy_mean(self) -> float:
        assert self.decoy_sources is not None
        return float(np.median(decoy_distances(self.matcher, self.decoy_sources).mean(1)))

    @cached_property
    def _usual_rows(self) -> set[int]:
        """The rows that `margin` has already found to have the gallery's usual texture."""
        return set()

    # Changes

    def add(self, labels: Labels, templates: Array) -> None:
        """Append templates, and bring the nearest strangers up to date."""
        templates, known = self.references.scorable(templates), self.nearest.copy()
        new = np.arange(len(self), len(self) + len(templates))
        self.changed, first_rows = np.append(self.changed, new), np.append(self.first_rows, new)
        self.relabel(Labels.joined([self.labels, labels]))
        self.write(new, templates)
        similar = np.flatnonzero(np.isin(self._keys, self._keys[new]))  # only these names are grouped again
        first_rows[similar] = similar[_first_places(self.labels.identities[similar], self._keys[similar])]
        self.first_rows = first_rows
        known = known[:0] if len(new) > MOST_SEARCHED else known
        for rows in self.batches(new) if len(known) else ():
            # Only a screened gallery scores some of its templates more quickly than it scores them all.
            scores = self.scores(rows, known["row"]) if self.screen else self.scores(rows, slice(None))[:, known["row"]]
            scores[self.ids[rows, np.newaxis] == self.ids[known["row"]]] = np.inf
            nearer = scores.min(axis=0) < known["distance"]
            known["distance"][nearer], known["other"][nearer] = scores.min(0)[nearer], rows[scores.argmin(0)[nearer]]
        self.nearest = self._resampled(known)

    def drop(self, rows: Array) -> None:
        """Take distinct rows out. The last rows fill the gaps."""
        count, known = len(self), self.nearest.copy()
        source = np.arange(count - len(rows))
        gaps = np.sort(rows[rows < len(source)])
        source[gaps] = np.setdiff1d(np.arange(len(source), count), rows)
        moved = self.templates(source[gaps])
        self.changed = np.concatenate([self.changed, gaps, np.arange(len(source), count)])
        self.relabel(self.labels.take(source))
        if len(gaps):
            self.write(gaps, moved)
        places = np.full(count + 1, _NO_ROW)  # the last place is that of `_NO_ROW` itself
        places[source] = np.arange(len(source))
        known["row"], known["other"] = places[known["row"]], places[known["other"]]
        self.nearest = self._resampled(known[(known["row"] != _NO_ROW) & (known["other"] != _NO_ROW)])

    def rename(self, rows: Array, name: Any) -> None:
        identities, keys = self.labels.identities.astype(object), self.labels.keys.copy()
        identities[rows], keys[rows], self.changed = name, 0, np.append(self.changed, rows)
        self.relabel(self.labels._replace(identities=identities, keys=keys))

    def relabel(self, labels: Labels) -> None:
        """Have one row for each of these labels. The templates of new rows must then be given to `write`."""
        self.labels = labels
        self._templates.resize(len(self))
        for name in [name for name in vars(self) if isinstance(vars(Members).get(name), cached_property)]:
            delattr(self, name)

    def write(self, rows: Array, templates: Array) -> None:
        self._templates.write(rows, templates, self._layout(), BLOCK_ROWS, spare=len(self) // 4 + BLOCK_ROWS)
        self.relabel(self.labels)

    def _layout(self) -> Matcher:
        """Give the matcher that is to pack the templates, which is a screen once the gallery is large."""
        matcher = self._templates.matcher
        return screen_for(matcher, self._no_references.like, len(self), self.normalised) or matcher


def _keys_of(names: list[Any]) -> Array:
    # A million names are keyed as one text, if no name has a space at its end or holds the separator.
    text = name_key("/".join(map(str, names)))
    whole = text.isascii() and text.count("/") == len(names) - 1 and " /" not in text and "/ " not in text
    keys = text.encode().split(b"/") if whole else (name_key(str(name)).encode() for name in names)
    return np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(names))


def _first_places(names: Array, keys: Array) -> Array:
    """For each name, give the place at which it first occurs. Sorting the keys is far quicker than sorting names."""
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    first = first[groups]
    # Given labels, and the files of release 0.2.0, can hold "Ann" and "ann" as two people. Those stay apart.
    other_spellings: dict[Any, int] = {}
    for place in np.flatnonzero(names != names[first]).tolist():
        first[place] = other_spellings.setdefault(names[place], place)
    return first


def _lowest(values: Array, count: int) -> Array:
    """Do as `np.argsort(values, kind="stable")[:count]`, without sorting the others."""
    if count >= len(values):
        return np.argsort(values, kind="stable")
    low = np.flatnonzero(values <= np.partition(values, count)[count])
    return low[np.argsort(values[low], kind="stable")[:count]]


def _copy(source: Packed, target: Packed) -> None:
    for into, values in zip(target.arrays, source.arrays, strict=True):
        into[:] = values
