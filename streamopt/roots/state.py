"""What every root finder shares: a state of twelve numbers, and the rules that move it on.

A rule never calls the function. The state names the next point, a driver evaluates it, and the
rule takes the value. So one source serves Python scalars, NumPy batches and compiled functions.

A state is `(code, x, best, f_best, other, f_other, moved, count, improved, ...)`:

- `code`: an index into `STATUSES`.
- `x`: the point to evaluate next.
- `best`, `other`: the estimate, and the bracket's other end or else the estimate before.
- `moved`: how far the latest point lay from the estimate before it.
- `count`: the iteration. It starts below zero if iteration 0 takes several rounds.
- `improved`: the iteration at which `best` last improved.
- Three more numbers, which are the method's own.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from streamopt.core.snapshot import Run, Status
from streamopt.support.compilation import jitable

State: TypeAlias = tuple[Any, ...]
Starts: TypeAlias = tuple[Any, Any, Any, Any]
"""The ends `a` and `b`, and the guesses `x0` and `x1`. NaN stands for one that is not given."""
Slopes: TypeAlias = tuple[Any, Any]
"""The first and the second derivative at `x`; 0 for one that is not given."""
Tolerances: TypeAlias = tuple[float, float, float]
"""`xtol`, `rtol` and `ftol`."""
Chooser: TypeAlias = Callable[..., Any]

SLOTS = 12
CODE, X, COUNT, IMPROVED = 0, 1, 7, 8

EPS = sys.float_info.epsilon
TINY, LARGEST = math.ulp(0.0), sys.float_info.max
INF, NAN = math.inf, math.nan

# Checkpoints hold these codes, so a new status goes last.
STATUSES = (
    Status.RUNNING,
    Status.CONVERGED,
    Status.NO_SIGN_CHANGE,
    Status.POLE,
    Status.JUMP,
    Status.NAN_VALUE,
    Status.DIVERGED,
    Status.CYCLE,
    Status.ZERO_DERIVATIVE,
    Status.NO_PROGRESS,
)
RUNNING, CONVERGED, NO_SIGN_CHANGE, POLE, JUMP, NAN_VALUE = range(6)
DIVERGED, CYCLE, ZERO_DERIVATIVE, NO_PROGRESS = range(6, 10)


@attrs.frozen(eq=False)
class Method:
    """One method, as the drivers see it.

    Attributes:
        run: The record that names it in snapshots.
        begin: Makes the first state from the starts, f(a), f(b) and the tolerances.
        advance: Makes the next state from a state, f(x), the slopes, `choose` and the tolerances.
        choose: The formula for the next point, which is all that sets like methods apart.
        evaluates_ends: Whether `begin` needs f(a) and f(b).
        bracketed: Whether `best` and `other` are the ends of a bracket.
    """

    run: Run
    begin: Callable[[Starts, Any, Any, Tolerances], State]
    advance: Callable[[State, Any, Slopes, Any, Tolerances], State]
    choose: Chooser | None
    evaluates_ends: bool = True
    bracketed: bool = True


REPORTED = ("best", "best_value", "lower", "upper", "step_size", "error")


@jitable(forceinline=True)
def report(state: State, bracketed: bool) -> tuple[Any, ...]:
    """The snapshot's `REPORTED` fields."""
    best, other = state[2], state[4]
    if not bracketed:
        lower = upper = NAN
    elif best.real < other.real:
        lower, upper = best, other
    else:
        lower, upper = other, best
    if state[0].real > CONVERGED:
        return NAN, NAN, lower, upper, state[6], NAN
    return best, state[3], lower, upper, state[6], abs(best - other)
