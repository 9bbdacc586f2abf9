"""A function from unknowns to residuals, within bounds, and its Jacobian."""

import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.objectives.calling import BadResult, Function, as_objective
from streamopt.objectives.problem import Problem, box_problem
from streamopt.objectives.results import unpacked
from streamopt.roots.linear import Indices, Matrix, Output, Vector, typed_kernel
from streamopt.roots.snapshots import labelled
from streamopt.roots.state import EPS
from streamopt.spaces.box import Box
from streamopt.spaces.reading import SpaceLike
from streamopt.support import checks
from streamopt.support.arrays import Floats, Ints, read_only
from streamopt.support.inputs import as_array, index_of
from streamopt.support.values import brief

MOST_UNKNOWNS = 1000
"""A step decomposes a dense matrix, which at this size takes about a second."""
WIDTH = 2.0**-26
"""The usual share of x over which to take a difference: the root of the machine epsilon."""
_LOST = 2.0**12 * EPS
"""A difference under this share of an equation's terms has too few digits, and is taken wider."""
_WIDENING, _MOST_WIDENINGS = 2.0**10, 6
_UNBOUNDED = (-math.inf, math.inf)
_MISMATCH = 1e-3
"""The share by which a given Jacobian may differ from differences."""


@attrs.frozen(slots=False, eq=False)
class Residuals:
    """The function, as one of genes. Whole numbers and choices are held where they start."""

    problem: Problem
    space: Box
    start: Floats
    derivatives: Callable[[Any], Any] | None
    free: Floats  # 1 for each unknown, and 0 for a gene that is held.
    unknowns: Ints  # Their indices.
    is_confined: bool
    like: Any  # A series whose labels the results take, or None.

    @classmethod
    def of(cls, function: Function, x0: Any, jacobian: Any, bounds: SpaceLike | None) -> Any:
        x0 = getattr(x0, "best", x0)
        if (count := len(x0) if isinstance(x0, dict) else np.size(x0)) > MOST_UNKNOWNS:
            raise ValueError(
                f"{count:,} unknowns are past the limit of {MOST_UNKNOWNS:,} for a dense Jacobian: "
                "use a sparse or Krylov method of SciPy's, or newton if the equations are separate"
            )
        if isinstance(x0, dict):
            if isinstance(bounds, dict):
                bounds = dict.fromkeys(x0, _UNBOUNDED) | bounds
        elif (start := np.asarray(x0)).ndim > 1 or start.dtype.kind == "c":
            raise ValueError(f"x0 must be a flat list of real numbers, not {brief(x0)}")
        elif bounds is None:
            bounds = _unbounded(count)
        problem = box_problem(as_objective(function, "function"), bounds, None, None, x0)
        if not isinstance(space := problem.space, Box):
            raise TypeError(f"bounds must be pairs, a dict or SciPy's Bounds, not {brief(bounds)}")
        jacobian = None if jacobian is None else checks.function("jacobian", jacobian)
        like = x0 if space.names is None and index_of(x0) is not None else None
        return cls(problem, space, space.encode(x0), jacobian, *_freedom(space), like)

    def solution(self, genes: Floats) -> Any:
        best = self.space.solution(genes)
        return best if self.like is None else labelled(best, self.like)

    @property
    def count(self) -> int:
        return len(self.unknowns)

    def at_start(self, x: Floats) -> Floats:
        """The first residuals. No step can be shortened here, so an error is the user's to see."""
        objective: Any = self.problem.objective
        try:
            return np.ravel(self.problem.values(x[None], several=True))
        except BadResult as error:
            if objective.vectorized:
                raise
            raise BadResult("the function must return an array of real residuals") from error

    def __call__(self, genes: Floats, count: int) -> Floats:
        """A row of `count` residuals for each row of genes, with NaN where they are undefined."""
        objective: Any = self.problem.objective
        try:
            values = objective.at(self.space, genes)
        except (ArithmeticError, ValueError, BadResult) as error:
            # Where NumPy gives NaN, math.log raises an error, and ** gives a complex number.
            if isinstance(error, BadResult) and objective.vectorized:
                raise
            if len(genes) > 1:
                return np.concatenate([self(row[None], count) for row in genes])
            values = np.full((1, 1), np.nan)
        values = (unpacked(values)[0] if values.dtype.hasobject else values).reshape(len(genes), -1)
        if values.shape[1] == count:
            return values
        if values.shape[1] == 1 and not np.isfinite(values).any():
            return np.full((len(genes), count), np.nan)
        raise ValueError(f"{objective.name} returned {values.shape[1]} values, but first {count}")

    def at(self, x: Floats, like: Floats) -> Floats:
        return self(x[None], len(like))[0]  # type: ignore[no-any-return]

    def clipped(self, genes: Floats) -> Floats:
        if not self.is_confined:
            return genes
        return np.minimum(np.maximum(genes, self.space.low), self.space.high)

    def stretch(self, genes: Floats) -> Floats:
        """The derivative of each unknown by its gene, which may be a logarithm; 0 if it is held."""
        return self.free if self.space.plain else np.exp(genes * self.space.log) * self.free

    def jacobian(self, x: Floats, r: Floats, widths: Floats) -> tuple[Floats, int]:
        """The Jacobian at x, and the evaluations that it took."""
        if self.derivatives is None:
            return self.differences(x, r, widths)
        given = as_array("the jacobian", self.derivatives(self.space.decode(x[None])[0]))
        shape = len(r), len(x)
        if np.squeeze(given).shape != tuple(n for n in shape if n != 1):
            raise ValueError(
                f"jacobian must return a dense array of shape {shape}, a row for each residual, "
                f"not one of shape {given.shape}"
            )
        return given.reshape(shape) * self.stretch(x), 0

    def differences(self, x: Floats, r: Floats, widths: Floats) -> tuple[Floats, int]:
        """Forward differences, in one batch. Those that fail or vanish are taken again."""
        slopes, spent, wanted = np.zeros((len(x), len(r))), 0, self.unknowns
        for attempt in range(_MOST_WIDENINGS + 1):
            if not len(wanted):
                break
            ends, spent = self.moved(x, widths), spent + len(wanted)
            values = self(_one_moved(x, ends, wanted), len(r))
            flaws = _fill_slopes(slopes, wanted, x, r, ends, values)
            if not np.count_nonzero(flaws):
                break
            widths = widths.copy()
            retreat = 1 / _WIDENING if attempt % 2 else -1.0  # The other side, and then nearer.
            widths[wanted] *= np.where(np.isnan(flaws), retreat, _WIDENING)
            # Beyond the size of x, unless that is all but 0, a difference is no derivative.
            is_local = (abs(widths) <= abs(x) / 32) | (abs(x) < WIDTH)
            wanted = wanted[(flaws != 0) & is_local[wanted]]
        return slopes.T, spent

    def verify(self, x: Floats, r: Floats, jacobian: Floats, widths: Floats) -> int:
        """Refuse a given Jacobian that differences contradict. Return the evaluations spent."""
        wrong, spent = np.ones(jacobian.shape, bool), 0
        for factor in (1.0, -(2.0**10), 2.0**14, 2.0**-10):  # For rounding, a kink, or curvature.
            found, more = self.differences(x, r, factor * widths)
            spent, noise = spent + more, 64 * EPS * (abs(r) + abs(jacobian) @ abs(x))
            # An error also passes if it is slight beside the other terms of its equation.
            slight = noise[:, None] / widths + 1e-5 * (abs(found) @ widths)[:, None] / widths
            wrong &= ~(abs(found - jacobian) <= _MISMATCH * abs(found) + slight)
            if factor == 1.0:
                first = found
            if not wrong.any():
                return spent
        i, j = np.argwhere(wrong)[0]
        raise ValueError(
            f"jacobian disagrees with differences at x0: its item [{i}, {j}] is "
            f"{jacobian[i, j]:.6g}, where they give {first[i, j]:.6g}. Mend it, or leave it out"
        )

    def moved(self, x: Floats, widths: Floats) -> Floats:
        """x + widths, or x - widths where a bound leaves more room on that side."""
        if not self.is_confined:
            return x + widths
        ahead, behind = self.clipped(x + widths * self.free), self.clipped(x - widths * self.free)
        return np.where(2 * abs(ahead - x) >= abs(behind - x), ahead, behind)


@typed_kernel
def _one_moved(x: Vector, ends: Vector, wanted: Indices) -> Floats:
    """A copy of x for each of the `wanted` unknowns, with that one moved to its end."""
    points = np.empty((len(wanted), len(x)))
    for k in range(len(wanted)):
        for j in range(len(x)):
            points[k, j] = ends[j] if j == wanted[k] else x[j]
    return points


@typed_kernel
def _fill_slopes(
    slopes: Output, wanted: Indices, x: Vector, r: Vector, ends: Vector, values: Matrix
) -> Floats:
    """Fill the `wanted` rows of `slopes`, given the `values` at the points of `_one_moved`.

    Returns a flaw for each: NaN if a value is not finite, 1 if all changes may be rounding, else 0.
    """
    flaws, doubts = np.empty(len(wanted)), len(wanted)
    for k in range(len(wanted)):
        j, total = wanted[k], 0.0
        width = ends[j] - x[j]
        for i in range(len(r)):
            change = values[k, i] - r[i]
            slopes[j, i], total = change / width, total + change
        flaws[k] = 1.0
        if not abs(total) < math.inf:
            flaws[k] = math.nan
            for i in range(len(r)):
                slopes[j, i] = 0.0
    for i in range(len(r)):
        terms = abs(r[i])
        for j in range(len(x)):
            terms += abs(x[j] * slopes[j, i])
        for k in range(len(wanted)):
            if flaws[k] == 1 and abs(values[k, i] - r[i]) > _LOST * terms:
                flaws[k], doubts = 0.0, doubts - 1
        if not doubts:
            break
    return flaws


@functools.lru_cache(maxsize=32)
def _freedom(space: Box) -> tuple[Floats, Ints, bool]:
    free = ~space.discrete & (space.low < space.high)
    return read_only(free * 1.0), np.flatnonzero(free), bool(np.isfinite(space.limits[:2]).any())


@functools.lru_cache(maxsize=32)
def _unbounded(count: int) -> Box:
    """Building a box takes as long as a step of a small fit."""
    return Box([_UNBOUNDED] * count)
