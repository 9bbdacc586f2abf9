"""SQP's line search: how far to go along a direction, by parabolas through the merit."""

import math

from streamopt.support.arrays import Floats

_DEEPEST_CUT = 0.03
"""A backtrack keeps this share of the length, since a wall misleads a parabola. Tuned on BBOB."""

_LONGEST_EXTENSION = 4.0
"""One trial may add this many times the best length. Tuned on BBOB."""

_WORTHWHILE = 0.05
"""A gradient costs many evaluations, so one more trial is cheap if it adds this share of gain."""

Point = tuple[float, float]
"""A length along the line, and the change in merit there."""


def next_length(lengths: Floats, changes: Floats, slope: float, refine: bool) -> float | None:
    """The next length to try, or None to settle for the best so far.

    `changes` holds the merit at each of `lengths`, less that at 0, where it has this `slope`.
    Without `refine`, any fall will do.
    """
    points = sorted([(0.0, 0.0), *zip(lengths.tolist(), changes.tolist(), strict=True)])
    best = min(range(len(points)), key=lambda i: points[i][1])
    if best == 0:
        return _backtracked(points[1], slope)
    length = _refined(points, best, slope) if refine else None
    return None if length is None or length in lengths else length


def _backtracked(nearest: Point, slope: float) -> float:
    """Nothing has fallen yet: the vertex of the parabola through the nearest trial."""
    length, curvature = nearest[0], _curvature(nearest, slope)
    share = -slope / (2 * curvature * length) if curvature > 0 else 0.0
    return length * max(_DEEPEST_CUT, share)


def _refined(points: list[Point], best: int, slope: float) -> float | None:
    """The vertex of the parabola around the best trial, if it promises enough."""
    length, change = points[best]
    if len(points) == 2:
        curvature = _curvature(points[1], slope)
        tilt = slope + 2 * curvature * length
    else:
        (a, at_a), (b, at_b), (c, at_c) = points[min(best - 1, len(points) - 3) :][:3]
        left, right = (at_b - at_a) / (b - a), (at_c - at_b) / (c - b)
        curvature = (right - left) / (c - a)
        tilt = left + curvature * (2 * length - a - b)
    if not curvature < math.inf:
        return None
    longest = _LONGEST_EXTENSION * length
    shift = min(-tilt / (2 * curvature), longest) if curvature > 0 else longest
    gain = -shift * (tilt + curvature * shift)
    return length + shift if gain > -_WORTHWHILE * change and length + shift > 0 else None


def _curvature(point: Point, slope: float) -> float:
    """Of the parabola that leaves the origin with this slope, and passes through `point`."""
    length, change = point
    return (change / length - slope) / length
