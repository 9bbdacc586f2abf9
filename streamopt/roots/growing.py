"""Find a bracket: search outwards from a guess, on each side in turn, until f changes sign."""

import math

from streamopt.core.snapshot import Run
from streamopt.roots.state import (
    CONVERGED,
    LARGEST,
    NAN,
    NAN_VALUE,
    NO_SIGN_CHANGE,
    RUNNING,
    Growth,
    Method,
    Slopes,
    Starts,
    Tolerances,
)
from streamopt.support.compilation import jitable

MOST_STEPS = 512
"""Enough to cross every magnitude on both sides."""
FIRST_STRIDE = 1 / 16
"""How far the first point lies from the guess by default, as a share of it."""


@jitable
def start(s: Growth, starts: Starts, fa: float, fb: float, tolerances: Tolerances) -> None:
    """The state before the guess is evaluated."""
    a, b, x0, x1 = starts
    low, high = max(min(a, b), -LARGEST), min(max(a, b), LARGEST)
    s.code, s.count, s.improved = RUNNING, -1, 0
    s.x = s.best = s.other = s.guess = x0
    s.f_best = s.f_other = s.moved = NAN
    s.stride = abs(x1 - x0)
    s.limit, s.other_limit = (high, low) if x1 < x0 else (low, high)


@jitable
def grow(s: Growth, fx: float, slopes: Slopes, formula: None, tolerances: Tolerances) -> None:
    """The step: x becomes its side's outermost point, or if f is NaN there, that side's limit."""
    s.count = s.improved = s.count + 1
    if s.count == 0:
        s.f_best = s.f_other = fx
    if fx != fx:
        s.code = NAN_VALUE if s.count == 0 else RUNNING
        s.limit = s.best if s.x == s.limit else s.x
    elif fx == 0.0 and s.x == s.limit and abs(s.x) < LARGEST and s.count > 0:
        s.code, s.best, s.f_best, s.other = CONVERGED, s.x, fx, s.guess
    elif fx == 0.0:  # This may be an underflow: keep the sign, and look beyond.
        s.best, s.f_best = s.x, math.copysign(0.0, s.f_best)
    elif s.f_best == s.f_other == 0.0 or math.copysign(1.0, fx) != math.copysign(1.0, s.f_best):
        s.code, s.other, s.f_other = CONVERGED, s.x, fx
    else:
        s.best, s.f_best = s.x, fx
    if s.code == RUNNING:
        _reach_out(s)


@jitable
def _reach_out(s: Growth) -> None:
    """Turn to the other side unless it is spent, and choose a point farther out."""
    if s.other != s.other_limit:
        s.best, s.f_best, s.other, s.f_other = s.other, s.f_other, s.best, s.f_best
        s.limit, s.other_limit = s.other_limit, s.limit
    edge, limit = s.best, s.limit
    if edge == limit or s.count >= MOST_STEPS:
        s.code = NO_SIGN_CHANGE
    # Doubling is careful near the guess, and growing faster later reaches any magnitude.
    reach = max(s.stride, abs(edge - s.guess) * 2.0 ** (1.0 + s.count // 16))
    s.x = s.guess + math.copysign(reach, limit - edge)
    if not min(edge, limit) < s.x < max(edge, limit):
        s.x = 0.5 * edge + 0.5 * limit  # f may be singular at a limit, so that point comes last.
        if s.x == edge or s.count >= MOST_STEPS - 4:
            s.x = limit


GROWTH = Method(Run("grow_bracket"), Growth, start, grow, None)
