"""What the plots share: axes, literal text, ellipses, and refusing the wrong input."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from streamopt.core.snapshot import Snapshot
from streamopt.support.arrays import Floats, Ints
from streamopt.support.values import brief

Pair: TypeAlias = Sequence[int | str] | Ints
"""Two coordinates, columns or objectives, by position or by name."""

MOST_POINTS = 5000
"""More dots than this only hide each other."""


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {brief(ax)}")
    return ax


def literal(text: object) -> str:
    """`text` as a label that is not set as mathematics."""
    return str(text).replace("$", r"\$") if matplotlib.rcParams["text.parse_math"] else str(text)


def entry(text: object) -> str:
    """`literal` for a legend, which would leave out a label that begins with an underscore."""
    label = literal(text)
    return f" {label}" if label.startswith("_") else label


def legend(ax: Axes, place: Any) -> None:
    """Show the entries, if any. Letting matplotlib find a place is slow among many points."""
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(loc=place).get_texts():
            text.set_text(text.get_text().removeprefix(" "))


def refusal(plot: str, wanted: str, given: object) -> TypeError:
    if isinstance(given, Snapshot):
        return TypeError(f"plot.{plot} needs {wanted}, not a snapshot of {given.run.algorithm}")
    return TypeError(f"plot.{plot} needs {wanted}, not {brief(given)}")


def pair(name: str, given: Any, count: int, names: Sequence[Any] | None = None) -> list[int]:
    """The positions of two among `count` things, given by name or position; else the first two."""
    if given is None:
        return [0, 1][:count]
    places: dict[Any, int] = {place: place for place in range(count)}
    places.update({each: place for place, each in enumerate(names or ())})
    chosen = [places.get(each, -1) for each in given] if np.ndim(given) == 1 else []
    if len(set(chosen)) != 2 or len(chosen) != 2 or -1 in chosen:
        options = brief(list(names)) if names else f"0 to {count - 1}"
        raise ValueError(f"{name} must be two of {options}, not {given!r}")
    return chosen


def some(count: int, most: int = MOST_POINTS) -> Any:
    """An index of all of `count` rows, or of a fixed random sample if they are too many."""
    if count <= most:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def ellipse(mean: Floats, covariance: Floats, deviations: float) -> Floats:
    """Rows of x and y at that Mahalanobis distance, however unlike the two units are."""
    spread = np.sqrt(np.diag(covariance))
    rho = np.clip(covariance[0, 1] / spread[0] / spread[1], -1, 1) if spread.all() else 0.0
    turn = np.linspace(0, 2 * np.pi, 121)
    unit = [np.cos(turn), rho * np.cos(turn) + np.sqrt(1 - rho**2) * np.sin(turn)]
    outline: Floats = mean[:, None] + deviations * spread[:, None] * np.array(unit)
    return outline
