"""Writing every score of a verification to files that other tools read, as the scores are computed."""

import os
from abc import abstractmethod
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
from fastlbp.scores.reader import two_lists_of
from fastlbp.store.files import PartialFile, atomic_file, create_hdf5

_ENDINGS = {".h5": "hdf5", ".hdf5": "hdf5", ".txt": "pyeer", ".csv": "bob"}
_BATCH = 1 << 15  # pairs whose text stays in the processor's cache
_SCORE_BYTES = 24
_LOWEST, _HIGHEST = -280, 280  # powers of ten that scale without overflow


class _Export(ExitStack):
    """The `ScoreSink` of one export. Each format is a subclass."""

    def __init__(self, folder: Path, files: list[PartialFile], labels: list[str], names: list[str]) -> None:
        super().__init__()
        self.folder, self.files, self.labels, self.names = folder, files, labels, names
        self.expected: int | None = None
        self.written = 0

    def begin(self, genuine: int, impostor: int) -> None:
        if self.expected is not None:
            raise InputError("an export takes the scores of one verification")
        self.expected = count = genuine + impostor
        require_disk(self.folder, count * self._start(count), f"the export of {count:,} scores")

    def write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        if len(probes) and max(probes.max(), templates.max()) >= len(self.labels):
            raise InputError(f"the export has {len(self.labels):,} labels, and the features have more rows")
        for start in range(0, len(probes), _BATCH):
            batch = slice(start, start + _BATCH)
            self._append(probes[batch], templates[batch], distances[batch], genuine[batch])
            self.written += len(probes[batch])
        for file in self.files:
            file.check()

    def _start(self, count: int) -> float:
        """Write what comes before the scores, and give the number of bytes that a pair takes."""
        return _SCORE_BYTES

    @abstractmethod
    def _append(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None: ...


class _Hdf5(_Export):
    def _start(self, count: int) -> float:
        import h5py

        types = {"probe": np.uint32, "template": np.uint32, "distance": np.float64, "genuine": bool}
        store = self.enter_context(create_hdf5(self.files[0], checksums=False))
        with self.files[0].holding_interrupts():
            store.attrs["scores"] = "distances: lower is more alike"
            store.create_dataset("labels", data=self.labels, dtype=h5py.string_dtype())
            store.create_dataset("names", data=self.names, dtype=h5py.string_dtype())
            self._columns = [store.create_dataset(name, (count,), dtype) for name, dtype in types.items()]
        return sum(column.dtype.itemsize for column in self._columns)

    def _append(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        with self.files[0].holding_interrupts():
            for column, values in zip(self._columns, (probes, templates, distances, genuine), strict=True):
                column[self.written : self.written + len(values)] = values.astype(column.dtype, copy=False)


class _Pyeer(_Export):
    def _append(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        for file, wanted in zip(self.files, (genuine, ~genuine), strict=True):
            file.write(decimal_lines(0.0 - distances[wanted]).tobytes().replace(b"\0", b""))


class _Bob(_Export):
    def _start(self, count: int) -> float:
        # bob guesses the type of a column. Without a prefix, the identities 01 and 1 would be one, and NA missing.
        rows = [(f"id:{label}", spreadsheet_text(name)) for label, name in zip(self.labels, self.names, strict=True)]
        self._images = np.array(["".join('"' + c.replace('"', '""') + '",' for c in row).encode() for row in rows])
        self.files[0].write(b"probe_subject_id,probe_template_id,bio_ref_subject_id,bio_ref_template_id,score\n")
        return 2 * np.strings.str_len(self._images).mean() + _SCORE_BYTES

    def _append(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        lines = np.rec.fromarrays((self._images[probes], self._images[templates], decimal_lines(0.0 - distances)))
        self.files[0].write(lines.tobytes().replace(b"\0", b""))


_FORMATS: dict[str, type[_Export]] = {"hdf5": _Hdf5, "pyeer": _Pyeer, "bob": _Bob}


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
    extreme = np.flatnonzero(~((sizes > 10.0**_LOWEST) & (sizes < 10.0**_HIGHEST)))  # Python writes these
    sizes[extreme] = 1
    # A power that is too high gives 0.999..., which still has enough digits. One too low would give 10.000...
    powers = (np.log10(sizes) + (1e-12 - _LOWEST)).astype(np.intp)
    rest = (sizes * scales[powers] + 0.5).astype(np.int64)
    lines = np.empty(len(values), [("lead", leads.dtype), ("digits", np.uint32, 4), ("exponent", exponents.dtype)])
    for group in reversed(range(4)):
        higher = rest // 10_000
        lines["digits"][:, group] = digits[rest - higher * 10_000]
        rest = higher
    lines["lead"], lines["exponent"] = leads[rest + 10 * (values < 0)], exponents[powers]
    text = lines.view(f"S{lines.itemsize}")
    text[extreme] = [b"%r\n" % value for value in values[extreme].tolist()]
    return text


def score_files(path: Path, format: str | None) -> tuple[str, list[Path]]:
    """Give the format and the files of an export, if they can be made without replacing anything."""
    if (format := format or _ENDINGS.get(path.suffix.lower(), "")) not in _FORMATS:
        raise InputError(f"{path}: name the format ({', '.join(_FORMATS)}), or end the name in .h5, .txt or .csv")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file for the scores")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is missing or read-only")
    paths = two_lists_of(path) if format == "pyeer" else [path]
    for file in paths:
        if os.path.lexists(file):
            raise InputError(f"{file} exists, and an export replaces nothing: move it, or choose another name")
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
        with _FORMATS[format](path.parent, files, labels, names) as export:
            yield export
        if export.written != export.expected:
            raise InputError(f"{path} was not written: the export did not get every score of a verification")
        for file in files:
            file.check()
        score_files(path, format)  # a file may have appeared meanwhile
