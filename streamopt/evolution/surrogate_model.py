"""A linear, diagonal or full quadratic model of the cost, fitted by weighted least squares.

The model's coordinates are those in which the search distribution is standard normal, which
keeps the normal equations well conditioned. It is compiled here, since a threaded BLAS is slow
on matrices this small and rounds differently for each number of threads.
"""

import math
from typing import ClassVar

import attrs
import numpy as np

from streamopt.core.record import Record
from streamopt.support.arrays import Floats, read_only
from streamopt.support.compilation import jitable, kernel
from streamopt.support.linalg import cholesky, dot, forward_substitute

_MOST_TERMS = 1000  # A fit is cubic in them.
_RIDGE = 1e-13
"""Added to the diagonal, in proportion, so that repeated points leave the equations solvable."""


@attrs.frozen(slots=False)
class Model(Record):
    """A polynomial in z, where genes = centre + widths * (factor @ z).

    Attributes:
        coefficients: Of 1, each z, each square and each product, as far as the model goes.
        optimum: The z of the least value; empty unless the model is convex.
    """

    saved_as: ClassVar[str] = "surrogate_model"

    centre: Floats
    widths: Floats
    factor: Floats
    coefficients: Floats = attrs.field(factory=lambda: np.empty(0))
    optimum: Floats = attrs.field(factory=lambda: np.empty(0))

    def terms(self, genes: Floats, count: int) -> Floats:
        """A row for each of the first `count` terms, and a column for each row of genes."""
        return _terms(read_only(genes), self.centre, self.widths, self.factor, count)

    def predict(self, genes: Floats) -> Floats:
        """The cost at each row of genes, up to a constant."""
        terms = self.terms(genes, len(self.coefficients))
        predicted: Floats = np.einsum("i,ij->j", self.coefficients, terms)
        return predicted

    def fitted(self, genes: Floats, costs: Floats, count: int) -> "Model":
        """The model of `count` terms for points sorted best first, of which the best weigh most."""
        coefficients, optimum = _fit(self.terms(genes, count), costs, len(self.centre))
        return self.changed(coefficients=coefficients, optimum=optimum)


def term_count(size: int, points: float = math.inf) -> int:
    """The terms of the richest model that so many points determine; 0 if there is none."""
    for count in ((size + 1) * (size + 2) // 2, 2 * size + 1, size + 1):
        if count <= _MOST_TERMS and 1.1 * count <= points:
            return count
    return 0


@kernel(fastmath=True)
def _terms(genes: Floats, centre: Floats, widths: Floats, factor: Floats, count: int) -> Floats:
    points, size = genes.shape
    terms, z = np.empty((count, points)), np.empty((1, size))
    for k in range(points):
        for i in range(size):
            z[0, i] = (genes[k, i] - centre[i]) / widths[i]
        forward_substitute(factor, z, 0)
        terms[0, k] = 1.0
        for i in range(size):
            terms[1 + i, k] = z[0, i]
    i = j = 0
    for row in range(1 + size, count):
        for k in range(points):
            terms[row, k] = terms[1 + i, k] * terms[1 + j, k]
        i, j = _next_pair(i, j, size)
    return terms


@jitable
def _next_pair(i: int, j: int, size: int) -> tuple[int, int]:
    """Walk a lower triangle one diagonal at a time, so that the squares come first."""
    return (i + 1, j + 1) if i + 1 < size else (i - j + 1, 0)


@kernel(fastmath=True)
def _fit(terms: Floats, costs: Floats, size: int) -> tuple[Floats, Floats]:
    """The coefficients and the optimum. It spoils `terms`."""
    count, points = terms.shape
    weights, targets = np.empty(points), np.empty((1, points))
    for k in range(points):
        weights[k] = 20 - 19 * k / points
        targets[0, k] = weights[k] * (costs[k] - costs[0])
    normal = np.empty((count + 1, count))
    for i in range(count):
        for k in range(points):
            terms[i, k] *= weights[k]
        normal[count, i] = dot(terms, i, targets, 0, points)
    _gram(terms, normal)
    for i in range(count):
        normal[i, i] *= 1 + _RIDGE
    coefficients = _solution(normal)

    newton = np.zeros((size + 1, size))
    i = j = 0
    for row in range(1 + size, len(coefficients)):
        newton[i, j] = coefficients[row] * (2 if i == j else 1)
        newton[size, i] = -coefficients[1 + i]
        i, j = _next_pair(i, j, size)
    return coefficients, _solution(newton)


@jitable(fastmath=True, allocates=False)
def _gram(rows: Floats, products: Floats) -> None:
    """Fill a lower triangle with the rows' products, in tiles of 3 by 3 that share their loads."""
    last = len(rows) - 1
    for a in range(0, len(rows), 3):
        b, c = min(a + 1, last), min(a + 2, last)
        for x in range(0, a + 1, 3):
            y, z = min(x + 1, last), min(x + 2, last)
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for k in range(rows.shape[1]):
                at_a, at_b, at_c = rows[a, k], rows[b, k], rows[c, k]
                at_x, at_y, at_z = rows[x, k], rows[y, k], rows[z, k]
                ax, ay, az = ax + at_a * at_x, ay + at_a * at_y, az + at_a * at_z
                bx, by, bz = bx + at_b * at_x, by + at_b * at_y, bz + at_b * at_z
                cx, cy, cz = cx + at_c * at_x, cy + at_c * at_y, cz + at_c * at_z
            products[a, x], products[a, y], products[a, z] = ax, ay, az
            products[b, x], products[b, y], products[b, z] = bx, by, bz
            products[c, x], products[c, y], products[c, z] = cx, cy, cz


@jitable(fastmath=True)
def _solution(system: Floats) -> Floats:
    """Solve a lower triangle for the row below it, in place. Empty unless positive definite."""
    size = system.shape[1]
    if not cholesky(system):
        return np.empty(0)
    solution = np.empty(size)
    for i in range(size - 1, -1, -1):
        solution[i] = system[size, i] / system[i, i]
        for j in range(i):
            system[size, j] -= solution[i] * system[i, j]
    return solution
