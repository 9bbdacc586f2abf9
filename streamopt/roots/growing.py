"""Find a bracket: search outwards from a guess, on each side in turn, until f changes sign."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.snapshot import Run
from streamopt.roots.arguments import (
    RTOL,
    Function,
    around,
    documented,
    numeric,
    search,
    second_start,
    tolerances,
)
from streamopt.roots.state import (
    CONVERGED,
    INF,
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
from streamopt.support import checks
from streamopt.support.compilation import is_compiled, jitable

MOST_STEPS = 512
"""Enough to cross every magnitude on both sides."""


@jitable
def start(s: Growth, starts: Starts, fa: float, fb: float, tolerances: Tolerances) -> None:
    """The state before the guess is evaluated."""
    low, high, x0, x1 = starts
    low, high = max(low, -LARGEST), min(high, LARGEST)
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
        s.f_other = fx
    if fx != fx:
        s.code = NAN_VALUE if s.count == 0 else RUNNING
        s.limit = s.best if s.x == s.limit else s.x
    elif fx == 0.0 and (s.count == 0 or (s.x == s.limit and abs(s.x) < LARGEST)):
        s.code, s.best, s.f_best, s.other, s.f_other = CONVERGED, s.x, fx, s.x, fx
    elif fx == 0.0:  # This may be an underflow: keep the sign, and look beyond.
        s.best, s.f_best = s.x, math.copysign(0.0, s.f_best)
    elif s.count > 0 and math.copysign(1.0, fx) != math.copysign(1.0, s.f_best):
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


@documented
def grow_bracket(
    f: Function,
    x0: ArrayLike,
    x1: ArrayLike | None = None,
    args: Any = (),
    *,
    target: ArrayLike = 0.0,
    limits: tuple[ArrayLike, ArrayLike] = (-INF, INF),
) -> tuple[Any, Any]:
    """Search on both sides of a guess for `(lower, upper)` across which f - target changes sign.

    Args:
        f: As for `find_root`. The search stays where f is defined.
        x0: The guess.
        x1: The first point to try after it, which sets the scale; by default a sixteenth away.
        limits: Points that the search does not pass.

    Returns:
        The bracket's ends.

    Raises:
        Failed: If it meets no sign change. In a batch, that element's ends are NaN instead.

    >>> grow_bracket(lambda x: x * x - 10, 1)
    (3.0, 5.0)
    """
    x0 = numeric("x0", x0)
    low, high = around("limits", limits, x0)
    starts = np.minimum(low, high), np.maximum(low, high), x0, second_start(x0, x1, 1 / 16)
    defined = f if is_compiled(f) else _nan_outside_domain(checks.function("f", f), x0)
    final = search(GROWTH, (defined,), starts, args, target, tolerances(0.0, RTOL, 0.0)).finish()
    if isinstance(final.best, float):
        return final.lower, final.upper
    failed = np.isnan(final.best)
    return np.where(failed, NAN, final.lower), np.where(failed, NAN, final.upper)


def _nan_outside_domain(f: Function, x0: Any) -> Function:
    def defined(x: Any, *args: Any) -> Any:
        try:
            return f(x, *args)
        except ValueError:  # As from math.log, where NumPy gives NaN.
            if isinstance(x, float) and x != x0:
                return NAN
            raise

    return defined
