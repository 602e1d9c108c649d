"""Other people's features: an .npz, a MATLAB file, or an .npy with a manifest."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.datasets import labels, matlab
from fastlbp.datasets.listing import some
from fastlbp.datasets.manifest import read_manifest
from fastlbp.datasets.sessions import SPLIT
from fastlbp.datasets.vocabulary import Part, part_named
from fastlbp.errors import InputError
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet

EMBEDDING_SUFFIXES = (".npz", ".npy", ".mat")

# Each array, and its usual names in MATLAB, without case or underscores.
_ARRAYS = {
    "features": r"(?:feature|feat|fea|embedding|emb|descriptor)(?:s|matrix|vectors?)?|x|f|data",
    "labels": r"(?:class)?labels?|gnd|y|(?:subject|person|class|palm)?ids?|identit(?:y|ies)|subjects?|class(?:es)?",
    "sessions": r"(?:session|visit)(?:id)?s?",
    "sides": r"sides?|hands?|lr",
    "fingers": r"fingers?(?:ids?)?",
    "paths": r"(?:image|img)?(?:files?|(?:file)?(?:path|name)s?)",
}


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
    try:
        if features.ndim != 2:
            raise InputError(f"features must have one row for each image, not the shape {features.shape}")
        if rows is not None:
            _check_count("labels", len(rows.labels), len(features))
        else:
            unlabelled = {"labels": np.zeros(len(features), int)} | {k: arrays[k] for k in arrays.keys() & {"paths"}}
            rows = _label_rows(arrays if labelled else unlabelled, len(features))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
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
    variables = matlab.list_variables(path)
    sets = _matlab_names(variables)
    # MATLAB stores by columns, so the rows are a copy.
    _require(run, 2 * sum(variables[name].nbytes for names in sets.values() for name in names.values()))
    parts: list[dict[str, Any]] = []
    for split, names in sets.items():
        arrays = {array: matlab.read_variable(path, name, variables[name]) for array, name in names.items()}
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


def _matlab_names(variables: dict[str, matlab.Variable]) -> dict[str, dict[str, str]]:
    """The variable of each array: for the whole set under "", or else for each of train, test and so on."""
    found: dict[str, dict[str, list[str]]] = {"": {}}
    for name in variables:
        plain = name.lower().replace("_", "")
        for array, form in _ARRAYS.items():
            if match := re.fullmatch(f"(?:all|({SPLIT}))?(?:{form})(?:all|({SPLIT}))?", plain):
                found.setdefault(match[1] or match[2] or "", {}).setdefault(array, []).append(name)
    sets = {split: arrays for split, arrays in found.items() if "features" in arrays}
    if "" in sets or not sets:
        sets = {"": found[""]}
        matrices = [name for name, variable in variables.items() if variable.is_matrix]
        if not found[""].setdefault("features", matrices):
            listed = some((f"{name} ({variable.matlab_class})" for name, variable in variables.items()), 12)
            raise InputError(
                f"no variable is a matrix of features, only: {listed}. "
                "Save one as features; save -struct unpacks a struct"
            )
    for arrays in sets.values():
        for array, names in arrays.items():
            if len(names) > 1 and array not in names:
                raise InputError(f"the variables {some(names)} could each be the {array}; call one of them {array}")
    return {
        split: {array: array if array in names else names[0] for array, names in arrays.items()}
        for split, arrays in sets.items()
    }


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
        raise InputError("it has no labels: save them beside the features as labels, or give manifest=")
    columns = {name: _texts(name, values, count) for name, values in arrays.items() if name != "features"}
    parts: list[Part] = [{} for _ in range(count)]
    for part, side in zip(parts, columns.get("sides", ()), strict=False):
        if "side" not in part_named(side):
            raise InputError(f"sides must be left or right, not {side!r}")
        part |= part_named(side)
    for part, finger in zip(parts, columns.get("fingers", ()), strict=False):
        part |= part_named(finger) or {"finger": finger}
    return labels.labelled(columns.get("paths"), columns["labels"], columns.get("sessions", ()), parts)
