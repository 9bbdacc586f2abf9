"""`minimize`, which runs a portfolio to the end of its budget, and its adapter for SciPy."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.randomness import Seed
from streamopt.core.snapshot import RUNNING
from streamopt.core.stream import Stream
from streamopt.hybrids.portfolio import PortfolioSnapshot, portfolio
from streamopt.pipeline.sinks import solve
from streamopt.spaces.reading import as_space


def minimize(
    objective: Any,
    space: Any = None,
    *,
    budget: int | None = None,
    x0: Any = None,
    seed: Seed = None,
    maximize: bool | None = None,
    constraints: Any = None,
) -> PortfolioSnapshot:
    """Search for the global optimum in at most `budget` evaluations, with nothing to tune.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: Any space. It may be unbounded, or left out, if `x0` is given.
        budget: The evaluations to spend; by default 1000 for each coordinate.
        x0: The first point to evaluate. By default the centre of the box.
        seed: Fixes the run.
        maximize: Whether higher values are better.
        constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.

    Returns:
        The final snapshot of `portfolio`.

    Raises:
        Failed: If no point was valid and feasible, or the objective has no lower bound.

    >>> minimize(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, budget=50).best.round(6)
    array([1., 1.])
    """
    options: Any = {"x0": x0, "seed": seed, "maximize": maximize, "constraints": constraints}
    return solve(_budgeted(portfolio(objective, space, budget=budget, **options)))


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    maxfev: int | None = None,
    seed: Seed = None,
    **unused: Any,
) -> Any:
    """`minimize` as the `method=` of `scipy.optimize.minimize`, with options `maxfev` and `seed`.

    As in SciPy, a failure is reported in the result, and `x0` is clipped to the bounds.
    `callback` is called at each new best, and may raise `StopIteration`. The result's
    `snapshot` is the final one.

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

    by_name = callback and set(inspect.signature(callback).parameters) == {"intermediate_result"}
    for final in stream:
        if halts(final):
            return result(final, success=False, status=99, message="`callback` stopped the run")
        if final.status != RUNNING:
            break
    failure = final.failure(False)
    message = failure or f"the best of {final.evaluations} evaluations"
    return result(final, success=not failure, status=int(bool(failure)), message=message)


def _budgeted(stream: Stream[PortfolioSnapshot]) -> Stream[PortfolioSnapshot]:
    """`stream`, with the default budget if it has none."""
    settings = stream.algorithm
    if settings.budget is not None:
        return stream
    return stream.rebuilt(attrs.evolve(settings, budget=settings.planned), stream.seed)
