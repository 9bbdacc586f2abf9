"""Narrow a bracket around a sign change, whichever formula chooses the points.

The state's own three numbers are:

- `height`: abs(f) summed over the first bracket's ends.
- `level`: the rise of f across the last bracket that was wide beside the root's magnitude.
  A rise well below it, across a tight bracket, shows a root.
- `hole`: a point inside at which f was NaN.
"""

import math

from streamopt.roots.state import (
    CONVERGED,
    EPS,
    INF,
    JUMP,
    NAN,
    NAN_VALUE,
    NO_SIGN_CHANGE,
    POLE,
    RUNNING,
    TINY,
    Chooser,
    Slopes,
    Starts,
    State,
    Tolerances,
)
from streamopt.support.compilation import jitable

PATIENCE = 100
"""Steps after which `split` chooses every point. It closes any bracket in under 90 more."""

WIDE, TIGHT = 2.0**-20, 2.0**-40
"""Widths relative to the root. From one to the other, the rise of a continuous f shrinks."""


@jitable(forceinline=True)
def enclose(
    starts: Starts, fa: float, fb: float, tolerances: Tolerances, least_share: float = 0.25
) -> State:
    """The state of a new bracket. Its first point is `x0` if given.

    If not, it is on the line through the ends, but `least_share` of the width from the nearer.
    """
    a, b, x, _ = starts
    size_a, size_b = abs(fa), abs(fb)
    if size_b > size_a or fb != fb:
        a, fa, size_a, b, fb, size_b = b, fb, size_b, a, fa, size_a
    height = size_a + size_b if size_a < INF else size_b if size_b < INF else 0.0
    count = -1
    if x != x:
        share = size_b / height if least_share * height < size_b < height else least_share
        x, count = share * a + (1.0 - share) * b, 0
    code = RUNNING
    if size_b <= tolerances[2]:
        code, a, fa = CONVERGED, b, fb
    elif fa != fa or not abs(x) < INF:
        code, x = NAN_VALUE, a
    elif (fa < 0.0) == (fb < 0.0):
        code = NO_SIGN_CHANGE
    elif abs(a - b) <= 4.0 * EPS * abs(b) + TINY:
        code = CONVERGED
    return code, x, b, fb, a, fa, NAN, count, 0, height, height, NAN


@jitable
def enclose_by_halves(starts: Starts, fa: float, fb: float, tolerances: Tolerances) -> State:
    """`enclose` with the middle as the first point."""
    return enclose(starts, fa, fb, tolerances, 0.5)


@jitable
def enclose_by_secant(starts: Starts, fa: float, fb: float, tolerances: Tolerances) -> State:
    """`enclose` for Brent's method, whose first point is on the line through the ends."""
    state = enclose(starts, fa, fb, tolerances, 0.5)
    code, x, best, f_best, other, f_other = state[:6]
    if code == RUNNING:
        width, margin = abs(other - best), 0.5 * (tolerances[0] + tolerances[1] * abs(best))
        length = max(width / (1.0 - f_other / f_best), margin)
        if 0.0 < length < 0.5 * width < INF:
            x = best + math.copysign(length, other - best)
    return (code, x, *state[2:])


@jitable(forceinline=True)
def narrow(
    state: State, fa: float, slopes: Slopes, choose: Chooser, tolerances: Tolerances
) -> State:
    """Take in the new point a: the end b stays, and the end c is dropped."""
    if fa != fa:
        return _sidestep(state)
    _, a, c, fc, b, fb, _, count, improved, height, level, hole = state
    xtol, rtol, ftol = tolerances
    count += 1
    moved = abs(a - c)
    if (fa < 0.0) != (fc < 0.0):
        b, c = c, b
        fb, fc = fc, fb
    size_a, size_b = abs(fa), abs(fb)
    if size_a <= ftol:
        if size_a == 0.0:
            b, fb = a, fa
        return CONVERGED, a, a, fa, b, fb, moved, count, count, height, level, hole
    if size_a <= size_b:
        best, f_best, improved = a, fa, count
        other, f_other = b, fb
    else:
        best, f_best = b, fb
        other, f_other = a, fa
    if a < b:
        lower, upper = a, b
    else:
        lower, upper = b, a
    size, width = abs(best), upper - lower
    tolerance = xtol + rtol * size
    if width > WIDE * size:
        if size_a + size_b < INF:
            level = size_a + size_b
    elif abs(a - c) <= TIGHT * size and size_a < 0.98 * abs(fc) and level < height:
        level = height  # Over so few floats a root or noise can fall, but no pole or jump.

    code, x = RUNNING, NAN
    if width <= tolerance:
        code = _judge(a, fa, b, fb, c, fc, height, level)
    elif count < PATIENCE:
        margin = 0.5 * tolerance
        x = choose(a, fa, b, fb, c, fc, best, f_best, moved, margin, count, slopes)
        # A step of at least the margin crosses a root that is nearer, which closes the bracket.
        if x < lower + margin:
            x = lower + margin
        elif x > upper - margin:
            x = upper - margin
    if not lower < x < upper and code == RUNNING:
        x = split(lower, upper, count, hole)
    return code, x, best, f_best, other, f_other, moved, count, improved, height, level, hole


@jitable
def split(lower: float, upper: float, count: float, hole: float) -> float:
    """Bisect: by length at first, and more nearly in floating-point order as `count` grows."""
    if lower < 0.0 < upper:
        if hole != 0.0:
            return 0.0
        near, far = 0.0, (upper if upper > -lower else lower)
    elif upper > 0.0:
        near, far = lower, upper
    else:
        near, far = upper, lower
    if count < 6 or abs(far) < 8.0 * abs(near) + 8.0 * TINY:
        return near + 0.5 * (far - near)
    geometric = math.sqrt(abs(far)) * math.sqrt(max(abs(near), TINY))
    return math.copysign(max(geometric, abs(far) * 0.5 ** (count * count // 16.0)), far)


@jitable
def _judge(
    a: float, fa: float, b: float, fb: float, c: float, fc: float, height: float, level: float
) -> int:
    """What a bracket within the tolerance holds. In doubt it runs on, to adjacent floats."""
    rise, width = abs(fa - fb), abs(a - b)
    tight = width <= TIGHT * abs(a)
    # Rounding errors near a pole can pass for anything, but f never comes down there.
    if rise < INF and (rise <= height or 1024.0 * rise <= level):
        if tight and 2.0 * rise <= level:
            return CONVERGED
        if a != c and rise * (abs(c - a) / width) <= 4.0 * (abs(fc) - abs(fa)) < INF:
            return CONVERGED  # f is about as steep beside the bracket as across it.
    middle = a + 0.5 * (b - a)
    if middle != a and middle != b:
        return RUNNING
    if rise == INF or rise > 1024.0 * level:
        return POLE
    # Rounding errors in f make stairs or noise, while the sides of a true jump slope smoothly.
    smooth = 0.0 < abs(rise - level) < rise / 64.0
    if tight and not smooth and rise <= 2.0**-23 * height:
        return CONVERGED
    return POLE if rise > 1024.0 * height or abs(fa) > 1.001 * abs(fc) else JUMP


@jitable
def _sidestep(state: State) -> State:
    """Go round a lone NaN, such as sin(x) / x has at 0. One at another point ends the search."""
    code, x, best, f_best, other, f_other, moved, count, improved, height, level, hole = state
    end = best if abs(x - best) >= abs(x - other) else other
    beside, rise = 0.5 * x + 0.5 * end, abs(f_best - f_other)
    closed = beside in (x, end)
    if (hole != hole or hole == x) and not closed:
        hole, x = x, beside
    elif rise > 1024.0 * height:
        code = POLE
    else:
        code = JUMP if closed and 2.0 * rise > level else NAN_VALUE
    return code, x, best, f_best, other, f_other, moved, count + 1, improved, height, level, hole
