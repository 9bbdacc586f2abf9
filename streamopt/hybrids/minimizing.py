"""`minimize`, which runs a portfolio to the end of its budget, and its adapter for SciPy."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import Seed
from streamopt.core.snapshot import CONVERGED, RUNNING
from streamopt.core.stream import Stream
from streamopt.hybrids.portfolio import portfolio
from streamopt.hybrids.turns import PortfolioSnapshot
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike
from streamopt.pipeline.sinks import solve
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.support import checks, docstrings

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_FAILED, _EXHAUSTED, _HALTED = 1, 2, 99
"""A result's `status`. The last is SciPy's own for a run that its callback has stopped."""


def minimize(
    objective: ObjectiveLike,
    space: SpaceLike | None = None,
    *,
    budget: int | None = None,
    x0: Any = None,
    known: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Constraints = None,
) -> PortfolioSnapshot:
    """Search for the global optimum in at most `budget` evaluations, with nothing to tune.

    Args:
        budget: The evaluations to spend; by default 1000 for each coordinate.

    Returns:
        The final snapshot of `portfolio`.

    Raises:
        Failed: If no point was valid and feasible, or the objective has no lower bound.

    >>> minimize(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, budget=50).best.round(6)
    array([1., 1.])
    """
    stream = portfolio(
        objective,
        space,
        budget=budget,
        x0=x0,
        known=known,
        seed=seed,
        maximize=maximize,
        constraints=constraints,
    )
    return solve(_budgeted(stream))


minimize.__doc__ = docstrings.with_arguments(
    minimize, docstrings.arguments(minimize, portfolio), checks.signature(minimize).parameters
)


def scipy_method(
    fun: Callable[..., Any],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    constraints: Constraints = (),
    callback: Callable[..., Any] | None = None,
    maxfev: int | None = None,
    seed: Seed = None,
    **unused: object,
) -> "OptimizeResult":
    """`minimize` as the `method=` of `scipy.optimize.minimize`, with options `maxfev` and `seed`.

    Args:
        fun: The objective, called as `fun(x, *args)`.
        x0: The first point to evaluate. As in SciPy, it is clipped to the bounds.
        args: Further arguments of `fun`.
        bounds: SciPy's `Bounds`, or pairs. One pair serves every coordinate.
        constraints: SciPy's constraints.
        callback: Called at each new best. It may raise `StopIteration`.
        maxfev: The budget.
        seed: Fixes the run.
        **unused: SciPy's other arguments. Any that is given draws a warning.

    Returns:
        SciPy's result, with `success` only if a search converged at `x`.
        Its `snapshot` is the final one.

    >>> from scipy.optimize import minimize, rosen
    >>> minimize(rosen, [-1.2, 1], method=scipy_method, options={"maxfev": 500}).x.round(4)
    array([1., 1.])
    """
    from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

    if ignored := [name for name, value in unused.items() if value is not None]:
        warnings.warn(f"streamopt ignores {', '.join(ignored)}", OptimizeWarning, stacklevel=3)
    if isinstance(bounds, Bounds):
        bounds = np.column_stack(np.broadcast_arrays(bounds.lb, bounds.ub))
    if bounds is not None:
        bounds = list(bounds)
        bounds *= np.size(x0) if len(bounds) == 1 else 1
        box: Any = as_space(bounds)
        x0 = box.snapped(x0) if np.shape(x0) == (box.size,) else x0
    objective = (lambda x: fun(x, *args)) if args else fun
    stream = _budgeted(
        portfolio(objective, bounds, budget=maxfev, x0=x0, seed=seed, constraints=constraints)
    )

    def result(s: PortfolioSnapshot, **fields: Any) -> Any:
        return OptimizeResult(
            x=s.best.copy(), fun=s.best_value, nfev=s.evaluations, nit=s.iteration,
            maxcv=s.violation, snapshot=s, **fields,
        )  # fmt: skip

    def halts(s: PortfolioSnapshot) -> bool:
        if callback is not None and s.best_iteration == s.iteration:
            try:
                callback(intermediate_result=result(s)) if by_name else callback(s.best.copy())
            except StopIteration:
                return True
        return False

    by_name = callback and set(checks.signature(callback).parameters) == {"intermediate_result"}
    for final in stream:
        if halts(final):
            return result(
                final, success=False, status=_HALTED, message="`callback` stopped the run"
            )
        if final.status != RUNNING:
            break
    if failure := final.failure(False):
        return result(final, success=False, status=_FAILED, message=failure)
    if CONVERGED in (final.status, final.outcome):
        message = f"a search converged at the best of {final.evaluations} evaluations"
        return result(final, success=True, status=0, message=message)
    message = f"exhausted: no search converged at the best of {final.evaluations} evaluations"
    return result(final, success=False, status=_EXHAUSTED, message=message)


def _budgeted(stream: Stream[PortfolioSnapshot]) -> Stream[PortfolioSnapshot]:
    """`stream`, with the default budget if it has none."""
    settings = stream.algorithm
    if settings.budget is not None:
        return stream
    return stream.rebuilt(attrs.evolve(settings, budget=settings.task.planned), stream.seed)
