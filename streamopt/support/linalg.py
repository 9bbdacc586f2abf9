"""Dense linear algebra for kernels, in plain loops: on small matrices a call to BLAS costs more."""

import math

import numpy as np

from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable, kernel

WORST_CONDITION = 1e14
"""Past this ratio of a factor's axes, the shortest is lost in the rounding of the longest."""

_MOST_SHRINKAGE = 0.75
"""One update of a factor takes at most this share of the variance in any direction."""


@jitable(fastmath=True, forceinline=True, allocates=False)
def dot(left: Floats, i: int, right: Floats, j: int, count: int) -> float:
    """The product of the first `count` entries of two rows."""
    total = 0.0
    for k in range(count):
        total += left[i, k] * right[j, k]
    return total


@jitable(fastmath=True, allocates=False)
def cholesky(matrix: Floats) -> bool:
    """Replace a lower triangle by its Cholesky factor L. False if it is not positive definite.

    Any rows below the square are multiplied by the inverse of L on the way.
    """
    return _shifted_cholesky(matrix, 1.0, 0.0, matrix)


@jitable(fastmath=True, allocates=False)
def _shifted_cholesky(matrix: Floats, share: float, shift: float, root: Floats) -> bool:
    """`cholesky` of shift * I + share * matrix, into `root`."""
    for j in range(matrix.shape[1]):
        pivot = shift + share * matrix[j, j] - dot(root, j, root, j, j)
        if not 0 < pivot < math.inf:
            return False
        root[j, j] = pivot = math.sqrt(pivot)
        for i in range(j + 1, len(matrix)):
            root[i, j] = (share * matrix[i, j] - dot(root, i, root, j, j)) / pivot
    return True


@jitable(fastmath=True, allocates=False)
def forward_substitute(factor: Floats, rows: Floats, row: int) -> None:
    """Multiply one of `rows` by the inverse of the lower triangle `factor`, in place."""
    for i in range(len(factor)):
        rows[row, i] = (rows[row, i] - dot(factor, i, rows, row, i)) / factor[i, i]


@kernel(fastmath=True)
def updated_factor(factor: Floats, change: Floats, scales: Floats, paths: Floats) -> Floats:
    """The factor of A (I + change) A', with `change` shortened if it would remove too much.

    Its rows have unit length. In place, their former lengths move into `scales`, the rows of
    `paths` keep to the units of `scales`, and `change` is cleared.

    Krause, Arbonès and Igel (2016), "CMA-ES with optimal covariance update and storage
    complexity", never form A A': its condition is the square of A's, which halves the digits.
    """
    size = len(factor)
    root, product = np.empty((size, size)), np.empty((size, size))
    share = 1.0
    while not _shifted_cholesky(change, share / _MOST_SHRINKAGE, 1.0, root) and share > 1e-9:
        share *= 0.8
    _shifted_cholesky(change, share, 1.0, root)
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
