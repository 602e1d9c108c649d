"""Writing every score of a verification to files that other tools read, as the scores are computed."""

import os
from collections.abc import Callable, Iterator, Sequence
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
from fastlbp.store.files import PartialFile, atomic_file, create_hdf5

_ENDINGS = {".h5": "hdf5", ".hdf5": "hdf5", ".txt": "pyeer", ".csv": "bob"}
_BATCH = 1 << 15  # pairs whose text stays in the processor's cache
_SCORE_BYTES = 24
_LOWEST, _HIGHEST = -280, 280  # powers of ten that scale without overflow

# A format writes what comes before the scores. It yields the bytes that a pair takes, and a function that writes pairs.
_Write = Callable[[Array, Array, Array, Array], object]  # takes what `ScoreSink.write` does
_Format = Iterator[tuple[float, _Write]]


@contextmanager
def _hdf5(files: list[PartialFile], labels: list[str], names: list[str], count: int) -> _Format:
    import h5py

    types = {"probe": np.uint32, "template": np.uint32, "distance": np.float64, "genuine": bool}
    written = 0

    def write(*columns: Array) -> None:
        nonlocal written
        with files[0].holding_interrupts():
            for target, values in zip(targets, columns, strict=True):
                target[written : written + len(values)] = values.astype(target.dtype, copy=False)
        written += len(columns[0])

    with create_hdf5(files[0], checksums=False) as store:
        with files[0].holding_interrupts():
            store.attrs["scores"] = "distances: lower is more alike"
            for name, texts in (("labels", labels), ("names", names)):
                store.create_dataset(name, data=texts, dtype=h5py.string_dtype())
            targets = [store.create_dataset(name, (count,), dtype) for name, dtype in types.items()]
        yield sum(target.dtype.itemsize for target in targets), write


# PyEER and bob take a higher score for a better match, so their formats get negated distances.


@contextmanager
def _pyeer(files: list[PartialFile], labels: list[str], names: list[str], count: int) -> _Format:
    def write(probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        for file, wanted in zip(files, (genuine, ~genuine), strict=True):
            file.write(decimal_lines(0.0 - distances[wanted]).tobytes().replace(b"\0", b""))

    yield _SCORE_BYTES, write


@contextmanager
def _bob(files: list[PartialFile], labels: list[str], names: list[str], count: int) -> _Format:
    def write(probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        lines = np.rec.fromarrays((images[probes], images[templates], decimal_lines(0.0 - distances)))
        files[0].write(lines.tobytes().replace(b"\0", b""))

    # bob guesses column types: without a prefix, the identities 01 and 1 would be one, and NA none.
    rows = [(f"id:{label}", spreadsheet_text(name)) for label, name in zip(labels, names, strict=True)]
    images = np.array(["".join('"' + cell.replace('"', '""') + '",' for cell in row).encode() for row in rows])
    files[0].write(b"probe_subject_id,probe_template_id,bio_ref_subject_id,bio_ref_template_id,score\n")
    yield 2 * np.strings.str_len(images).mean() + _SCORE_BYTES, write


_FORMATS = {"hdf5": _hdf5, "pyeer": _pyeer, "bob": _bob}


class _Export:
    """The sink of one export. `start` opens its format for a number of pairs."""

    def __init__(self, start: Callable[[int], _Write], files: list[PartialFile], images: int) -> None:
        self._start, self._files, self._images = start, files, images
        self.remaining: int | None = None

    def begin(self, genuine: int, impostor: int) -> None:
        if self.remaining is not None:
            raise InputError("an export takes the scores of one verification")
        self._write, self.remaining = self._start(genuine + impostor), genuine + impostor

    def write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        if len(probes) and max(probes.max(), templates.max()) >= self._images:
            raise InputError(f"the export has {self._images:,} labels, and the features have more rows")
        for start in range(0, len(probes), _BATCH):
            self._write(*(column[start : start + _BATCH] for column in (probes, templates, distances, genuine)))
        self.remaining = (self.remaining or 0) - len(probes)
        for file in self._files:
            file.check()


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


def score_files(path: Path, format: str | None) -> tuple[str, list[Path]]:
    """Give the format and the files of an export, if they can be made without replacing anything."""
    if (format := format or _ENDINGS.get(path.suffix.lower())) not in _FORMATS:
        raise InputError(f"{path}: name the format ({', '.join(_FORMATS)}), or end the name in .h5, .txt or .csv")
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
        with ExitStack() as opened:

            def start(count: int) -> _Write:
                pair_bytes, write = opened.enter_context(_FORMATS[format](files, labels, names, count))
                require_disk(path.parent, count * pair_bytes, f"the export of {count:,} scores")
                return write

            yield (export := _Export(start, files, len(labels)))
        if export.remaining != 0:
            raise InputError(f"{path} was not written: the export did not get every score of a verification")
        for file in files:
            file.check()
        score_files(path, format)  # a file may have appeared meanwhile
