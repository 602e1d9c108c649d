"""Our own HDF5 export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.store.score_files.base import Block, Image, ScoreFile

_BLOCK = 1 << 20


class Hdf5Scores(ScoreFile):
    format, direction = "hdf5", "distance"
    identified = named = labelled = True

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.images = [Image(*one) for one in zip(file["labels"].asstr()[:], file["names"].asstr()[:], strict=True)]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import h5py

        try:
            with h5py.File(self.path) as file:
                yield file
        except KeyError:
            raise self.error("this HDF5 file is no export of scores; a file of features goes to `verify`") from None
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise self.error(f"it is damaged: {error}") from None

    def blocks(self) -> Iterator[Block]:
        ids = np.unique([image.identity for image in self.images], return_inverse=True)[1]
        with self._opened() as file:
            for start in range(0, len(file["distance"]), _BLOCK):
                part = slice(start, start + _BLOCK)
                columns = file["distance"].astype(float)[part], file["probe"][part], file["template"][part]
                scores, *images = np.broadcast_arrays(*columns)
                yield Block(scores, ids[images[0]] == ids[images[1]], np.array(images, np.int64))
