"""The optimum of a quadratic fitted by least squares, which finishes a smooth bowl at once."""

import numpy as np

from streamopt.local.quadratic_model import solve_subproblem
from streamopt.support.arrays import Floats

_MISFIT = 0.1
"""A fit is trusted if its error is below this share of the heights' deviation."""

_SPARE, _SURPLUS = 2, 1.5
"""So many more points than terms can show a misfit, and so many times as many are fitted."""

_LEAST_CURVATURE = 1e-9
"""As a share of the largest term. Along flatter axes the optimum lies on a bound."""

_KNOWN = 1e-6
"""An optimum this near to a point has been tried."""


def regression_optimum(points: Floats, heights: Floats) -> Floats:
    """A row for the optimum in the unit cube, if a full or diagonal quadratic fits; else none.

    `points` are in order of their `heights`, of which the first is 0.
    """
    size, centre = points.shape[1], points[0]
    for rows, columns in (np.triu_indices(size), np.diag_indices(size)):
        terms = 1 + size + len(rows)
        count = max(terms + _SPARE, int(_SURPLUS * terms))
        steps, rises = points[:count] - centre, heights[:count]
        if len(rises) < terms + _SPARE or not np.median(rises):
            continue
        design = np.hstack([np.ones((len(steps), 1)), steps, steps[:, rows] * steps[:, columns]])
        weights = 1 / np.sqrt(rises + np.median(rises))
        fit = np.linalg.lstsq(design * weights[:, None], rises * weights, rcond=None)[0]
        if (
            not np.sum((design @ fit - rises) ** 2) / (len(rises) - terms)
            < _MISFIT**2 * rises.var()
        ):
            continue
        hessian = np.zeros((size, size))
        hessian[rows, columns] = fit[1 + size :]
        curvatures, axes = np.linalg.eigh(hessian + hessian.T)
        factor = axes / np.sqrt(np.maximum(curvatures, _LEAST_CURVATURE * abs(fit).max()))
        normals, slack = np.vstack([factor, -factor]), np.append(1 - centre, centre)
        if found := solve_subproblem(fit[1 : 1 + size] @ factor, normals, slack):
            optimum: Floats = centre + factor @ found.direction
            if abs(points - optimum).max(axis=1).min() > _KNOWN:
                return optimum[None]
    return points[:0]
