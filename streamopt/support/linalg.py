"""Dense linear algebra for kernels, in plain loops: on small matrices a call to BLAS costs more."""

import math

from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable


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
    for j in range(matrix.shape[1]):
        pivot = matrix[j, j] - dot(matrix, j, matrix, j, j)
        if not 0 < pivot < math.inf:
            return False
        matrix[j, j] = pivot = math.sqrt(pivot)
        for i in range(j + 1, len(matrix)):
            matrix[i, j] = (matrix[i, j] - dot(matrix, i, matrix, j, j)) / pivot
    return True


@jitable(fastmath=True, allocates=False)
def forward_substitute(factor: Floats, rows: Floats, row: int) -> None:
    """Multiply one of `rows` by the inverse of the lower triangle `factor`, in place."""
    for i in range(len(factor)):
        rows[row, i] = (rows[row, i] - dot(factor, i, rows, row, i)) / factor[i, i]
