"""Bisection: halve the bracket, and keep the half across which f changes sign."""

from typing import Any

from numpy.typing import ArrayLike

from streamopt.core.stream import Stream
from streamopt.roots.arguments import RTOL, Function, between, documented, tolerances
from streamopt.roots.bracketing import Points, bracketing_method, enclose
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import Bracket, Slopes, Starts, Tolerances
from streamopt.support.compilation import jitable


@jitable(forceinline=True)
def start_in_the_middle(s: Bracket, starts: Starts, fa: float, fb: float, tol: Tolerances) -> None:
    enclose(s, starts, fa, fb, tol, 0.5)


@jitable(forceinline=True)
def midpoint(s: Bracket, points: Points, margin: float, slopes: Slopes) -> float:
    a, _, b, _, _, _ = points
    return 0.5 * a + 0.5 * b  # Their sum could overflow.


BISECTION = bracketing_method("bisection", start_in_the_middle, midpoint)


@documented
def bisection(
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
    """Halve a bracket at each step.

    Convergence is linear: one evaluation a step gains one bit, whatever f is.
    """
    return between(BISECTION, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)
