"""Reads features that other programs made: an .npz, a MATLAB file, or an .npy with a manifest."""

import logging
import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.datasets import labels
from fastlbp.datasets.labels import Part, part_named
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.manifest import read_manifest
from fastlbp.datasets.sessions import SPLIT
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet

EMBEDDING_SUFFIXES = (".npz", ".npy", ".mat")

# The arrays that a file may hold, with their usual names in a MATLAB file, in lower case and without underscores.
_ARRAYS = {
    "features": r"(?:feature|feat|fea|embedding|emb|descriptor)(?:s|matrix|vectors?)?|x|f|data",
    "labels": r"(?:class)?labels?|gnd|y|(?:subject|person|class|palm)?ids?|identit(?:y|ies)|subjects?|class(?:es)?",
    "sessions": r"(?:session|visit)(?:id)?s?",
    "sides": r"sides?|hands?|lr",
    "fingers": r"fingers?(?:ids?)?",
    "paths": r"(?:image|img)?(?:files?|(?:file)?(?:path|name)s?)",
}

_MATLAB_NUMBERS = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
# The bytes of one element, for each class that can be read. That of a cell is a guess, since no header gives it.
_MATLAB_BYTES = {kind: np.dtype(dtype).itemsize for kind, dtype in _MATLAB_NUMBERS.items()} | {"char": 4, "cell": 512}
_CONVERT = "save plain arrays: cellstr(x) for strings or categories, full(x), table2array(x), or save -struct"

Columns = dict[str, list[str]]  # the arrays other than the features, with one text for each row

log = logging.getLogger("fastlbp")


def load_embeddings(
    path: Path, manifest: Path | None = None, labelled: bool = True, run: Run | None = None
) -> FeatureSet:
    """Read `features`, `labels` and optional `sessions`, `sides`, `fingers` and `paths` from an .npz or a .mat.

    For an .npy of features, which is memory-mapped, `manifest` labels the rows in their order.
    A cohort need not be `labelled`. A file that `run` has no memory for is refused before it is loaded.
    """
    run = run or Run()
    rows = None if manifest is None else read_manifest(manifest, need_paths=False)
    try:
        if path.suffix.lower() == ".mat":
            features, columns = _read_matlab(path, run, None if rows is None else len(rows.labels))
        elif rows is None:
            features, columns = _read_numpy(path, run, _ARRAYS if labelled else ["paths"])
        else:
            features, columns = _read_numpy(path, run, [])
        if rows is None and labelled:
            rows = _label_rows(columns)
        elif rows is None:
            rows = labels.labelled(columns.get("paths"), ["0"] * len(features), (), [{}] * len(features))
        _check_count("labels", len(rows.labels), features)
    except InputError as error:
        raise InputError(f"{printable(str(path))}: {error}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; an .npy file is read in blocks") from None
    except Exception as error:  # a damaged file can raise almost any kind of error
        cause = "it is no NumPy file, or holds Python objects: save labels with .astype(str)"
        raise InputError(f"{path} cannot be read: {cause if 'pickle' in str(error) else error}") from None
    names = rows.names or [f"row {row}" for row in range(len(features))]
    digests = np.array([xxh3_64_intdigest(row.tobytes()) for row in features], np.uint64)
    return FeatureSet(
        {None: features},
        names,
        rows.labels,
        rows.sessions,
        rows.sides,
        digests,
        "embeddings",
        label_parts=rows.label_parts,
    )


def _require(run: Run, size: int) -> None:
    try:
        run.require(size, "loading it")
    except InputError as error:
        raise InputError(f"{error}; raise memory=, or save the features as an .npy, which is read in blocks") from None


def _check_count(name: str, count: int, features: Array) -> None:
    if count != len(features):
        raise InputError(f"it has {len(features):,} rows of features but {count:,} {name}")


def _table(features: Array, **arrays: Array) -> tuple[Array, Columns]:
    """Check the features, and turn each other array into one text for each of their rows."""
    if features.ndim != 2:
        raise InputError(f"features must have one row for each image, not the shape {features.shape}")
    columns = {}
    for name, array in arrays.items():
        values = array.reshape(-1)
        _check_count(name, len(values), features)
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise InputError(f"{name} hold NaN")
        texts = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
        cells = np.strings.strip(texts).tolist()
        for row, cell in enumerate(cells):
            if labels.MISSING.fullmatch(cell):
                raise InputError(f"{name} are missing, first in row {row}, which holds {cell!r}")
        columns[name] = [cell.removesuffix(".0") for cell in cells] if values.dtype.kind == "f" else cells
    return features, columns


def _label_rows(columns: Columns) -> labels.Labelled:
    if "labels" not in columns:
        raise InputError(advice("it has no labels: save them beside the features as labels, or give manifest="))
    parts: list[Part] = [{} for _ in columns["labels"]]
    for part, side in zip(parts, columns.get("sides", ()), strict=False):
        if "side" not in part_named(side):
            raise InputError(f"sides must be left or right, not {side!r}")
        part |= part_named(side)
    for part, finger in zip(parts, columns.get("fingers", ()), strict=False):
        part |= part_named(finger) or {"finger": finger}
    return labels.labelled(columns.get("paths"), columns["labels"], columns.get("sessions", ()), parts)


def _read_numpy(path: Path, run: Run, wanted: Collection[str]) -> tuple[Array, Columns]:
    """Read the features, and those of the `wanted` arrays that the file holds."""
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return _table(loaded)
    with loaded:
        if "features" not in loaded:
            raise InputError(f"no array is named features, only: {', '.join(loaded.files)}")
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in loaded.zip.infolist()}
        names = {array: name for name in sizes if (array := name.lower().removesuffix("s") + "s") in wanted}
        names |= {name: name for name in sizes if name == "features" or name in wanted}
        _require(run, sum(sizes[name] for name in names.values()))
        return _table(**{array: loaded[name] for array, name in names.items()})


class _Variable(NamedTuple):
    """What the header of a MATLAB variable says."""

    name: str
    shape: tuple[int, ...]
    kind: str  # MATLAB's class

    @property
    def is_readable(self) -> bool:
        return self.kind in _MATLAB_BYTES

    @property
    def is_matrix(self) -> bool:
        return self.kind in _MATLAB_NUMBERS and len(self.shape) == 2 and min(self.shape) > 1


def _read_matlab(path: Path, run: Run, count: int | None) -> tuple[Array, Columns]:
    """Read a MAT-file. If a manifest labels `count` rows, only the features are read."""
    sets = _choose_variables(_list_variables(path, run), _ARRAYS if count is None else ["features"])
    for variables in sets.values():
        if "paths" in variables and not variables["paths"].is_readable:  # the rows can be scored without their paths
            log.warning("%s: the variable %s is not read; %s", path, variables.pop("paths").name, _CONVERT)
    sizes = [math.prod(one.shape) * _MATLAB_BYTES.get(one.kind, 0) for own in sets.values() for one in own.values()]
    _require(run, 2 * sum(sizes))  # MATLAB stores by columns, so the rows are a copy
    tables = []
    for split, variables in sets.items():
        arrays = {array: _read_variable(path, variable) for array, variable in variables.items()}
        arrays["features"] = _as_rows(arrays["features"], arrays["labels"].size if "labels" in arrays else count)
        if split:
            arrays["sessions"] = np.full(len(arrays["features"]), split)
        tables.append(_table(**arrays))
    features, columns = zip(*tables, strict=True)
    joined = np.empty((sum(map(len, features)), features[0].shape[1]), np.result_type(*features))
    shared = [array for array in columns[0] if all(array in own for own in columns)]
    return np.concatenate(features, out=joined), {one: [text for own in columns for text in own[one]] for one in shared}


def _choose_variables(variables: list[_Variable], wanted: Collection[str]) -> dict[str, dict[str, _Variable]]:
    """Choose the variable of each array, for the whole set under the key "", or else for train, test and so on."""
    candidates: dict[str, dict[str, list[_Variable]]] = {"": {}}
    for variable in variables:
        name, shape, kind = variable
        if variable.is_readable and math.prod(shape[:1] if kind == "char" else shape) <= 1:
            continue  # one value is a setting or a remark, such as name = 'run 3'
        for array in wanted:
            pattern = f"(?:all|({SPLIT}))?(?:{_ARRAYS[array]})(?:all|({SPLIT}))?"
            match = re.fullmatch(pattern, name.lower().replace("_", ""))
            if match and (array != "features" or name == "features" or variable.is_readable):
                candidates.setdefault(match[1] or match[2] or "", {}).setdefault(array, []).append(variable)
    sets = {split: arrays for split, arrays in candidates.items() if "features" in arrays}
    if "" in sets or not sets:
        sets = {"": candidates[""]}
        if not candidates[""].setdefault("features", [variable for variable in variables if variable.is_matrix]):
            listed = some((f"{name} ({kind})" for name, _, kind in variables), 12)
            remedy = "Save one as features; save -struct unpacks a struct"
            raise InputError(f"no variable is a matrix of features, only: {listed}. {remedy}")
    else:
        for array in ("sides", "fingers"):  # without them, different hands would be one identity
            if any(array in own for own in candidates.values()) and not all(array in own for own in sets.values()):
                names = some(f"{split}_{array}" for split in sets)
                raise InputError(f"the {array} must be given for each set, as {names}")

    def chosen(array: str, options: list[_Variable]) -> _Variable:
        options = [variable for variable in options if variable.is_readable] or options
        options = [variable for variable in options if variable.name == array] or options
        if len(options) > 1:
            names = some(variable.name for variable in options)
            raise InputError(f"the variables {names} could each be the {array}; call one of them {array}")
        return options[0]

    return {split: {array: chosen(array, own) for array, own in arrays.items()} for split, arrays in sets.items()}


def _as_rows(features: Array, count: int | None) -> Array:
    """MATLAB code keeps an image in a column as often as in a row. The number of labels tells which."""
    if count != 1 and features.shape == (count, count):
        remedy = "save them in an .npz, with a row for each image"
        raise InputError(f"the features are {count:,} by {count:,}, so an image could be a row or a column; {remedy}")
    return features.T if features.ndim == 2 and features.shape[1] == count else features


def _list_variables(path: Path, run: Run) -> list[_Variable]:
    """List the variables of a MAT-file without loading them. SciPy reads up to version 7, and h5py reads 7.3."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            return [_hdf5_header(name, node) for name, node in file.items() if not name.startswith("#")]
    try:
        listed = scipy.io.whosmat(str(path), appendmat=False, chars_as_strings=False)
    except TypeError:
        # SciPy cannot list a file that holds an object, such as a string, so each variable is listed alone.
        _require(run, path.stat().st_size)
        with path.open("rb") as file:
            listed = [_only_header(piece) for _, piece in scipy.io.matlab.varmats_from_mat(file)]
    return [_Variable(*header) for header in listed if not header[0].startswith("__")]


def _only_header(piece: BinaryIO) -> tuple[str, tuple[int, ...], str]:
    """Give the name, shape and class of the only variable in a MAT-file."""
    import scipy.io

    try:
        return scipy.io.whosmat(piece, chars_as_strings=False)[0]
    except TypeError:
        name, value = next(item for item in scipy.io.loadmat(piece).items() if not item[0].startswith("__"))
        # Some versions of SciPy call every object None, and keep its name in its first field.
        return value[0][0].decode() if name == "None" else name, (), "string or other object"


def _read_variable(path: Path, variable: _Variable) -> Array:
    """Read numbers in MATLAB's own shape and type. Characters and cells give a vector of texts."""
    import h5py
    import scipy.io

    name, _, kind = variable
    if not variable.is_readable:
        raise InputError(f"{name} is a MATLAB {kind}; {_CONVERT}")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            values: Any = _hdf5_values(file[name])
    else:
        values = scipy.io.loadmat(str(path), appendmat=False, variable_names=[name])[name]
    if hasattr(values, "toarray"):  # a sparse matrix
        values = values.toarray()
    if kind == "cell":
        return np.array([_cell_text(name, cell) for cell in values.ravel("F")], str)
    if kind in _MATLAB_NUMBERS and values.dtype.kind in "iu":  # MATLAB stores whole doubles as small integers
        return values.astype(_MATLAB_NUMBERS[kind], copy=False)
    return values


def _hdf5_header(name: str, node: Any) -> _Variable:
    if not hasattr(node, "shape"):
        return _Variable(name, (), "sparse matrix" if "MATLAB_sparse" in node.attrs else "struct")
    return _Variable(name, node.shape[::-1], np.bytes_(node.attrs.get("MATLAB_class", "double")).decode())


def _hdf5_values(node: Any) -> Array:
    """Read a dataset of version 7.3, in the form that SciPy gives for an older file."""
    if node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    values, kind = node[()].T, _hdf5_header("", node).kind
    if kind == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)], str)
    if kind == "cell":
        return np.frompyfunc(lambda reference: _hdf5_values(node.file[reference]), 1, 1)(values)
    return values


def _cell_text(name: str, cell: Array) -> str:
    if cell.size > 1:
        raise InputError(f"each cell of {name} must hold one text or number; join vectors with cell2mat")
    value = cell.item() if cell.size else ""
    return _cell_text(name, value) if isinstance(value, np.ndarray) else str(value)
