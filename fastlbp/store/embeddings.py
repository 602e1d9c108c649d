"""Reads features that other programs made: an .npz, a MATLAB file, or an .npy with a manifest."""

import logging
import math
import re
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.datasets import labels
from fastlbp.datasets.labels import Part, part_named
from fastlbp.datasets.listing import some
from fastlbp.datasets.manifest import read_manifest
from fastlbp.datasets.sessions import SPLIT
from fastlbp.datasets.tables import errors_in
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet

EMBEDDING_SUFFIXES = (".npz", ".npy", ".mat")

# The usual names of each array in a MATLAB file, in lower case and without underscores.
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
_TEXT_BYTES = {"char": 4, "cell": 512}  # no header gives the size of a cell's content
_CONVERT = "save plain arrays: cellstr(x) for strings or categories, full(x), table2array(x), or save -struct"

log = logging.getLogger("fastlbp")


class _Variable(NamedTuple):
    """What the header of a MATLAB variable says."""

    shape: tuple[int, ...]
    matlab_class: str

    @property
    def is_matrix(self) -> bool:
        return self.matlab_class in _MATLAB_NUMBERS and len(self.shape) == 2 and min(self.shape) > 1

    @property
    def is_readable(self) -> bool:
        return self.matlab_class in _MATLAB_NUMBERS or self.matlab_class in _TEXT_BYTES

    @property
    def is_one_value(self) -> bool:
        return self.is_readable and math.prod(self.shape[:1] if self.matlab_class == "char" else self.shape) <= 1

    @property
    def nbytes(self) -> int:
        each = _TEXT_BYTES.get(self.matlab_class) or np.dtype(_MATLAB_NUMBERS.get(self.matlab_class, "f8")).itemsize
        return math.prod(self.shape) * each


def load_embeddings(
    path: str | Path, manifest: str | Path | None = None, labelled: bool = True, run: Run | None = None
) -> FeatureSet:
    """Read `features`, `labels` and optional `sessions`, `sides`, `fingers` and `paths` from an .npz or a .mat.

    For an .npy of features, which is memory-mapped, `manifest` labels the rows in their order.
    A cohort need not be `labelled`. A file that `run` has no memory for is refused before it is loaded.
    """
    rows = None if manifest is None else read_manifest(Path(manifest), need_paths=False)
    arrays = _arrays(Path(path), run or Run(), None if rows is None else len(rows.labels))
    features = arrays["features"]
    with errors_in(path):
        if features.ndim != 2:
            raise InputError(f"features must have one row for each image, not the shape {features.shape}")
        if rows is not None:
            _check_count("labels", len(rows.labels), len(features))
        else:
            unlabelled = {"labels": np.zeros(len(features), int)} | {k: arrays[k] for k in arrays.keys() & {"paths"}}
            rows = _label_rows(arrays if labelled else unlabelled, len(features))
    names = rows.names or [f"row {row}" for row in range(len(features))]
    digests = np.array([xxh3_64_intdigest(row.tobytes()) for row in features], np.uint64)
    return FeatureSet({None: features}, names, rows.labels, rows.sessions, rows.sides, digests, "embeddings")


def _arrays(path: Path, run: Run, count: int | None) -> dict[str, Any]:
    try:
        return _matlab_arrays(path, run, count) if path.suffix.lower() == ".mat" else _numpy_arrays(path, run)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; an .npy file is read in blocks") from None
    except Exception as error:  # damaged files and headers raise many kinds
        cause = "it is no NumPy file, or holds Python objects: save labels with .astype(str)"
        raise InputError(f"{path} cannot be read: {cause if 'pickle' in str(error) else error}") from None


def _require(run: Run, size: int) -> None:
    try:
        run.require(size, "loading it")
    except InputError as error:
        raise InputError(f"{error}; raise memory=, or save the features as an .npy, which is read in blocks") from None


def _numpy_arrays(path: Path, run: Run) -> dict[str, Any]:
    loaded = np.load(path, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return {"features": loaded}
    with loaded:
        if "features" not in loaded:
            raise InputError(f"no array is named features, only: {', '.join(loaded.files)}")
        members = loaded.zip.infolist()
        _require(run, sum(member.file_size for member in members if member.filename.removesuffix(".npy") in _ARRAYS))
        return {name: loaded[name] for name in _ARRAYS if name in loaded}


def _matlab_arrays(path: Path, run: Run, count: int | None) -> dict[str, Any]:
    variables = _list_variables(path, run)
    sets = _matlab_names(variables)
    for names in sets.values():
        # A manifest gives all but the features, and the rows can be scored without their paths.
        for array in [array for array in names if count is not None and array != "features"]:
            del names[array]
        if "paths" in names and not variables[names["paths"]].is_readable:
            log.warning("%s: the variable %s is not read; %s", path, names.pop("paths"), _CONVERT)
    # MATLAB stores by columns, so the rows are a copy.
    _require(run, 2 * sum(variables[name].nbytes for names in sets.values() for name in names.values()))
    parts: list[dict[str, Any]] = []
    for split, names in sets.items():
        arrays = {array: _read_variable(path, name, variables[name]) for array, name in names.items()}
        arrays["features"] = _as_rows(arrays["features"], arrays["labels"].size if "labels" in arrays else count)
        if split:
            arrays["sessions"] = np.full(len(arrays["features"]), split)
        rows = len(arrays["features"])
        parts.append({k: values if k == "features" else _texts(k, values, rows) for k, values in arrays.items()})
    shared = [array for array in _ARRAYS if all(array in part for part in parts)]
    features = [part["features"] for part in parts]
    joined = np.empty((sum(map(len, features)), *features[0].shape[1:]), np.result_type(*features))
    np.concatenate(features, out=joined)
    return {k: joined if k == "features" else [text for part in parts for text in part[k]] for k in shared}


def _matlab_names(variables: dict[str, _Variable]) -> dict[str, dict[str, str]]:
    """Choose the variable of each array, for the whole set under the key "", or else for train, test and so on."""
    candidates: dict[str, dict[str, list[str]]] = {"": {}}
    for name, variable in variables.items():
        if variable.is_one_value:  # a setting or a remark, such as name = 'run 3'
            continue
        for array, form in _ARRAYS.items():
            match = re.fullmatch(f"(?:all|({SPLIT}))?(?:{form})(?:all|({SPLIT}))?", name.lower().replace("_", ""))
            if match and (array != "features" or name == "features" or variable.is_readable):
                candidates.setdefault(match[1] or match[2] or "", {}).setdefault(array, []).append(name)
    sets = {split: arrays for split, arrays in candidates.items() if "features" in arrays}
    if "" in sets or not sets:
        sets = {"": candidates[""]}
        matrices = [name for name, variable in variables.items() if variable.is_matrix]
        if not candidates[""].setdefault("features", matrices):
            listed = some((f"{name} ({variable.matlab_class})" for name, variable in variables.items()), 12)
            raise InputError(
                f"no variable is a matrix of features, only: {listed}. "
                "Save one as features; save -struct unpacks a struct"
            )

    def chosen(array: str, names: list[str]) -> str:
        readable = [name for name in names if variables[name].is_readable] or names
        if array not in readable and len(readable) > 1:
            raise InputError(f"the variables {some(readable)} could each be the {array}; call one of them {array}")
        return array if array in readable else readable[0]

    return {split: {array: chosen(array, names) for array, names in arrays.items()} for split, arrays in sets.items()}


def _as_rows(features: Array, count: int | None) -> Array:
    """MATLAB code keeps an image in a column as often as in a row. The number of labels tells which."""
    if count != 1 and features.shape == (count, count):
        raise InputError(
            f"the features are {count:,} by {count:,}, so an image could be a row or a column; "
            "save them in an .npz, with a row for each image"
        )
    return features.T if features.ndim == 2 and features.shape[1] == count else features


def _check_count(name: str, count: int, rows: int) -> None:
    if count != rows:
        raise InputError(f"it has {rows:,} rows of features but {count:,} {name}")


def _texts(name: str, array: Any, rows: int) -> list[str]:
    values = np.asarray(array).reshape(-1)
    _check_count(name, len(values), rows)
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise InputError(f"{name} hold NaN")
    texts = np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)
    cells = np.strings.strip(texts).tolist()
    for row, cell in enumerate(cells):
        if labels.MISSING.fullmatch(cell):
            raise InputError(f"{name} are missing, first in row {row}, which holds {cell!r}")
    return [cell.removesuffix(".0") for cell in cells] if values.dtype.kind == "f" else cells


def _label_rows(arrays: dict[str, Any], count: int) -> labels.Labelled:
    if "labels" not in arrays:
        raise InputError(advice("it has no labels: save them beside the features as labels, or give manifest="))
    columns = {name: _texts(name, values, count) for name, values in arrays.items() if name != "features"}
    parts: list[Part] = [{} for _ in range(count)]
    for part, side in zip(parts, columns.get("sides", ()), strict=False):
        if "side" not in part_named(side):
            raise InputError(f"sides must be left or right, not {side!r}")
        part |= part_named(side)
    for part, finger in zip(parts, columns.get("fingers", ()), strict=False):
        part |= part_named(finger) or {"finger": finger}
    return labels.labelled(columns.get("paths"), columns["labels"], columns.get("sessions", ()), parts)


def _list_variables(path: Path, run: Run) -> dict[str, _Variable]:
    """List the variables of a MAT-file without loading them. SciPy reads up to version 7, and h5py reads 7.3."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            return {name: _header(node) for name, node in file.items() if not name.startswith("#")}
    try:
        listed = scipy.io.whosmat(str(path), appendmat=False, chars_as_strings=False)
    except TypeError:
        # SciPy cannot list a file that holds an object, such as a string, so each variable is listed alone.
        _require(run, path.stat().st_size)
        with path.open("rb") as file:
            listed = [_listed(piece) for _, piece in scipy.io.matlab.varmats_from_mat(file)]
    return {name: _Variable(shape, kind) for name, shape, kind in listed if not name.startswith("__")}


def _listed(piece: BinaryIO) -> tuple[str, tuple[int, ...], str]:
    """Give the name, shape and class of the only variable in a MAT-file."""
    import scipy.io

    try:
        return scipy.io.whosmat(piece, chars_as_strings=False)[0]
    except TypeError:
        name, value = next(item for item in scipy.io.loadmat(piece).items() if not item[0].startswith("__"))
        # Some versions of SciPy call every object None, and keep its name in its first field.
        return value[0][0].decode() if name == "None" else name, (), "string or other object"


def _read_variable(path: Path, name: str, variable: _Variable) -> Array:
    """Read numbers in MATLAB's own shape and type. Characters and cells give a vector of texts."""
    import h5py
    import scipy.io
    import scipy.sparse

    kind = variable.matlab_class
    if not variable.is_readable:
        raise InputError(f"{name} is a MATLAB {kind}; {_CONVERT}")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            values: Any = _contents(file[name])
    else:
        values = scipy.io.loadmat(str(path), appendmat=False, variable_names=[name])[name]
    if scipy.sparse.issparse(values):
        values = values.toarray()
    if kind == "cell":
        return np.array([_cell_text(name, cell) for cell in values.ravel("F")], str)
    if kind in _MATLAB_NUMBERS and values.dtype.kind in "iu":  # MATLAB stores whole doubles as small integers
        return values.astype(_MATLAB_NUMBERS[kind], copy=False)
    return values


def _header(node: Any) -> _Variable:
    kind = np.bytes_(node.attrs.get("MATLAB_class", "double")).decode()
    if not hasattr(node, "shape"):
        return _Variable((), "sparse matrix" if "MATLAB_sparse" in node.attrs else "struct")
    return _Variable(node.shape[::-1], kind)


def _contents(node: Any) -> Array:
    """Read a dataset of version 7.3, in the form that SciPy gives for an older file."""
    if node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    values = node[()].T
    kind = _header(node).matlab_class
    if kind == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)], str)
    if kind == "cell":
        return np.frompyfunc(lambda reference: _contents(node.file[reference]), 1, 1)(values)
    return values


def _cell_text(name: str, cell: Array) -> str:
    if cell.size > 1:
        raise InputError(f"each cell of {name} must hold one text or number; join vectors with cell2mat")
    value = cell.item() if cell.size else ""
    return _cell_text(name, value) if isinstance(value, np.ndarray) else str(value)
