"""Solutions of the ready-made problems. Each takes a solution, or a snapshot for its `best`."""

from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection, PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Circle, Rectangle
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from streamopt.core.snapshot import Snapshot
from streamopt.plot.canvas import axes, refusal
from streamopt.problems import queens
from streamopt.problems.packing import packed_circles
from streamopt.problems.tables import point_rows
from streamopt.problems.tour import Tour
from streamopt.spaces.permutation import Permutation
from streamopt.support import checks
from streamopt.support.arrays import Array
from streamopt.support.values import brief

_LARGEST_CHEQUERED = 64


def tour(solution: Snapshot | ArrayLike, points: Tour | ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw a closed tour in the first two coordinates of its cities.

    Args:
        solution: A snapshot, or the cities in the order of their visits.
        points: The `problems.tour`, or a row of coordinates for each city.
        ax: Where to draw.

    Returns:
        The axes drawn on.
    """
    order = _solution("tour", "a tour of these cities", solution, getattr(points, "data", None))
    cities = points.points if isinstance(points, Tour) else points
    if cities is None and isinstance(points, Tour):
        raise ValueError("this tour has only distances: give plot.tour a point for each city")
    places = point_rows(cities)
    order = Permutation(len(places)).encode(order, "the tour")
    path = np.pad(places[:, :2], [(0, 0), (0, int(places.shape[1] == 1))])[[*order, order[0]]]
    ax, weight = axes(ax), min(1.0, (200 / len(order)) ** 0.3)
    marker = "o" if len(order) <= 2000 else ""
    ax.plot(*path.T, marker=marker, color="C0", mfc="0.15", mew=0, lw=1.3 * weight, ms=4 * weight)
    ax.set_aspect("equal", adjustable="datalim")
    return ax


def board(solution: Snapshot | ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw queens as `problems.board` prints them, in red if under attack, and as dots if many.

    Args:
        solution: A snapshot, or the row of the queen in each column.
        ax: Where to draw.

    Returns:
        The axes drawn on.
    """
    rows = _solution("board", "a placing of queens", solution, queens(1).data)
    n = len(rows)
    columns = np.arange(n)
    if not np.isin(rows, columns).all():
        raise ValueError(f"each of the {n} rows must be a whole number from 0 to {n - 1}")
    rows = rows.astype(int)
    lines = rows, rows + columns, rows - columns + n
    attacked = np.any([np.bincount(line)[line] > 1 for line in lines], axis=0)
    ax = axes(ax)
    if n > _LARGEST_CHEQUERED:
        size = max(1, 300 / n)
        ax.plot(columns[~attacked], rows[~attacked], "s", color="0.15", ms=size, mew=0)
        ax.plot(columns[attacked], rows[attacked], "s", color="C3", ms=max(size, 3), mew=0)
    else:
        edges, wood = np.arange(n + 1) - 0.5, ListedColormap(["#f3e6cf", "#c9a57c"])
        ax.pcolormesh(edges, edges, np.add.outer(columns, columns) % 2, cmap=wood)
        crown = TextPath((0, 0), "♛", size=1, prop=FontProperties(family="DejaVu Sans"))
        frame = crown.get_extents()
        fitted = Affine2D().translate(*-frame.get_points().mean(axis=0)).scale(0.75 / frame.width)
        upright = crown.transformed(fitted.scale(1, -1))
        placed = [upright.transformed(Affine2D().translate(*at)) for at in enumerate(rows)]
        colours = np.where(attacked, "C3", "0.15").tolist()
        ax.add_collection(PathCollection(placed, facecolors=colours, linewidths=0))
    ax.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5), xticks=[], yticks=[], aspect="equal")
    return ax


def packing(
    solution: Snapshot | ArrayLike,
    container: Literal["square", "circle"] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the circles of a solution of `problems.circle_packing` in their container.

    Args:
        solution: A snapshot, or a solution.
        container: "square" or "circle". By default that of the snapshot's problem, or "square".
        ax: Where to draw.

    Returns:
        The axes drawn on.
    """
    if container is None:
        is_round = isinstance(solution, Snapshot) and solution.run.data == "circle"
        container = "circle" if is_round else "square"
    checks.one_of("container", container, ("square", "circle"))
    pattern = _solution("packing", f"a packing in a {container}", solution, container)
    if len(pattern) % 2 or len(pattern) < 4:
        raise ValueError(f"a packing is two or more pairs of coordinates, not {brief(pattern)}")
    centres, radius = packed_circles(pattern, container)
    ax = axes(ax)
    wall = Circle((0, 0), 1) if container == "circle" else Rectangle((-0.5, -0.5), 1, 1)
    wall.set(fill=False, edgecolor="0.15", linewidth=1.5)
    ax.add_patch(wall)
    circles = [Circle(centre, radius) for centre in centres]
    ax.add_collection(PatchCollection(circles, facecolors=("C0", 0.4), edgecolors="C0"))
    ax.set_aspect("equal")
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _solution(plot: str, wanted: str, given: Any, data: object) -> Array:
    """One row of numbers. A snapshot of a problem whose digest is not `data` is refused."""
    solution = given
    if isinstance(given, Snapshot):
        solution = given.best
        if isinstance(data, str) and given.run.data not in ("", data):
            raise TypeError(f"{refusal(plot, wanted, given)} on another problem")
    row = np.asarray(solution)
    if row.ndim != 1 or row.dtype.kind not in "iuf" or not len(row):
        raise refusal(plot, wanted, given)
    return row
