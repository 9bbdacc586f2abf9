"""An objective's contours, and a population on them, in two coordinates of a box."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from streamopt.core.snapshot import Snapshot
from streamopt.evolution import CMASnapshot
from streamopt.objectives.problem import ObjectiveLike, Problem, as_problem
from streamopt.objectives.recording import recording
from streamopt.plot.canvas import Pair, axes, ellipse, literal, pair, refusal, some
from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Choice, Integer, Real
from streamopt.spaces.ladders import ladder_of
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats

_BANDS = 14
_GENES_AT_ONCE = 2**22


def contours(
    objective: ObjectiveLike,
    space: SpaceLike | None = None,
    ax: Axes | None = None,
    *,
    coordinates: Pair | None = None,
    through: ArrayLike | Mapping[str, object] | None = None,
    maximize: bool | None = None,
    resolution: int = 100,
) -> Axes:
    """Draw an objective over two coordinates. Darker is better, and hatching is infeasible.

    Levels follow the values' quantiles, so any scale reads alike. One coordinate gives a curve.

    Args:
        objective: A function of one candidate, or a `Problem`.
        space: The function's box, or the part of it to show.
        ax: Where to draw.
        coordinates: Two names or positions; by default the first two.
        through: The candidate that sets the other coordinates; by default the box's centre,
            moved as needed to make the two coordinates active.
        maximize: Whether higher values are better.
        resolution: Evaluations along each axis.

    Returns:
        The axes drawn on.
    """
    problem = as_problem(objective, space, maximize)
    box = _box("contours", problem.space)
    box.require_bounds("give the part of the space to show")
    shown = pair("coordinates", coordinates, box.size, box.names)
    for i in shown:
        if box.low[i] == box.high[i]:
            raise ValueError(f"{box.label(i)} is fixed: give other coordinates=")
    resolution = checks.whole("resolution", resolution, least=2)
    checks.fits_in_memory(f"resolution={resolution}", 100 * resolution**2, "use a lower one")
    origin = _centre(box, shown) if through is None else _genes(box, through, "through")
    ticks = [np.linspace(box.padded[0][i], box.padded[1][i], resolution) for i in shown]
    values, violations = _evaluated(problem, origin, shown, np.meshgrid(*ticks))
    ax, grid = axes(ax), _as_values(box, shown, ticks)
    _label(ax, box, shown)
    if len(shown) == 1:
        ax.plot(*grid, np.where(violations > 0, np.nan, values), color="0.4")
        return ax
    valid = np.isfinite(values)
    levels = np.empty(0)
    if valid.any():
        # Bands are narrower among the best values, where a search spends its time.
        shares = np.linspace(0, 1, _BANDS + 1) ** 2
        costs = np.quantile(problem.sign * values[valid], shares, method="nearest")
        levels = np.unique(problem.sign * costs)
    if len(levels) > 1:
        if len(levels) == 2:
            levels = np.linspace(levels[0], levels[1], 3)
        shades = colormaps["Blues"](np.linspace(0.65, 0.02, len(levels) - 1))
        ax.contourf(*grid, values, levels, colors=shades[:: int(problem.sign)], zorder=0)
    if violations.any():
        veil = ax.contourf(*grid, violations > 0, [0.5, 1], colors=[(1, 1, 1, 0.6)], hatches=["//"])
        veil.set(edgecolor="0.7", linewidth=0)
    ax.set(xlim=grid[0][[0, -1]], ylim=grid[1][[0, -1]])
    return ax


def _evaluated(problem: Problem, origin: Floats, shown: list[int], mesh: Any) -> Floats:
    """Values and violations on `mesh`, in parts, since each row has all of the coordinates."""
    plane = np.column_stack([each.ravel() for each in mesh])
    count, parts = max(1, _GENES_AT_ONCE // len(origin)), []
    for begin in range(0, len(plane), count):
        part = plane[begin : begin + count]
        genes = np.tile(origin, (len(part), 1))
        genes[:, shown] = part
        with recording(None):
            parts.append(problem.evaluate(genes)[:2])
    return np.concatenate(parts, axis=1).reshape(2, *mesh[0].shape)


def population(
    snapshot: Snapshot,
    objective: ObjectiveLike = None,
    space: SpaceLike | None = None,
    ax: Axes | None = None,
    *,
    coordinates: Pair | None = None,
    resolution: int = 100,
) -> Axes:
    """Draw a population in two coordinates, with a colour for each island.

    CMA-ES also gets the ellipses, at one and two deviations, of its next generation. A member is
    left out if either coordinate is inactive in it.

    Args:
        snapshot: Of an evolution strategy, a genetic algorithm or `islands`.
        objective: A function or a `Problem`, to draw its `contours` through `best`.
        space: The box. With it `best` gets a star; without it the axes show raw genes. A close-up
            must keep each coordinate that has a step, or is an integer on a log scale, as it is.
        ax: Where to draw.
        coordinates: Two names or positions; by default the first two.
        resolution: As for `contours`.

    Returns:
        The axes drawn on.
    """
    if not hasattr(snapshot, "population"):
        raise refusal("population", "a snapshot with a population", snapshot)
    members: Any = getattr(snapshot, "islands", [snapshot])
    size, known = members[0].population.shape[1], getattr(objective, "space", space)
    box = Box([(None, None)] * size) if known is None else _box("population", as_space(known))
    if box.size != size:
        raise ValueError(f"the space has {box.size} coordinates, but the population has {size}")
    shown = pair("coordinates", coordinates, size, box.names)
    one_objective = np.ndim(members[0].values) == 1
    best = snapshot.best if one_objective else None
    if box.names and best is not None and any(box.names[i] not in best for i in shown):
        best = None
    if objective is not None and one_objective:
        options: dict[str, Any] = {"coordinates": coordinates, "maximize": snapshot.run.maximize}
        ax = contours(objective, space, ax, through=best, resolution=resolution, **options)
    ax = axes(ax)

    def placed(genes: Array, values: Any) -> list[Any]:
        place = _as_values(box, shown, genes.T[shown], rounded=True)
        if box.conditions:
            place = list(np.where(box.active(genes)[:, shown].all(axis=1), place, np.nan))
        return place if len(shown) == 2 else [*place, values if one_objective else values[:, 0]]

    for number, each in enumerate(members):
        rows, colour = some(len(each.values)), f"C{number + 1}"
        x, y = placed(each.population[rows], each.values[rows])
        ax.scatter(x, y, s=22, color=colour, edgecolors="white", linewidths=0.5, zorder=3)
        if isinstance(each, CMASnapshot) and len(shown) == 2:
            for deviations, style in [(1, "-"), (2, "--")]:
                outline = ellipse(each.mean[shown], _marginal(each, shown), deviations)
                ax.plot(*_as_values(box, shown, outline), style, color=colour, linewidth=1.3)
    if known is not None and best is not None:
        star = placed(_genes(box, best, "best")[None], [snapshot.best_value])
        ax.plot(*star, "*", color="gold", markeredgecolor="0.2", markersize=13, zorder=4)
    if known is not None:
        _label(ax, box, shown)
    elif not ax.get_xlabel():
        labels = [*(f"gene {i}" for i in shown), "value"]
        ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def _marginal(snapshot: CMASnapshot, shown: list[int]) -> Floats:
    if len(snapshot.factor):
        return snapshot.covariance[np.ix_(shown, shown)]
    return np.diag(snapshot.deviations[shown] ** 2)  # The whole matrix may not fit in memory.


def _box(plot: str, space: Any) -> Box:
    if not isinstance(space, Box):
        raise refusal(plot, "a box of coordinates", space)
    return space


def _genes(box: Box, candidate: Any, name: str) -> Floats:
    """As `box.encode`, but the candidate may lie outside, since `box` may be a close-up."""
    parents = {each.parent for each in box.conditions}
    unbounded = [
        each
        if isinstance(each, Choice) or ladder_of(each) or i in parents
        else Real(5e-324 if each.log else -math.inf, math.inf, each.log, when=each.when)
        for i, each in enumerate(box.dimensions)
    ]
    wide = Box(unbounded, box.names)
    genes = wide.encode(candidate, name)
    return np.where(wide.active(genes[None])[0], genes, _centre(box, [])) if parents else genes


def _centre(box: Box, shown: list[int]) -> Floats:
    """The middle of the box, but with values that make the `shown` coordinates active."""
    low, high = box.walls
    genes: Floats = low / 2 + high / 2
    needed = {i: set[int]() for i in shown}
    for child, parent, allowed in reversed(box.conditions):
        if child in needed:
            needed[parent] = values = needed.get(parent, set()) & set(allowed) or set(allowed)
            ladder, value = ladder_of(box.dimensions[parent]), np.array([min(values)], float)
            genes[parent] = (ladder.genes(value) if ladder else value)[0]
    return genes


def _as_values(box: Box, shown: list[int], genes: Any, rounded: bool = False) -> list[Any]:
    def values(i: int, row: Floats) -> Any:
        if (ladder := ladder_of(box.dimensions[i])) is not None:
            return ladder.values(np.rint(row)) if rounded else ladder.unrounded(row)
        return np.exp(row) if box.log[i] else row

    return list(map(values, shown, genes))


def _label(ax: Axes, box: Box, shown: list[int]) -> None:
    ax.set_ylabel("value")
    for i, axis, set_scale in zip(
        shown, [ax.xaxis, ax.yaxis], [ax.set_xscale, ax.set_yscale], strict=False
    ):
        axis.set_label_text(f"x[{i}]" if box.names is None else literal(box.names[i]))
        if isinstance(each := box.dimensions[i], Choice):
            axis.set_ticks(range(len(each.options)), list(map(literal, each.options)))
        elif each.log:
            set_scale("log")
        elif isinstance(each, Integer):
            axis.set_major_locator(MaxNLocator(integer=True))
