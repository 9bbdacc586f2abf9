"""How the kernels hold rows: in transposed tiles, so that SIMD runs along them at any width.

Columns are padded with zeros to a multiple of four, so that products can be taken in patches
that fit the registers.

No `fastmath` loop may both sum and store. Whether it is vectorised would depend on where the arrays
lie in memory, and so would the last bits of its sum.
"""

import math

import numpy as np

from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

TILE = 256
STRIDE = TILE + 8  # At a power of two, a tile's columns would evict each other from the cache.
_BAND = 32  # Rows that stay in the cache while they are transposed.

inlined = jitable(fastmath=True, forceinline=True, allocates=False)


@inlined
def padded(columns: int) -> int:
    return (columns + 3) // 4 * 4


@inlined
def load(tile: Floats, rows: Floats) -> int:
    """Copy `rows` into the columns of `tile`, and return how many there are."""
    for first in range(0, len(rows), _BAND):
        band = rows[first : first + _BAND]
        for j in range(rows.shape[1]):
            for r in range(len(band)):
                tile[j, np.uint64(first + r)] = band[r, j]
    return len(rows)


@inlined
def four(matrix: Floats, i: int, j: int) -> tuple[float, ...]:
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]
