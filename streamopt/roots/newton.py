"""Newton's method: go to where the tangent crosses zero. With a second derivative, Halley's."""

from typing import Any

from numpy.typing import ArrayLike

from streamopt.core.stream import Stream
from streamopt.roots.arguments import (
    RTOL,
    Function,
    documented,
    ends,
    search,
    tolerances,
)
from streamopt.roots.bracketing import Points, bracketing_method
from streamopt.roots.chandrupatla import chandrupatla_point, start_in_the_middle_half
from streamopt.roots.open_methods import open_method
from streamopt.roots.secant import ending_at, secant_correction
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import INF, NAN, Bracket, Number, OpenState, Slopes, Starts
from streamopt.support.compilation import jitable

DIFFERENCE = 2.0**-20
"""With no derivative, the first slope is a difference over this share of `x0`."""
SHRINKAGE = 0.65
"""In a bracket, the most that a step may be of the one before. A double root gives a half."""


@jitable(forceinline=True)
def newton_step(fx: Number, slopes: Slopes) -> Number:
    """f / f', or Halley's step if the second derivative's share in that is modest."""
    first, second = slopes
    if first == 0.0:
        return INF
    step = fx / first
    bend = 0.5 * step * (second / first)
    return step / (1.0 - bend) if abs(bend) < 1.0 else step


@jitable(forceinline=True)
def newton_correction(s: OpenState, slopes: Slopes) -> Number:
    if s.f_best == s.f_other and slopes[0] != 0.0 and s.moved < abs(s.best) / 1024.0:
        return 2.0 * (s.other - s.best)  # Rounding has made a stair of f: hurry to its edge.
    return newton_step(s.f_best, slopes)


@jitable(forceinline=True)
def newton_point(s: Bracket, points: Points, margin: float, slopes: Slopes) -> float:
    """Newton's point if it is inside the bracket and the steps shrink, or else Chandrupatla's."""
    a, fa, b, _, c, _ = points
    step: float = newton_step(fa, slopes)
    if 0.0 <= step / (a - b) < 1.0 and (s.count == 0 or abs(step) <= SHRINKAGE * abs(a - c)):
        return a - step
    return chandrupatla_point(s, points, margin, slopes)


def starting_at(best: Any) -> Starts:
    return NAN, NAN, best, NAN


NEWTON = open_method("newton", newton_correction, starting_at)
ESTIMATED_NEWTON = open_method("newton", secant_correction, ending_at)
BRACKETED_NEWTON = bracketing_method("newton in a bracket", start_in_the_middle_half, newton_point)


@documented
def newton(
    f: Function,
    x0: ArrayLike,
    fprime: Function | None = None,
    args: Any = (),
    *,
    fprime2: Function | None = None,
    bracket: tuple[ArrayLike, ArrayLike] | None = None,
    target: ArrayLike = 0.0,
    xtol: float = 0.0,
    rtol: float = RTOL,
    ftol: float = 0.0,
) -> Stream[RootSnapshot]:
    """Newton's method, of order 2. Each step evaluates f and the given derivatives once.

    Args:
        x0: The start, real or complex.
        fprime: The derivative. With none, the slope is estimated from the latest points,
            for order 1.6.
        fprime2: The second derivative, for Halley's method, of order 3.
        bracket: Two points around `x0` across which f changes sign. No step leaves them, and
            the guarantees of `find_root` hold.

    >>> from streamopt import solve
    >>> solve(newton(lambda z: z * z - 2j, 2 + 1j, lambda z: 2 * z)).best
    (1+1j)
    """
    if fprime is None and fprime2 is not None:
        raise ValueError("Halley's step needs fprime as well as fprime2")
    functions = (f,) if fprime is None else (f, fprime) if fprime2 is None else (f, fprime, fprime2)
    given, tol = {"x0": x0}, tolerances(xtol, rtol, ftol)
    if bracket is not None:
        method, given = BRACKETED_NEWTON, given | ends("bracket", bracket)
    else:
        method = ESTIMATED_NEWTON if fprime is None else NEWTON
    share = DIFFERENCE if method is ESTIMATED_NEWTON else None
    return search(method, functions, given, args, target, tol, share).stream(None)
