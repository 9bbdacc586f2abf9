"""A correlation matrix kept as its Cholesky factor A, and updated without ever being formed.

Krause, Arbonès and Igel (2016), "CMA-ES with optimal covariance update and storage complexity".
The factor's condition is the square root of the matrix's, which doubles the digits to spare.
"""

import math

import numpy as np

from streamopt.core.arrays import Floats
from streamopt.core.compilation import kernel, rule

WORST_CONDITION = 1e14
"""Past this ratio of axes, the shortest is lost in the rounding of the longest."""

_MOST_SHRINKAGE = 0.75
"""One update takes at most this share of the variance in any direction."""


@rule(fastmath=True, forceinline=True, _nrt=False)
def dot(left: Floats, i: int, right: Floats, j: int, count: int) -> float:
    """The product of the first `count` entries of two rows."""
    total = 0.0
    for k in range(count):
        total += left[i, k] * right[j, k]
    return total


@rule(fastmath=True, _nrt=False)
def solve(factor: Floats, rows: Floats, row: int) -> None:
    """Multiply one of `rows` by the inverse of `factor`, in place."""
    for i in range(len(factor)):
        rows[row, i] = (rows[row, i] - dot(factor, i, rows, row, i)) / factor[i, i]


@kernel(fastmath=True)
def refreshed(factor: Floats, change: Floats) -> tuple[Floats, Floats, float]:
    """The factor of A (I + change) A', with `change` shortened if it would remove too much.

    Returns it with rows of unit length, then their former lengths, then its condition.
    """
    size = len(factor)
    root, product = np.empty((size, size)), np.zeros((size, size))
    share = 1.0
    while not _decompose(change, share / _MOST_SHRINKAGE, root) and share > 1e-9:
        share *= 0.8
    _decompose(change, share, root)
    lengths = np.empty(size)
    for i in range(size):
        for k in range(i + 1):
            weight = factor[i, k]
            for j in range(k + 1):
                product[i, j] += weight * root[k, j]
        lengths[i] = length = math.sqrt(dot(product, i, product, i, i + 1))
        for j in range(i + 1):
            product[i, j] /= length
    return product, lengths, _condition(product)


@rule(fastmath=True, _nrt=False)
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


@rule(fastmath=True)
def _condition(factor: Floats) -> float:
    """The ratio of the longest axis to the shortest, estimated from below by power iteration."""
    size = len(factor)
    axes = np.empty((3, size))
    long, short, spare = 0, 1, 2
    for i in range(size):
        axes[long, i] = axes[short, i] = 1.0 + i % 3
    ratio = 1.0
    for _ in range(3):
        for axis in range(2):
            length = math.sqrt(dot(axes, axis, axes, axis, size))
            for i in range(size):
                axes[axis, i] /= length
        # Multiply the long axis by A'A and the short one by its inverse, both in place.
        for i in range(size - 1, -1, -1):
            axes[spare, i] = dot(factor, i, axes, long, i + 1)
            axes[long, i] = 0.0
        for i in range(size - 1, -1, -1):
            stretched, shrunk = axes[spare, i], axes[short, i] / factor[i, i]
            for j in range(i + 1):
                axes[long, j] += stretched * factor[i, j]
                axes[short, j] -= shrunk * factor[i, j]
            axes[short, i] = shrunk
        solve(factor, axes, short)
        ratio = dot(axes, long, axes, long, size) * dot(axes, short, axes, short, size)
    return math.sqrt(math.sqrt(ratio))
