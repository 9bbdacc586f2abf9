"""How each method chooses its next point.

Brent (1973), Algorithms for Minimization without Derivatives, as R's `uniroot` varies it.
Chandrupatla (1997), A new hybrid quadratic/bisection algorithm for finding the zero of a
nonlinear function without using derivatives.

In a bracket, a is the newest point, b the other end, and c the end that a replaced. A formula
returns a point, or NaN to leave the choice to `split`. Each uses only ratios of values of f,
so that their scale cannot make it underflow or overflow.
"""

import math
from typing import Any

from streamopt.roots.state import INF, NAN, Slopes
from streamopt.support.compilation import jitable

# fmt: off


@jitable(forceinline=True)
def bisection_point(
    a: float, fa: float, b: float, fb: float, c: float, fc: float,
    best: float, f_best: float, moved: float, margin: float, count: float, slopes: Slopes,
) -> float:
    return 0.5 * a + 0.5 * b


@jitable(forceinline=True)
def brent_point(
    a: float, fa: float, b: float, fb: float, c: float, fc: float,
    best: float, f_best: float, moved: float, margin: float, count: float, slopes: Slopes,
) -> float:
    """Interpolate if the step is under half of the last, and well inside the bracket."""
    if best != a:
        across, ratio = a - b, fb / fa
        p, q = across * ratio, ratio - 1.0
    elif abs(fc) > abs(fb):  # The estimate before a was b: only two points count.
        across, ratio = b - a, fa / fb
        p, q = across * ratio, ratio - 1.0
    else:
        across, ratio, c_to_b, a_to_b = b - a, fa / fc, fc / fb, fa / fb
        p = ratio * (across * c_to_b * (c_to_b - a_to_b) - (a - c) * (a_to_b - 1.0))
        q = (1.0 - c_to_b) * (a_to_b - 1.0) * (ratio - 1.0)
    if moved >= margin and -1.0 < ratio < 1.0 and q != 0.0:
        step: float = p / q
        if 0.0 <= step / across < 0.75 - 0.5 * margin / abs(across) and abs(step) < 0.5 * moved:
            return best + step
    return 0.5 * a + 0.5 * b


@jitable(forceinline=True)
def chandrupatla_point(
    a: float, fa: float, b: float, fb: float, c: float, fc: float,
    best: float, f_best: float, moved: float, margin: float, count: float, slopes: Slopes,
) -> float:
    """Interpolate x as a parabola in f, or else f as one in x, if it is monotonic from b to c.

    Steps start from the better end, to keep the digits of a root far smaller than the other.
    """
    run, rise = c - b, fc - fb
    xi, phi = (a - b) / run, (fa - fb) / rise
    bend, limit = phi - xi, phi - phi * phi
    if -limit < bend < limit:
        return best - f_best / rise * run * (1.0 + bend / limit * ((f_best - fb - fc) / rise))
    limit = xi - xi * xi
    if -limit < bend < limit:
        bend, share = bend / limit, f_best / rise
        slope = 1.0 + bend * (1.0 - 2.0 * ((best - b) / run))
        slope = 0.5 * (slope + math.sqrt(abs(slope * slope + 4.0 * bend * share)))
        return best - share * run / slope
    return NAN


@jitable(forceinline=True)
def newton_point(
    a: float, fa: float, b: float, fb: float, c: float, fc: float,
    best: float, f_best: float, moved: float, margin: float, count: float, slopes: Slopes,
) -> float:
    """Newton's point if it is inside and the steps shrink well, or else Chandrupatla's."""
    step: float = newton_step(a, fa, a, NAN, slopes)
    if 0.0 <= step / (a - b) < 1.0 and (count == 0 or abs(step) <= 0.65 * abs(a - c)):
        return a - step
    return chandrupatla_point(a, fa, b, fb, c, fc, best, f_best, moved, margin, count, slopes)


# fmt: on


@jitable(forceinline=True)
def newton_step(x: Any, fx: Any, last: Any, f_last: Any, slopes: Slopes) -> Any:
    """What to take from x. It is Halley's step if the second derivative's share is modest."""
    first, second = slopes
    if first == 0.0:
        return INF
    step = fx / first
    if fx == f_last and abs(x - last) < abs(x) / 1024.0:
        return 2.0 * (last - x)  # Rounding has made a stair of f: hurry to its edge.
    correction = 0.5 * step * (second / first)
    return step / (1.0 - correction) if abs(correction) < 1.0 else step


@jitable(forceinline=True)
def secant_step(x: Any, fx: Any, last: Any, f_last: Any, slopes: Slopes) -> Any:
    """What to take from x. Where f is flat, stride on until a slope shows."""
    if fx == f_last:
        return 4.0 * (last - x)
    return (x - last) * (fx / (fx - f_last))
