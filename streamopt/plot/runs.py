"""Plots of a whole run. They read it once, and keep a few numbers from each snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from streamopt.annealing import AnnealingSnapshot
from streamopt.core.snapshot import Snapshot
from streamopt.core.stream import Stream
from streamopt.pipeline.flow import Flow
from streamopt.plot.canvas import axes, entry, legend, refusal
from streamopt.roots import RootSnapshot
from streamopt.support import checks
from streamopt.support.arrays import Array, ArrayConvertible, Floats

RunLike: TypeAlias = Iterable[Snapshot] | Mapping[str, Any] | ArrayConvertible
"""Snapshots that end, or the table that `history` makes of them."""


def convergence(
    runs: RunLike | Sequence[RunLike] | Mapping[Any, RunLike | Sequence[RunLike]],
    ax: Axes | None = None,
    *,
    x: str = "evaluations",
    optimum: float | None = None,
    label: object = None,
    **style: Any,
) -> Axes:
    """Draw the best value against the work done. Infeasible bests are left out.

    The axis is logarithmic for a distance, and for values from 0 up that span two decades.

    Args:
        runs: A run, a list of runs, or a dict from labels to either. A run is snapshots that end,
            or the table that `history` makes of them. Runs under one label share a colour.
        ax: Where to draw.
        x: "evaluations" or "iteration".
        optimum: Draw the distance from this value. For roots it is 0, and a batch shows its worst.
        label: The legend's entry where there is no dict; by default the algorithm's name.
        **style: Properties of the lines.

    Returns:
        The axes drawn on.
    """
    checks.one_of("x", x, ("evaluations", "iteration"))
    optimum = None if optimum is None else checks.number("optimum", optimum)
    if isinstance(runs, Mapping) and not _is_table(runs):
        groups = [(key, _listed(group)) for key, group in runs.items()]
    else:
        groups = [(label, [run]) for run in _listed(runs)]
    curves = [(key, [_curve(run, x, optimum) for run in group]) for key, group in groups]
    ax, quantities = axes(ax), set()
    for key, group in curves:
        own: dict[str, Any] = {"drawstyle": "steps-post", "alpha": 1 if len(group) == 1 else 0.6}
        for work, values, algorithm, quantity in group:
            (line,) = ax.plot(work, values, **own | normalize_kwargs(style, Line2D))
            if "color" not in own:
                line.set_label(entry(algorithm if key is None else key))
                own["color"] = line.get_color()
            quantities.add(quantity)
    ax.set(xlabel=x, ylabel=quantities.pop() if len(quantities) == 1 else "best value")
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    drawn = np.concatenate([np.empty(0), *(np.asarray(line.get_ydata()) for line in ax.lines)])
    drawn = drawn[np.isfinite(drawn)]
    if len(drawn):
        distance = ax.get_ylabel() != "best value"
        least = drawn.min(where=drawn != 0, initial=np.inf)
        is_log = drawn.max() > 0 if distance else 0 < least < drawn.max() / 100
        ax.set_yscale("log" if is_log else "linear")
        legend(ax, "lower right" if drawn[-1] > drawn[0] else "upper right")
    return ax


def _is_table(run: Any) -> bool:
    return hasattr(run, "columns") or (isinstance(run, Mapping) and "best_value" in run)


def _listed(runs: Any) -> list[Any]:
    several = isinstance(runs, list | tuple) and runs and not isinstance(runs[0], Snapshot)
    return list(runs) if several else [runs]


def _curve(run: Any, x: str, optimum: float | None) -> tuple[Floats, Floats, str, str]:
    """The corners of a run's staircase, the algorithm's name, and what the height measures."""
    quantity, algorithm = "best value", ""
    if _is_table(run):
        names = getattr(run, "columns", run)
        if x not in names or "best_value" not in names:
            raise ValueError(f"the table needs the columns {x} and best_value, not {list(names)}")
        work, values = np.asarray(run[x], float), np.asarray(run["best_value"], float)
        if "violation" in names:
            values = np.where(np.asarray(run["violation"]) > 0, np.nan, values)
    else:
        with _opened("convergence", "snapshots", Snapshot, run) as (first, snapshots):
            algorithm, height = first.run.algorithm, _feasible_value
            if isinstance(first, RootSnapshot):
                quantity, height = "|f(x)|", _worst_residual
            work, values = _columns(snapshots, lambda s: (getattr(s, x), height(s)), 2)
    if optimum is not None and quantity == "best value":
        quantity, values = "distance from the optimum", np.abs(values - optimum)
    corners = np.append(True, values[1:] != values[:-1])
    corners[-1] = True
    return work[corners], values[corners], algorithm, quantity


def _feasible_value(snapshot: Snapshot) -> Any:
    return np.nan if snapshot.violation else snapshot.best_value


def _worst_residual(snapshot: Snapshot) -> Any:
    return np.fmax.reduce(np.abs(snapshot.best_value), axis=None, initial=np.nan)


def temperature(run: Iterable[Snapshot], ax: Axes | None = None) -> Axes:
    """Draw an annealer's temperature, and on twin axes the share of moves that it accepts.

    For `parallel_tempering`, there is a line for each chain's temperature.

    Args:
        run: Snapshots that end.
        ax: Where to draw.

    Returns:
        The axes of the temperature.
    """
    with _opened("temperature", "a run of an annealer", AnnealingSnapshot, run) as (first, whole):
        count = len(getattr(first, "ladder", "1"))
        iteration, acceptance, *rungs = _columns(
            whole, lambda s: (s.iteration, s.acceptance, *s.temperatures[:count]), 2 + count
        )
    ax = axes(ax)
    ax.plot(iteration, np.transpose(rungs), color="C3", linewidth=1.5 if count == 1 else 0.8)
    if np.max(rungs) > 0:
        ax.set_yscale("log", nonpositive="mask")
        # A chain that only descends lies many decades below the others, and would flatten them.
        if count > 2 and 0 < 1e6 * np.max(rungs[0]) < np.max(rungs[1]):
            ax.set_ylim(np.min(rungs[1], where=rungs[1] > 0, initial=np.inf) / 2, 2 * np.max(rungs))
    ax.set_xlabel("iteration")
    ax.set_ylabel("temperature", color="C3")
    twin = ax.twinx()
    twin.plot(iteration, acceptance, color="C0", linewidth=1)
    twin.set_ylabel("moves accepted", color="C0")
    twin.set_ylim(bottom=0)
    twin.yaxis.set_major_formatter(PercentFormatter(1))
    return ax


def brackets(
    run: Iterable[Snapshot],
    f: Callable[[float], float] | None = None,
    ax: Axes | None = None,
    *,
    element: int | tuple[int, ...] | None = None,
) -> Axes:
    """Draw a root finder's bracket and estimate at each iteration, from the top down.

    Args:
        run: Snapshots that end.
        f: A function of one number, to draw behind on twin axes.
        ax: Where to draw.
        element: The index of one element, if the run is a batch.

    Returns:
        The axes drawn on.
    """
    index = () if element is None else element
    with _opened("brackets", "a run of a root finder", RootSnapshot, run) as (first, snapshots):
        if np.ndim(np.asarray(first.best)[index]):
            raise ValueError(f"this is a batch of shape {np.shape(first.best)}: give one element=")
        iteration, lower, upper, best = _columns(
            snapshots,
            lambda s: (s.iteration, *(np.asarray(x)[index] for x in (s.lower, s.upper, s.best))),
            4,
        )
    ax = axes(ax)
    ax.hlines(iteration, lower, upper, color="C0", linewidth=min(5, 100 / len(best)), alpha=0.6)
    ax.plot(best, iteration, "o", color="C3", markersize=4)
    ax.set(xlabel="x", ylabel="iteration")
    ax.yaxis.set_inverted(True)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    visited = np.concatenate([lower, upper, best])
    visited = visited[np.isfinite(visited)]
    if f is not None and len(visited):
        grid, twin = np.linspace(visited.min(), visited.max(), 400), ax.twinx()
        twin.plot(grid, [f(x) for x in grid.tolist()], color="0.4", linewidth=1.2)
        twin.axhline(0, color="0.4", linewidth=0.6, linestyle=":")
        twin.set_ylabel("f(x)", color="0.4")
    return ax


@contextmanager
def _opened(plot: str, wanted: str, kind: type, run: Any) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The first snapshot of a run that suits the plot, and then all of them. Closes the run."""
    if isinstance(run, Stream):
        raise ValueError(f"a Stream never ends: put so.until(...) before plot.{plot}")
    if not isinstance(run, Iterable) or _is_table(run):
        raise refusal(plot, "all the snapshots of a run", run)
    with closing(Flow(run)) as rest:
        first = next(rest, None)
        if first is None:
            raise ValueError("there were no snapshots: was this pipeline already consumed?")
        if not isinstance(first, kind):
            raise refusal(plot, wanted, first)
        yield first, chain([first], rest)


def _columns(snapshots: Iterator[Any], read: Callable[[Any], Any], count: int) -> Array:
    return np.fromiter(map(read, snapshots), np.dtype((float, count))).T
