"""SQP's model of the cost: its damped BFGS update, and the subproblem that gives a direction.

Powell (1978), "A fast algorithm for nonlinearly constrained optimization calculations". The
inverse Hessian is kept as `factor @ factor.T`, so the columns of `factor` are conjugate
directions. With them as axes the Hessian is the identity, which is how both parts see it.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.support.arrays import Floats

_DAMPING = 0.2
"""Powell's: an update keeps at least this share of the curvature along its step."""

_LIGHT_DAMPING = 1e-4
"""The same where nothing binds, so that a positive curvature can be trusted. Tuned on BBOB."""

_MOST_RESCALING = 4.0
"""One step may lower the curvature in all directions by this factor. Tuned on BBOB."""

_CONTRADICTION = 1e-7
"""The dual's residual is 0 if the limits contradict each other, and below this is taken for 0."""

_MISS, _ROUNDING = 0.1, 1e-12
"""Near a contradiction the dual loses its digits: a step may leave only this share of a breach,
beside that share of the gradient."""

_PIVOTS_PER_LIMIT = 30
"""A generous cap, since NNLS raises an error if it runs out."""


def bfgs_update(factor: Floats, step: Floats, change: Floats, self_scaling: bool) -> Floats:
    """The new factor, after a `step` over which the Lagrangian's gradient changed by `change`."""
    s, y = np.linalg.solve(factor, step), change @ factor
    ss, sy = s.dot(s), s.dot(y)  # The curvature expected along the step, and that found.
    if self_scaling and 0 < sy < ss:
        # BFGS is slow to unlearn too high a curvature, so lower it all round (Al-Baali 1998).
        growth = math.sqrt(min(ss / sy, _MOST_RESCALING))
        factor, s, y, ss = factor * growth, s / growth, y * growth, ss / growth**2
    least = (_LIGHT_DAMPING if self_scaling and sy > 0 else _DAMPING) * ss
    if sy < least:
        y, sy = s + (y - s) * (ss - least) / (ss - sy), least
    correction: Floats = step[:, None] * (s / (np.sqrt(ss) * np.sqrt(sy)) - y / sy)
    return factor + correction


class Solution(NamedTuple):
    """A subproblem's best step, and the Lagrange multipliers of its limits."""

    direction: Floats
    multipliers: Floats


def solve_subproblem(gradient: Floats, normals: Floats, slack: Floats) -> Solution | None:
    """Minimise gradient @ z + z @ z / 2 with normals @ z <= slack. None if no z keeps to that.

    It is a least distance problem, whose dual is non-negative least squares: Lawson and Hanson
    (1974), "Solving least squares problems".
    """
    z, multipliers, working = -gradient, np.zeros(len(slack)), np.zeros(len(slack), bool)
    excess = first_excess = normals @ z - slack
    # Most limits are far away, so the working set takes in only those that a solution breaks.
    while np.count_nonzero(broken := (excess > 0) & ~working):
        from scipy.optimize import nnls

        working |= broken
        rows = normals[working]
        lengths = np.sqrt((rows * rows).sum(axis=1))
        scale = (distances := first_excess[working] / lengths).max()
        dual = np.concatenate((-rows.T / lengths, distances[None] / scale))
        if not np.isfinite(dual).all():  # A broken limit that no step affects.
            return None
        target, most = np.concatenate((np.zeros(len(z)), [1.0])), _PIVOTS_PER_LIMIT * len(slack)
        weights, residual = nnls(dual, target, maxiter=most)
        if residual < _CONTRADICTION:
            return None
        multipliers[working] = weights * (scale / residual**2) / lengths
        z = -gradient - multipliers @ normals
        excess = normals @ z - slack
        if (excess[working] / lengths).max() > _MISS * scale + _ROUNDING * abs(gradient).max():
            return None
    return Solution(z, multipliers)
