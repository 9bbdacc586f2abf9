"""The arithmetic of one iteration of sequential quadratic programming.

Powell (1978), "A fast algorithm for nonlinearly constrained optimization calculations"; Lawson
and Hanson (1974), "Solving least squares problems", for the subproblem. The inverse Hessian is
kept as `factor @ factor.T`, so the columns of `factor` are conjugate directions.
"""

import math

import numpy as np

from streamopt.support.arrays import Floats

_SHORTEST, _LONGEST = 0.03, 4.0
"""How far one trial may cut a line search's length, and how many such lengths it may add."""

_WORTHWHILE = 0.05


def updated(factor: Floats, step: Floats, change: Floats, rescale: bool) -> Floats:
    """The BFGS update, for a `step` over which the gradient changed by `change`."""
    z, y = np.linalg.solve(factor, step), change @ factor
    expected, found = np.sum(z * z), np.sum(z * y)
    if rescale and 0 < found < expected:
        # BFGS is slow to unlearn too high a curvature, so lower it all round (Al-Baali 1998).
        growth = math.sqrt(min(expected / found, 4.0))
        factor, z, y, expected = factor * growth, z / growth, y * growth, expected / growth**2
    least = (1e-4 if rescale and found > 0 else 0.2) * expected
    if found < least:
        y = z + (y - z) * (expected - least) / (expected - found)
        found = least
    correction: Floats = np.outer(step, z / (np.sqrt(expected) * np.sqrt(found)) - y / found)
    return factor + correction


def descent(gradient: Floats, normals: Floats, room: Floats) -> tuple[Floats, Floats] | None:
    """The z that minimises gradient @ z + z @ z / 2 with normals @ z <= room, and its multipliers.

    None if no z keeps to the limits.
    """
    multipliers, excess = np.zeros(len(room)), -(normals @ gradient) - room
    lengths = np.sqrt((normals * normals).sum(axis=1))
    z, held = -gradient, np.zeros(len(room), bool)
    # Most limits are far away, so take in only those that a solution breaks.
    while (broken := ~held & (normals @ z > room)).any():
        from scipy.optimize import nnls

        held |= broken
        distances = excess[held] / lengths[held]
        scale = distances.max()
        system = np.vstack([-normals[held].T / lengths[held], distances / scale])
        if not np.isfinite(system).all():  # A broken limit that no step affects.
            return None
        weights, residual = nnls(system, np.append(0 * z, 1.0), maxiter=30 * len(room))
        if residual < 1e-7:
            return None
        multipliers[held] = weights * (scale / residual**2) / lengths[held]
        z = -gradient - multipliers @ normals
    return z, multipliers


def next_length(lengths: Floats, changes: Floats, slope: float, refine: bool) -> float | None:
    """The next length to try along a line, or None to settle for the best so far.

    `changes` holds the merit at each of `lengths`, less that at 0, where it has this `slope`.
    """
    points = sorted([(0.0, 0.0), *zip(lengths.tolist(), changes.tolist(), strict=True)])
    best = min(range(len(points)), key=lambda i: points[i][1])
    length, change = points[best]
    if best and not refine:
        return None
    if best == 0 or len(points) == 2:
        end, rise = points[1]
        curvature = (rise / end - slope) / end
        if best == 0:
            return end * (
                max(_SHORTEST, -slope / (2 * curvature * end)) if curvature > 0 else _SHORTEST
            )
        tilt = slope + 2 * curvature * length
    else:
        (a, at_a), (b, at_b), (c, at_c) = points[min(best - 1, len(points) - 3) :][:3]
        left, right = (at_b - at_a) / (b - a), (at_c - at_b) / (c - b)
        curvature = (right - left) / (c - a)
        tilt = left + curvature * (2 * length - a - b)
    if not curvature < math.inf:
        return None
    shift = min(-tilt / (2 * curvature), _LONGEST * length) if curvature > 0 else _LONGEST * length
    # A gradient costs many evaluations, so one more on this line is cheap if it gains a share.
    gain = -shift * (tilt + curvature * shift)
    worthwhile = gain > -_WORTHWHILE * change and length + shift not in lengths
    return length + shift if worthwhile and length + shift > 0 else None
