"""A function from unknowns to residuals, within bounds, and its Jacobian."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.objectives.calling import Function, as_objective
from streamopt.objectives.problem import Problem, box_problem
from streamopt.roots.state import EPS
from streamopt.spaces.box import Box
from streamopt.spaces.reading import SpaceLike
from streamopt.support import checks
from streamopt.support.arrays import Bools, Floats
from streamopt.support.inputs import as_array
from streamopt.support.values import brief

MOST_UNKNOWNS = 1000
"""A step decomposes a dense matrix, which at this size takes about a second."""
WIDTH = 2.0**-26
"""The usual share of x over which to take a difference: the root of the machine epsilon."""
_LOST = 2.0**12 * EPS
"""A difference under this share of an equation's terms has too few digits, and is taken wider."""
_WIDENING, _MOST_WIDENINGS = 2.0**10, 6
_MISMATCH = 1e-3
"""The share by which a given Jacobian may differ from differences."""


@attrs.frozen(slots=False, eq=False)
class Residuals:
    """The function, as one of genes. Whole numbers and choices are held where they start."""

    problem: Problem
    space: Box
    start: Floats
    derivatives: Callable[[Any], Any] | None

    @classmethod
    def of(cls, function: Function, x0: Any, jacobian: Any, bounds: SpaceLike | None) -> Any:
        x0 = getattr(x0, "best", x0)
        if (count := len(x0) if isinstance(x0, dict) else np.size(x0)) > MOST_UNKNOWNS:
            raise ValueError(
                f"{count:,} unknowns are past the limit of {MOST_UNKNOWNS:,} for a dense Jacobian: "
                "use a sparse or Krylov method of SciPy's, or newton if the equations are separate"
            )
        if bounds is None and np.ndim(x0) == 1:
            bounds = _unbounded(count)
        problem = box_problem(as_objective(function, "function"), bounds, None, None, x0)
        if not isinstance(space := problem.space, Box):
            raise TypeError(f"bounds must be pairs, a dict or SciPy's Bounds, not {brief(bounds)}")
        jacobian = None if jacobian is None else checks.function("jacobian", jacobian)
        return cls(problem, space, space.encode(x0), jacobian)

    @functools.cached_property
    def free(self) -> Bools:
        return ~self.space.discrete & (self.space.low < self.space.high)

    @functools.cached_property
    def count(self) -> int:
        """How many unknowns are free."""
        return int(self.free.sum())

    @functools.cached_property
    def is_confined(self) -> bool:
        space = self.space
        return bool(np.isfinite(space.low).any() or np.isfinite(space.high).any())

    def __call__(self, genes: Floats, count: int) -> Floats:
        """A row of `count` residuals for each row of genes, with NaN where they are undefined."""
        objective: Any = self.problem.objective
        try:
            values = objective.at(self.space, genes).reshape(len(genes), -1)
        except (ArithmeticError, ValueError):  # As from math.log, where NumPy gives NaN.
            if len(genes) > 1:
                return np.concatenate([self(row[None], count) for row in genes])
            values = np.full((1, 1), np.nan)
        if values.shape[1] == count:
            return values  # type: ignore[no-any-return]
        if values.shape[1] == 1 and not np.isfinite(values).any():
            return np.full((len(genes), count), np.nan)
        raise ValueError(f"{objective.name} returned {values.shape[1]} values, but first {count}")

    def at(self, x: Floats, like: Floats) -> Floats:
        return self(x[None].copy(), len(like))[0]  # type: ignore[no-any-return]

    def clipped(self, genes: Floats) -> Floats:
        if not self.is_confined:
            return genes
        return np.minimum(np.maximum(genes, self.space.low), self.space.high)

    def stretch(self, genes: Floats) -> Floats:
        """The derivative of each unknown by its gene, which may be a logarithm; 0 if it is held."""
        return np.exp(genes * self.space.log) * self.free

    def jacobian(self, x: Floats, r: Floats, widths: Floats) -> tuple[Floats, int]:
        """The Jacobian at x, and the evaluations that it took."""
        if self.derivatives is None:
            return self.differences(x, r, widths)
        given = as_array("the jacobian", self.derivatives(self.space.decode(x[None].copy())[0]))
        shape = len(r), len(x)
        if np.squeeze(given).shape != tuple(n for n in shape if n != 1):
            raise ValueError(
                f"jacobian must return a dense array of shape {shape}, a row for each residual, "
                f"not one of shape {given.shape}"
            )
        return given.reshape(shape) * self.stretch(x), 0

    def differences(self, x: Floats, r: Floats, widths: Floats) -> tuple[Floats, int]:
        """Forward differences, in one batch. Those that fail or vanish are taken again."""
        slopes, spent = np.zeros((len(x), len(r))), 0
        wanted = self.free.nonzero()[0]
        for attempt in range(_MOST_WIDENINGS + 1):
            if not len(wanted):
                break
            ends = self.moved(x, widths)
            points = np.where(wanted[:, None] == np.arange(len(x)), ends, x)
            change, spent = self(points, len(r)) - r, spent + len(wanted)
            slopes[wanted] = change / (ends - x)[wanted, None]
            if (failed := ~np.isfinite(change.sum(axis=1))).any():
                slopes[wanted[failed]] = change[failed] = 0.0
            terms = abs(r) + abs(x) @ abs(slopes)
            if (is_good := (abs(change) > _LOST * terms).any(axis=1)).all():
                break
            widths = widths.copy()
            retreat = 1 / _WIDENING if attempt % 2 else -1.0  # The other side, and then nearer.
            widths[wanted] *= np.where(failed, retreat, _WIDENING)
            # Beyond the size of x, unless that is all but 0, a difference is no derivative.
            is_local = (abs(widths) <= abs(x) / 32) | (abs(x) < WIDTH)
            wanted = wanted[~is_good & is_local[wanted]]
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


@functools.lru_cache(maxsize=32)
def _unbounded(count: int) -> Box:
    """Building a box takes as long as a step of a small fit."""
    return Box([(-np.inf, np.inf)] * count)
