"""Writing every score of a verification to files that other tools read, as the scores are computed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.reducers import ScoreSink
from fastlbp.report.tables import spreadsheet_text
from fastlbp.resources import require_disk
from fastlbp.scores.reading import two_lists_of
from fastlbp.store.files import PartialFile, atomic_file

_ENDINGS = {".h5": "hdf5", ".hdf5": "hdf5", ".txt": "pyeer", ".csv": "bob"}
_BATCH = 1 << 15  # pairs whose text stays in the processor's cache
_SCORE_BYTES = 24


class _Writer(ABC):
    pair_bytes: float

    def __init__(self, folder: Path, files: list[PartialFile], labels: list[str], names: list[str]) -> None:
        self.folder, self.files, self.labels, self.names = folder, files, labels, names
        self.expected: int | None = None
        self.written = 0

    def begin(self, genuine: int, impostor: int) -> None:
        if self.expected is not None:
            raise InputError("an export takes the scores of one verification")
        self.expected = genuine + impostor
        self._start()
        require_disk(self.folder, self.expected * self.pair_bytes, f"the export of {self.expected:,} scores")

    def write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        if len(probes) and max(probes.max(), templates.max()) >= len(self.labels):
            raise InputError(f"the export has {len(self.labels):,} labels, and the features have more rows")
        for start in range(0, len(probes), _BATCH):
            batch = [column[start : start + _BATCH] for column in (probes, templates, distances, genuine)]
            self._write(*batch)
            self.written += len(batch[0])
        for file in self.files:
            file.check()

    def _start(self) -> None:  # noqa: B027
        """Write what comes before the scores."""

    @abstractmethod
    def _write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Write what is held back."""


class _Hdf5(_Writer):
    pair_bytes = 17
    _store: Any = None

    def _start(self) -> None:
        import h5py

        types = {"probe": np.uint32, "template": np.uint32, "distance": np.float64, "genuine": bool}
        with self.files[0].holding_interrupts():
            self._store = store = h5py.File(self.files[0], "w")
            store.attrs["scores"] = "distances: lower is more alike"
            for name, texts in (("labels", self.labels), ("names", self.names)):
                store.create_dataset(name, data=texts, dtype=h5py.string_dtype())
            self._columns = [store.create_dataset(name, (self.expected,), dtype) for name, dtype in types.items()]

    def _write(self, *columns: Array) -> None:
        with self.files[0].holding_interrupts():
            for target, values in zip(self._columns, columns, strict=True):
                target[self.written : self.written + len(values)] = values.astype(target.dtype, copy=False)

    def close(self) -> None:
        if self._store is not None:
            with self.files[0].holding_interrupts():
                self._store.close()


def _similarities(distances: Array) -> Array:
    """PyEER and bob take a higher score for a better match."""
    from fastlbp.report.decimals import decimal_lines

    return decimal_lines(0.0 - distances)


def _unpadded(lines: Array) -> bytes:
    return lines.tobytes().replace(b"\0", b"")


class _PyEer(_Writer):
    pair_bytes = _SCORE_BYTES

    def _write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        for file, wanted in zip(self.files, (genuine, ~genuine), strict=True):
            file.write(_unpadded(_similarities(distances[wanted])))


class _Bob(_Writer):
    def _start(self) -> None:
        def quoted(text: str) -> str:
            return '"' + text.replace('"', '""') + '",'

        # bob guesses column types: without a prefix, the identities 01 and 1 would be one, and NA none.
        rows = zip(self.labels, self.names, strict=True)
        cells = [(quoted(f"id:{label}") + quoted(spreadsheet_text(name))).encode() for label, name in rows]
        self._images = np.array(cells)
        self.pair_bytes = 2 * sum(map(len, cells)) / len(cells) + _SCORE_BYTES
        self.files[0].write(b"probe_subject_id,probe_template_id,bio_ref_subject_id,bio_ref_template_id,score\n")

    def _write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        columns = self._images[probes], self._images[templates], _similarities(distances)
        self.files[0].write(_unpadded(np.rec.fromarrays(columns)))


_WRITERS: dict[str, type[_Writer]] = {"hdf5": _Hdf5, "pyeer": _PyEer, "bob": _Bob}


def score_files(path: Path, format: str | None) -> tuple[str, list[Path]]:
    """The format and the files of an export, if they can be made without replacing anything."""
    if (format := format or _ENDINGS.get(path.suffix.lower())) not in _WRITERS:
        raise InputError(f"{path}: name the format ({', '.join(_WRITERS)}), or end the name in .h5, .txt or .csv")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file for the scores")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    paths = two_lists_of(path) if format == "pyeer" else [path]
    for file in paths:
        if os.path.lexists(file):
            raise InputError(f"{file} exists, and an export replaces nothing: move it, or choose another name")
    assert format is not None
    return format, paths


@contextmanager
def export_scores(
    path: str | os.PathLike[str], format: str | None, labels: Any, names: Sequence[str] | None = None
) -> Iterator[ScoreSink]:
    """A sink for `verify(export=)`. The files appear, whole, when the block ends without an error.

    Parameters
    ----------
    path : path
    format : {"hdf5", "pyeer", "bob"} or None
        None goes by the ending. The last two get negated distances, since those tools expect similarities.
    labels, names : sequence
        One for each row of the features. Names default to row numbers.

    Returns
    -------
    context manager

    Examples
    --------
    >>> with fastlbp.export_scores("scores.h5", None, [0, 0, 1]) as sink:
    ...     result = fastlbp.verify([[4, 0], [3, 1], [0, 4]], [0, 0, 1], export=sink)
    """
    path, labels = Path(path), [str(label) for label in labels]
    names = [str(name) for name in (range(len(labels)) if names is None else names)]
    if len(names) != len(labels) or not labels:
        raise InputError(f"an export needs a label and a name for each image, not {len(labels):,} and {len(names):,}")
    format, paths = score_files(path, format)
    with ExitStack() as stack:
        files = [stack.enter_context(atomic_file(file, durable=True)) for file in paths]
        writer = _WRITERS[format](path.parent, files, labels, names)
        try:
            yield writer
        finally:
            writer.close()
        if writer.written != writer.expected:
            raise InputError(f"{path} was not written: the export did not get every score of a verification")
        for file in files:
            file.check()
        score_files(path, format)  # a file may have appeared meanwhile
