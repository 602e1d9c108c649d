"""Other people's features: an .npz, or an .npy with a manifest."""

from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.datasets import labels
from fastlbp.datasets.manifest import read_manifest
from fastlbp.errors import InputError
from fastlbp.kernels.jit import Array
from fastlbp.store.feature_set import FeatureSet

_ARRAYS = ("features", "labels", "sessions", "sides", "paths")


def _arrays(path: str | Path) -> dict[str, Any]:
    try:
        loaded = np.load(path, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return {"features": loaded}
        with loaded:
            arrays = {name: loaded[name] for name in _ARRAYS if name in loaded}
    except MemoryError:
        raise InputError(f"{path} does not fit in memory; an .npy file is read in blocks") from None
    except Exception as error:  # damaged zip files and headers raise many kinds
        cause = "it is no NumPy file, or holds Python objects: save labels with .astype(str)"
        raise InputError(f"{path} cannot be read: {cause if 'pickle' in str(error) else error}") from None
    if "features" not in arrays:
        raise InputError(f"{path} has no array named features, only: {', '.join(loaded.files)}")
    return arrays


def _with_sides(path: str | Path, identities: Array, sides: Array) -> tuple[Array, Array | None]:
    """As in a manifest, a person's two hands are two identities."""
    try:
        named = [labels.SIDES[side.strip().lower()] for side in sides.tolist()]
    except KeyError as error:
        raise InputError(f"{path}: sides must be left or right, not {error}") from None
    joined = labels.labelled(None, identities.tolist(), [], named)
    return joined.labels, joined.sides


def load_embeddings(path: str | Path, manifest: str | Path | None = None, labelled: bool = True) -> FeatureSet:
    """Read `features`, `labels` and optional `sessions`, `sides` and `paths` from an .npz file.

    For an .npy of features, which is memory-mapped, `manifest` labels the rows in their order.
    A cohort need not be `labelled`.
    """
    arrays = _arrays(path)
    if manifest is not None:
        rows = read_manifest(Path(manifest), need_paths=False)
        arrays |= {"labels": rows.labels, "sessions": rows.sessions, "sides": rows.sides, "paths": rows.names}
    if not labelled:
        arrays["labels"] = np.zeros(arrays["features"].shape[:1], int)
    if "labels" not in arrays:
        raise InputError(f"{path} has no labels: save them in an .npz as labels, or give --manifest")
    features = arrays["features"]
    if features.ndim != 2:
        raise InputError(f"{path}: features must have one row for each image, not the shape {features.shape}")

    def column(name: str) -> Any:
        if arrays.get(name) is None:
            return None
        values = np.asarray(arrays[name]).reshape(-1)
        if len(values) != len(features):
            raise InputError(f"{path} has {len(features):,} rows of features but {len(values):,} {name}")
        if values.dtype.kind == "f" and np.isnan(values).any():
            raise InputError(f"{path}: {name} hold NaN")
        return np.strings.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values.astype(str)

    paths = column("paths")
    names = [f"row {row}" for row in range(len(features))] if paths is None else paths.tolist()
    digests = np.array([xxh3_64_intdigest(row.tobytes()) for row in features], np.uint64)
    identities, sides = column("labels"), column("sides")
    if sides is not None and manifest is None:
        identities, sides = _with_sides(path, identities, sides)
    return FeatureSet({None: features}, names, identities, column("sessions"), sides, digests, "embeddings")
