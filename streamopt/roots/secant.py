"""The secant method: go to where the line through the last two points crosses zero."""

from typing import Any

from numpy.typing import ArrayLike

from streamopt.core.stream import Stream
from streamopt.roots.arguments import (
    RTOL,
    Function,
    beside,
    documented,
    search,
    tolerances,
)
from streamopt.roots.open_methods import open_method
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import NAN, Number, OpenState, Slopes, Starts
from streamopt.support.compilation import jitable

SECOND_START = 2.0**-13
"""How far the default `x1` lies from `x0`, as a share of it: near, yet far above rounding error."""


@jitable(forceinline=True)
def secant_correction(s: OpenState, slopes: Slopes) -> Number:
    if s.f_best == s.f_other:
        return 4.0 * (s.other - s.best)  # Where f is flat, stride on until a slope shows.
    return (s.best - s.other) * (s.f_best / (s.f_best - s.f_other))


def ending_at(best: Any) -> Starts:
    """Two starts, of which the later becomes the estimate."""
    return NAN, NAN, beside(best, SECOND_START), best


SECANT = open_method("secant", secant_correction, ending_at)


@documented
def secant(
    f: Function,
    x0: ArrayLike,
    x1: ArrayLike | None = None,
    args: Any = (),
    *,
    target: ArrayLike = 0.0,
    xtol: float = 0.0,
    rtol: float = RTOL,
    ftol: float = 0.0,
) -> Stream[RootSnapshot]:
    """The secant method, of order 1.6 for one evaluation a step.

    Args:
        x0: The first start, real or complex.
        x1: The second; by default close beside `x0`.
    """
    given, tol = {"x0": x0, "x1": x1}, tolerances(xtol, rtol, ftol)
    return search(SECANT, (f,), given, args, target, tol, SECOND_START).stream(None)
