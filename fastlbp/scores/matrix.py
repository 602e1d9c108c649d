"""A score file as the matrix of a dataset's distances, so that it can stand beside methods that run on the images."""

import logging
import tempfile
from pathlib import Path

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.resources import require_disk
from fastlbp.scores.reading import open_scores
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Reader, rows_of

_TILE = 1024
_ROUNDING = 1e-5  # the relative difference that the two orders of a pair can have, when summed in single precision

log = logging.getLogger("fastlbp")


def score_matrix(path: Path, data: FeatureSet, direction: str | None, name: str, reader: Reader) -> Array:
    """Distances (n, n) in the order of `data`: NaN where the file lacks a pair, and infinite where a pair failed."""
    file = open_scores(path)
    if not file.named:
        raise file.error(
            "it does not name both images of each pair, so it cannot be joined to the data. If it has such columns, "
            "head them probe and reference. "
            "`fastlbp rates` gives its own rates, as does `rate_files`"
        )
    file.direction = direction or file.direction
    for _ in file.survey():
        pass
    listed, which = np.unique([image.name for image in file.images], return_inverse=True)
    row_of = np.full(len(listed), -1)
    row_of[rows_of(data.names, listed.tolist(), name)] = np.arange(len(data))
    row_of, matrix = row_of[which], _empty_matrix(len(data), name, reader)
    log.info("%s: each score is read as a %s%s", name, file.direction, ", and negated" * (file.direction != "distance"))

    def two_scores(probe: int, reference: int) -> InputError:
        return file.error(f"it has two different scores for {data.names[probe]} against {data.names[reference]}")

    for block in file.blocks():
        wanted = ((pairs := row_of[block.images]) >= 0).all(axis=0)
        rows, columns = pairs[:, wanted]
        before, distances = matrix[rows, columns], file.distances(block.scores[wanted])
        matrix[rows, columns] = distances
        for k in np.flatnonzero((matrix[rows, columns] != distances) | (before < distances) | (before > distances))[:1]:
            raise two_scores(rows[k], columns[k])
    for top in range(0, len(matrix), _TILE):
        for left in range(0, len(matrix), _TILE):
            tile = matrix[top : top + _TILE, left : left + _TILE]
            mirrored = matrix[left : left + _TILE, top : top + _TILE].T
            np.copyto(tile, mirrored, where=np.isnan(tile))
            differs = ~np.isclose(tile, mirrored, _ROUNDING, _ROUNDING / 10) & ~np.isnan(mirrored)
            for row, column in np.argwhere(differs)[:1]:
                raise two_scores(top + row, left + column)
    return matrix


def _empty_matrix(count: int, name: str, reader: Reader) -> Array:
    size = 8 * count * count
    if reader.run.allowance(2 * size) == 2 * size:
        reader.run = reader.run.less(size)
        return np.full((count, count), np.nan)
    require_disk(Path(tempfile.gettempdir()), size, f"the matrix of {name}")
    with tempfile.TemporaryFile() as file:
        matrix = np.memmap(file, float, "w+", shape=(count, count))
    matrix.fill(np.nan)
    return matrix
