"""A root, or a bracket, in one call."""

from typing import Any

from numpy.typing import ArrayLike

from streamopt.roots.arguments import RTOL, Function, between, documented, ends, search, tolerances
from streamopt.roots.chandrupatla import CHANDRUPATLA
from streamopt.roots.growing import FIRST_STRIDE, GROWTH
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import INF, NAN
from streamopt.support import checks
from streamopt.support.compilation import is_compiled


@documented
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
    """Solve f(x, *args) = target between a and b. Finite ends take at most 200 evaluations.

    It equals `solve(chandrupatla(...))`, but builds only the final snapshot. Arrays among `a`,
    `b`, `args` and `target` broadcast into a batch, in which each element has its own status.

    Args:
        a: One end of a bracket across which f - target changes sign.

    Returns:
        The final snapshot, whose `best` is the root.

    Raises:
        Failed: If there is no sign change, or it is a pole or a jump. A batch never raises it.

    >>> find_root(lambda x: x**3, 0, 5, target=8).best
    2.0
    >>> find_root(lambda x, c: x * x - c, 0, 5, args=([4, 9, -1],)).best
    array([ 2.,  3., nan])
    """
    return between(CHANDRUPATLA, f, a, b, args, target, tolerances(xtol, rtol, ftol)).finish()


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
    defined = f if is_compiled(f) else _nan_outside_domain(checks.function("f", f), x0)
    given = {**ends("limits", limits), "x0": x0, "x1": x1}
    tol = tolerances(0.0, RTOL, 0.0)
    final = search(GROWTH, (defined,), given, args, target, tol, FIRST_STRIDE).finish()
    nan_if_failed = 0.0 * final.best
    return final.lower + nan_if_failed, final.upper + nan_if_failed


def _nan_outside_domain(f: Function, x0: Any) -> Function:
    def defined(x: Any, *args: Any) -> Any:
        try:
            return f(x, *args)
        except ValueError:  # As from math.log, where NumPy gives NaN.
            if isinstance(x, float) and x != x0:
                return NAN
            raise

    return defined
