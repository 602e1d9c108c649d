"""Ways to lay the same values out in memory."""

import numpy as np

LAYOUTS = {
    "Fortran": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "read-only and unaligned": lambda array: np.ndarray(array.shape, array.dtype, b"-" + array.tobytes(), 1),
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
