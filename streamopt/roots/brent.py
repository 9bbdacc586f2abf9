"""Brent's method: interpolate while that shrinks the steps fast enough, and otherwise bisect.

Brent (1973), Algorithms for Minimization without Derivatives, chapter 4, as R's `uniroot` varies
it. The points are named as in `bracketing`.
"""

import math
from typing import Any

from numpy.typing import ArrayLike

from streamopt.core.stream import Stream
from streamopt.roots.arguments import (
    RTOL,
    Function,
    between,
    documented,
    tolerances,
)
from streamopt.roots.bracketing import Points, bracketing_method, enclose
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import (
    INF,
    RUNNING,
    Bracket,
    Slopes,
    Starts,
    Tolerances,
)
from streamopt.support.compilation import jitable


@jitable
def start_on_the_secant(s: Bracket, starts: Starts, fa: float, fb: float, tol: Tolerances) -> None:
    """The first point is on the line through the ends, if that falls in the better half."""
    enclose(s, starts, fa, fb, tol, 0.5)
    if s.code == RUNNING and not s.doubtful:
        xtol, rtol, _ = tol
        width, margin = abs(s.other - s.best), 0.5 * (xtol + rtol * abs(s.best))
        length = max(width / (1.0 - s.f_other / s.f_best), margin)
        if 0.0 < length < 0.5 * width < INF:
            s.x = s.best + math.copysign(length, s.other - s.best)


@jitable(forceinline=True)
def brent_point(s: Bracket, points: Points, margin: float, slopes: Slopes) -> float:
    """Step by p / q if that is under half of the last step, and within 3/4 of the bracket."""
    a, fa, b, fb, c, fc = points
    best: float = s.best
    across = s.other - best
    if best != a or abs(fc) > abs(fb):  # b is or was the estimate: linear interpolation.
        ratio = s.f_best / s.f_other
        p, q = across * ratio, ratio - 1.0
    else:  # Inverse quadratic interpolation.
        ratio, c_to_b, a_to_b = fa / fc, fc / fb, fa / fb
        p = ratio * (across * c_to_b * (c_to_b - a_to_b) - (a - c) * (a_to_b - 1.0))
        q = (1.0 - c_to_b) * (a_to_b - 1.0) * (ratio - 1.0)
    if s.moved >= margin and -1.0 < ratio < 1.0 and q != 0.0:
        step: float = p / q
        if 0.0 <= step / across < 0.75 - 0.5 * margin / abs(across) and abs(step) < 0.5 * s.moved:
            return best + step
    return 0.5 * a + 0.5 * b


BRENT = bracketing_method("brent", start_on_the_secant, brent_point)


@documented
def brent(
    f: Function,
    a: ArrayLike,
    b: ArrayLike,
    args: Any = (),
    *,
    target: ArrayLike = 0.0,
    xtol: float = 0.0,
    rtol: float = RTOL,
    ftol: float = 0.0,
) -> Stream[RootSnapshot]:
    """Brent's method, step for step as in R's `uniroot`.

    One evaluation a step, with order 1.6 to 1.8 at a simple root.
    """
    return between(BRENT, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)
