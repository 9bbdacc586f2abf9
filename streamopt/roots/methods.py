"""The root finders' public functions."""

from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.snapshot import Run
from streamopt.core.stream import Stream
from streamopt.roots import formulas
from streamopt.roots.arguments import RTOL, Function, between, numeric, search, tolerances
from streamopt.roots.bracketing import enclose, enclose_by_halves, enclose_by_secant, narrow
from streamopt.roots.growing import grow, plant
from streamopt.roots.leaping import launch, leap
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import INF, NAN, Method
from streamopt.support import checks
from streamopt.support.compilation import is_compiled

_BISECTION = Method(Run("bisection"), enclose_by_halves, narrow, formulas.bisection_point)
_BRENT = Method(Run("brent"), enclose_by_secant, narrow, formulas.brent_point)
_CHANDRUPATLA = Method(Run("chandrupatla"), enclose, narrow, formulas.chandrupatla_point)
_SAFE_NEWTON = Method(Run("newton in a bracket"), enclose, narrow, formulas.newton_point)
_NEWTON = Method(Run("newton"), launch, leap, formulas.newton_step, False, bracketed=False)
_SECANT = Method(Run("secant"), launch, leap, formulas.secant_step, False, bracketed=False)
_ESTIMATED_NEWTON = attrs.evolve(_SECANT, run=_NEWTON.run)
_GROWTH = Method(Run("grow_bracket"), plant, grow, None, evaluates_ends=False)


def find_root(
    f: Function,
    a: ArrayLike,
    b: ArrayLike,
    args: Any = (),
    *,
    target: ArrayLike = 0.0,
    xtol: float = 0.0,
    rtol: float = RTOL,
    ftol: float = 0.0,
) -> RootSnapshot:
    """Solve f(x, *args) = target between a and b, in at most 200 evaluations.

    It equals `solve(chandrupatla(...))`, but builds only the final snapshot. Arrays among `a`,
    `b`, `args` and `target` broadcast into a batch, in which each element has its own status.

    Args:
        f: A function of a number. For a batch: of arrays, or a `numba.njit` function of numbers.
        a: One end of a bracket across which f - target changes sign.
        b: The other end.
        args: Further arguments for f.
        target: The value that f should take.
        xtol: The search ends once the root is known to within `xtol + rtol * abs(x)`.
        rtol: By default, four times the machine epsilon.
        ftol: The search also ends once `abs(f - target) <= ftol`.

    Raises:
        Failed: If there is no sign change, or it is a pole or a jump. A batch never raises it.

    >>> find_root(lambda x: x**3, 0, 5, target=8).best
    2.0
    >>> find_root(lambda x, c: x * x - c, 0, 5, args=([4, 9, -1],)).best
    array([ 2.,  3., nan])
    """
    return between(_CHANDRUPATLA, f, a, b, args, target, tolerances(xtol, rtol, ftol)).finish()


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

    One evaluation a step gains one bit, whatever f is.
    The arguments are those of `find_root`.
    """
    return between(_BISECTION, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)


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
    The arguments are those of `find_root`.
    """
    return between(_BRENT, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)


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
    The arguments are those of `find_root`.
    """
    return between(_CHANDRUPATLA, f, a, b, args, target, tolerances(xtol, rtol, ftol)).stream(None)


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
        f: As for `find_root`, like `args`, `target` and the tolerances.
        x0: The start, real or complex.
        fprime: The derivative. With none, the slope is estimated from the latest points.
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
    x0, tol = numeric("x0", x0), tolerances(xtol, rtol, ftol)
    if bracket is not None:
        method, starts = _SAFE_NEWTON, (*_around("bracket", bracket, x0), x0, None)
    elif fprime is None:
        method, starts = _ESTIMATED_NEWTON, (None, None, x0, _beside(x0, 2.0**-20))
    else:
        method, starts = _NEWTON, (None, None, x0, None)
    return search(method, functions, starts, args, target, tol).stream(None)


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
        f: As for `find_root`, like `args`, `target` and the tolerances.
        x0: The first start, real or complex.
        x1: The second; by default close beside `x0`.
    """
    x0 = numeric("x0", x0)
    starts = None, None, x0, _second(x0, x1, 2.0**-13)
    return search(_SECANT, (f,), starts, args, target, tolerances(xtol, rtol, ftol)).stream(None)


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
        f: As for `find_root`, like `args` and `target`. The search stays where f is defined.
        x0: The guess.
        x1: The first point to try after it, which sets the scale; by default a sixteenth away.
        limits: Points that the search does not pass.

    Raises:
        Failed: If it meets no sign change. In a batch, that element's ends are NaN instead.

    >>> grow_bracket(lambda x: x * x - 10, 1)
    (3.0, 5.0)
    """
    x0 = numeric("x0", x0)
    low, high = _around("limits", limits, x0)
    starts = np.minimum(low, high), np.maximum(low, high), x0, _second(x0, x1, 1 / 16)
    defined = f if is_compiled(f) else _nan_outside_domain(checks.function("f", f), x0)
    final = search(_GROWTH, (defined,), starts, args, target, tolerances(0.0, RTOL, 0.0)).finish()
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


def _beside(x0: Any, share: float) -> Any:
    """A point near `x0`. Zero has no scale of its own, so there the share is of 1."""
    return x0 + share * (x0 + (x0 == 0))


def _second(x0: Any, x1: Any, share: float) -> Any:
    if x1 is None:
        return _beside(x0, share)
    x1 = numeric("x1", x1)
    same = x1 == x0
    if same is True:
        raise ValueError(f"x1 must differ from x0, but both are {x0!r}")
    return x1 if same is False else np.where(same | np.isnan(x1), _beside(x0, share), x1)


def _around(name: str, ends: Any, x0: Any) -> tuple[Any, Any]:
    try:
        a, b = ends
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a pair of ends, not {ends!r}") from None
    a, b, x = numeric(name, a), numeric(name, b), x0.real
    outside = ((x < a.real) & (x < b.real)) | ((x > a.real) & (x > b.real))
    if outside is not False and np.any(outside):
        place = f" at index {np.argwhere(outside)[0].tolist()}" if np.ndim(outside) else ""
        raise ValueError(f"x0 lies outside the {name}{place}")
    return a, b
