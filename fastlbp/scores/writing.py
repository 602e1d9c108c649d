"""Writing every score of a verification to files that other tools read, as the scores are computed."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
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
_LOWEST, _HIGHEST = -280, 280  # powers of ten that scale without overflow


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


@cache
def _decimal_tables() -> tuple[Array, Array, Array, Array]:
    """Give the text of each leading digit, of each four digits and of each exponent, and each exponent's scale."""
    powers = np.arange(_LOWEST, _HIGHEST + 1)
    leads = np.array([b"%s%d." % (sign, digit) for sign in (b"", b"-") for digit in range(10)])
    digits = np.array([b"%04d" % number for number in range(10_000)]).view(np.uint32)
    return leads, digits, np.array([b"e%+03d\n" % power for power in powers]), np.longdouble(10) ** (16 - powers)


def decimal_lines(values: Array) -> Array:
    """Write each float64 as a line of 17 significant digits, with NUL bytes as padding anywhere in it.

    Python's own formatting would take most of an export's time. The lines read back exactly where long double is wider
    than double, and otherwise to the last bit or two.
    """
    leads, digits, exponents, scales = _decimal_tables()
    sizes = abs(values)
    odd = np.flatnonzero(~((sizes > 10.0**_LOWEST) & (sizes < 10.0**_HIGHEST)))
    sizes[odd] = 1
    # Erring upwards gives 0.999..., which still has enough digits; erring downwards would give 10.000...
    powers = (np.log10(sizes) + (1e-12 - _LOWEST)).astype(np.intp)
    rest = (sizes * scales[powers] + 0.5).astype(np.int64)
    lines = np.empty(len(values), [("lead", leads.dtype), ("digits", np.uint32, 4), ("exponent", exponents.dtype)])
    for group in reversed(range(4)):
        higher = rest // 10_000
        lines["digits"][:, group] = digits[rest - higher * 10_000]
        rest = higher
    lines["lead"], lines["exponent"] = leads[rest + 10 * (values < 0)], exponents[powers]
    text = lines.view(f"S{lines.itemsize}")
    text[odd] = [b"%r\n" % value for value in values[odd].tolist()]
    return text


def _similarities(distances: Array) -> Array:
    """PyEER and bob take a higher score for a better match."""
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
    """Give the format and the files of an export, if they can be made without replacing anything."""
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
    """Open a `ScoreSink` for `verify(export=)`. The files appear, whole, when the block ends without an error.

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
