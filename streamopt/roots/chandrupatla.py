"""Chandrupatla's method: interpolate where the parabola is monotonic, and otherwise bisect.

Chandrupatla (1997), A new hybrid quadratic/bisection algorithm for finding the zero of a
nonlinear function without using derivatives. The first point and the second parabola are ours,
as is the choice of 0, or of the middle by magnitude, where neither parabola is monotonic.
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
    NAN,
    Bracket,
    Slopes,
    Starts,
    Tolerances,
)
from streamopt.support.compilation import jitable


@jitable(forceinline=True)
def start_in_the_middle_half(
    s: Bracket, starts: Starts, fa: float, fb: float, tol: Tolerances
) -> None:
    enclose(s, starts, fa, fb, tol, 0.25)


@jitable(forceinline=True)
def chandrupatla_point(s: Bracket, points: Points, margin: float, slopes: Slopes) -> float:
    """Interpolate x as a parabola in f, or else f as one in x, if it is monotonic from b to c.

    Steps start from the better end, to keep the digits of a root far smaller than the other.
    """
    a, fa, b, fb, c, fc = points
    best: float = s.best
    f_best: float = s.f_best
    run, rise = c - b, fc - fb
    xi, phi = (a - b) / run, (fa - fb) / rise
    bend, limit = phi - xi, phi - phi * phi
    if -limit < bend < limit:  # The paper's test: 1 - sqrt(1 - xi) < phi < sqrt(xi).
        return best - f_best / rise * run * (1.0 + bend / limit * ((f_best - fb - fc) / rise))
    limit = xi - xi * xi
    if -limit < bend < limit:  # The same test, with x and f exchanged.
        bend, share = bend / limit, f_best / rise
        slope = 1.0 + bend * (1.0 - 2.0 * ((best - b) / run))
        slope = 0.5 * (slope + math.sqrt(abs(slope * slope + 4.0 * bend * share)))
        return best - share * run / slope
    return NAN


CHANDRUPATLA = bracketing_method("chandrupatla", start_in_the_middle_half, chandrupatla_point)


@documented
def chandrupatla(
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
    """Chandrupatla's method, which also tries zero and bisects wide brackets by magnitude.

    One evaluation a step, with order up to 1.8 at a simple root.
    """
    return between(CHANDRUPATLA, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)
