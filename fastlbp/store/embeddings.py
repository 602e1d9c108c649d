"""Other people's features: an .npz, or an .npy with a manifest."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.datasets.manifest import read_manifest
from fastlbp.errors import InputError
from fastlbp.store.feature_set import FeatureSet


def load_embeddings(path: str | Path, manifest: str | Path | None = None, labelled: bool = True) -> FeatureSet:
    """Read `features`, `labels` and optional `sessions`, `sides` and `paths` from an .npz file.

    For an .npy of features, which is memory-mapped, `manifest` labels the rows in their order.
    A cohort need not be `labelled`.
    """
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays: dict[str, Any] = {"features": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is no NumPy file, or holds Python objects: save labels with .astype(str)"
        raise InputError(f"{path} cannot be read: {cause if 'pickle' in str(error) else error}") from None
    if manifest is not None:
        rows = read_manifest(Path(manifest), need_paths=False)
        arrays |= {"labels": rows.labels, "sessions": rows.sessions, "sides": rows.sides, "paths": rows.names}
    if "features" not in arrays:
        raise InputError(f"{path} has no array named features, only: {', '.join(arrays)}")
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
    return FeatureSet(
        {None: features}, names, column("labels"), column("sessions"), column("sides"), digests, "embeddings"
    )
