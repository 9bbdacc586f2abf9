"""A correlation matrix kept as its Cholesky factor A, and updated without ever being formed.

Krause, Arbonès and Igel (2016), "CMA-ES with optimal covariance update and storage complexity".
The factor's condition is the square root of the matrix's, which doubles the digits to spare.
"""

import math

import numpy as np

from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable, kernel

WORST_CONDITION = 1e14
"""Past this ratio of axes, the shortest is lost in the rounding of the longest."""

_MOST_SHRINKAGE = 0.75
"""One update takes at most this share of the variance in any direction."""


@jitable(fastmath=True, forceinline=True, allocates=False)
def dot(left: Floats, i: int, right: Floats, j: int, count: int) -> float:
    """The product of the first `count` entries of two rows."""
    total = 0.0
    for k in range(count):
        total += left[i, k] * right[j, k]
    return total


@jitable(fastmath=True, allocates=False)
def solve(factor: Floats, rows: Floats, row: int) -> None:
    """Multiply one of `rows` by the inverse of `factor`, in place."""
    for i in range(len(factor)):
        rows[row, i] = (rows[row, i] - dot(factor, i, rows, row, i)) / factor[i, i]


@kernel(fastmath=True)
def refreshed(factor: Floats, change: Floats, scales: Floats, paths: Floats) -> Floats:
    """The factor of A (I + change) A', with `change` shortened if it would remove too much.

    Its rows have unit length. In place, their former lengths move into `scales`, the rows of
    `paths` keep to the units of `scales`, and `change` is cleared.
    """
    size = len(factor)
    root, product = np.empty((size, size)), np.empty((size, size))
    share = 1.0
    while not _decompose(change, share / _MOST_SHRINKAGE, root) and share > 1e-9:
        share *= 0.8
    _decompose(change, share, root)
    for i in range(size):
        for j in range(size):
            product[i, j] = change[i, j] = 0.0
        for k in range(i + 1):
            weight = factor[i, k]
            for j in range(k + 1):
                product[i, j] += weight * root[k, j]
        length = math.sqrt(dot(product, i, product, i, i + 1))
        for j in range(i + 1):
            product[i, j] /= length
        scales[i] *= length
        for row in range(len(paths)):
            paths[row, i] /= length
    return product


@jitable(fastmath=True, allocates=False)
def _decompose(change: Floats, share: float, root: Floats) -> bool:
    """Put the factor of I + share * change in `root`, if that matrix is positive definite."""
    for j in range(len(root)):
        pivot = 1 + share * change[j, j] - dot(root, j, root, j, j)
        if not pivot > 0:
            return False
        root[j, j] = pivot = math.sqrt(pivot)
        for i in range(j + 1, len(root)):
            root[i, j] = (share * change[i, j] - dot(root, i, root, j, j)) / pivot
    return True


@kernel(fastmath=True)
def condition_of(factor: Floats) -> float:
    """The ratio of the longest axis to the shortest, estimated from below by power iteration."""
    size = len(factor)
    long, short, image = np.empty(size), np.empty(size), np.empty(size)
    for i in range(size):
        long[i] = short[i] = 1.0 + i % 3
    before = after = 1.0
    for _ in range(3):
        # Multiply the long axis by A'A, and the short one by the inverse of AA'.
        for i in range(size):
            stretched = solved = 0.0
            for j in range(i):
                stretched += factor[i, j] * long[j]
                solved += factor[i, j] * short[j]
            image[i] = stretched + factor[i, i] * long[i]
            short[i] = (short[i] - solved) / factor[i, i]
        for i in range(size):
            long[i] = 0.0
            for j in range(i + 1):
                long[j] += image[i] * factor[i, j]
        long_square = short_square = 0.0
        for i in range(size - 1, -1, -1):
            short[i] = shrunk = short[i] / factor[i, i]
            for j in range(i):
                short[j] -= shrunk * factor[i, j]
            long_square += long[i] * long[i]
            short_square += shrunk * shrunk
        before, after = after, long_square * short_square
    return math.sqrt(math.sqrt(after / before))
