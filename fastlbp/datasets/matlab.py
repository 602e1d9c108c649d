"""The variables of a MAT-file as NumPy arrays: through SciPy up to version 7, and through h5py for 7.3."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlbp.errors import InputError

_NUMBERS = {"double": "f8", "single": "f4", "logical": "?", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_TEXT_BYTES = {"char": 4, "cell": 512}  # no header gives the size of a cell's content
_CONVERT = "save plain arrays: cellstr(x) for strings or categories, full(x), table2array(x), or save -struct"


class Variable(NamedTuple):
    """What a variable's header says."""

    shape: tuple[int, ...]
    matlab_class: str

    @property
    def is_matrix(self) -> bool:
        return self.matlab_class in _NUMBERS and len(self.shape) == 2 and min(self.shape) > 1

    @property
    def nbytes(self) -> int:
        each = _TEXT_BYTES.get(self.matlab_class) or np.dtype(_NUMBERS.get(self.matlab_class, "f8")).itemsize
        return math.prod(self.shape) * each


def list_variables(path: Path) -> dict[str, Variable]:
    """The variables in the file. None is loaded."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            return {name: _header(node) for name, node in file.items() if not name.startswith("#")}
    try:
        found = scipy.io.whosmat(str(path), appendmat=False, chars_as_strings=False)
    except TypeError:  # an object has no shape in its header
        raise InputError(f"it is damaged, or holds MATLAB objects; {_CONVERT}") from None
    return {name: Variable(shape, kind) for name, shape, kind in found if not name.startswith("__")}


def read_variable(path: Path, name: str, variable: Variable) -> NDArray:
    """Numbers in MATLAB's own shape and type, or a vector of text for characters and cells."""
    import h5py
    import scipy.io
    import scipy.sparse

    kind = variable.matlab_class
    if kind not in _NUMBERS and kind not in _TEXT_BYTES:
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
    # MATLAB stores whole doubles in the smallest type that holds them.
    return values.astype(_NUMBERS[kind], copy=False) if kind in _NUMBERS and values.dtype.kind in "iu" else values


def _header(node: Any) -> Variable:
    kind = np.bytes_(node.attrs.get("MATLAB_class", "double")).decode()
    if not hasattr(node, "shape"):
        return Variable((), "sparse matrix" if "MATLAB_sparse" in node.attrs else "struct")
    return Variable(node.shape[::-1], kind)


def _contents(node: Any) -> NDArray:
    """A dataset of version 7.3, as SciPy would give it from an older file."""
    if node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    values = node[()].T
    kind = _header(node).matlab_class
    if kind == "char":
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(values)], str)
    if kind == "cell":
        return np.frompyfunc(lambda reference: _contents(node.file[reference]), 1, 1)(values)
    return values


def _cell_text(name: str, cell: NDArray) -> str:
    if cell.size > 1:
        raise InputError(f"each cell of {name} must hold one text or number; join vectors with cell2mat")
    value = cell.item() if cell.size else ""
    return _cell_text(name, value) if isinstance(value, np.ndarray) else str(value)
