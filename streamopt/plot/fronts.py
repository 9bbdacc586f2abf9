"""The trade-offs among several objectives."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from streamopt.core.snapshot import Snapshot
from streamopt.genetic import ParetoSnapshot
from streamopt.plot.canvas import Pair, axes, entry, legend, literal, pair, refusal, some
from streamopt.support.arrays import Floats


def pareto(
    snapshot: Snapshot,
    ax: Axes | None = None,
    *,
    objectives: Pair | None = None,
    names: Iterable[object] | None = None,
    label: object = None,
) -> Axes:
    """Draw the front among the other members; beyond two objectives, as parallel coordinates.

    Their colour follows the first objective, and those that are maximised are marked.

    Args:
        snapshot: Of `nsga2` or `nsga3`, or of their `islands`.
        ax: Where to draw.
        objectives: Two positions or `names`, to draw those alone against each other.
        names: A name for each objective.
        label: The front's entry in a legend.

    Returns:
        The axes drawn on.
    """
    generation = getattr(snapshot, "pooled", None) or snapshot
    if not isinstance(generation, ParetoSnapshot):
        raise refusal("pareto", "a snapshot of nsga3 or nsga2", snapshot)
    count = generation.values.shape[1]
    front = generation.front_values.reshape(-1, count)
    names = [f"objective {i}" for i in range(count)] if names is None else list(names)
    if len(names) != count:
        raise ValueError(f"there are {len(names)} names, but {count} objectives")
    shown = pair("objectives", objectives, count, names)
    ax, key = axes(ax), None if label is None else entry(label)
    if objectives is None and count != 2:
        signs = np.ones(count) if generation.signs is None else generation.signs
        marked = [f"{n} (max)" if sign < 0 else n for n, sign in zip(names, signs, strict=True)]
        _parallel_coordinates(ax, front, marked, key)
    else:
        members = generation.values[some(len(generation.values))]
        ax.plot(*members.T[shown], ".", color="0.75", markersize=4, zorder=1)
        ax.plot(*front.T[shown], "o", markersize=4, label=key)
        ax.set(xlabel=literal(names[shown[0]]), ylabel=literal(names[shown[1]]))
    legend(ax, "upper right")
    return ax


def _parallel_coordinates(ax: Axes, front: Floats, names: list[Any], label: str | None) -> None:
    """A line for each member, across a scale for each objective."""
    places = np.arange(len(names))
    # Many labels would run into each other.
    style: dict[str, Any] = {"rotation": 90, "size": "small"} if len(names) > 6 else {}
    ax.set_xticks(places, list(map(literal, names)), **style)
    margin = 0.25 if style else 0.1
    ax.set(
        yticks=[], xlim=(-0.3, len(names) - 0.7), ylim=(-margin, 1 + margin + 0.15 * bool(label))
    )
    ax.vlines(places, 0, 1, color="0.3", linewidth=1, zorder=3)
    if len(front):
        low, high = front.min(axis=0), front.max(axis=0)
        shares = (front[some(len(front), 500)] - low) / np.where(high > low, high - low, 1)
        lines = [np.column_stack([places, row]) for row in shares]
        ax.add_collection(LineCollection(lines, array=shares[:, 0], linewidths=0.8, label=label))
        for place in places.tolist():
            least, most = _ends(low.item(place), high.item(place))
            ax.text(place, -0.02, least, ha="center", va="top", **style)
            ax.text(place, 1.02, most, ha="center", va="bottom", **style)


def _ends(low: float, high: float) -> list[str]:
    """Both to three digits of their difference, so that they differ and show no rounding noise."""
    span = high - low
    decimals = 2 - Decimal(span or high).adjusted()
    digits = 6 if span > 1e-3 * abs(high) else 15
    # An end that is small beside the other keeps digits of its own.
    ends = (
        float(f"{e:.3g}") if 1e-9 * span < abs(e) < span else round(e, decimals)
        for e in (low, high)
    )
    return [f"{end + 0.0:.{digits}g}" for end in ends]
