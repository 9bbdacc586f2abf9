"""A Gaussian mixture over its data, and the models that it was chosen from."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from streamopt.core.snapshot import Snapshot
from streamopt.mixtures import Mixture
from streamopt.mixtures.categories import PLAIN, parsed_like
from streamopt.mixtures.densities import CORRELATED, stacked
from streamopt.mixtures.inputs import Data
from streamopt.mixtures.tables import ABSENT
from streamopt.plot.canvas import axes, ellipse, legend, literal, pair, refusal, some
from streamopt.support.arrays import Floats


def mixture(
    fit: Snapshot | Mixture,
    data: Data | None = None,
    ax: Axes | None = None,
    *,
    columns: Any = None,
) -> Axes:
    """Draw each component's ellipses at one and two deviations, or in one dimension its density.

    Args:
        fit: A `Mixture`, or a snapshot whose `best` is one.
        data: Rows to draw in the colour of their likeliest component; a sample, if they are many.
        ax: Where to draw.
        columns: Two positions, or names in a data frame; by default the first two.

    Returns:
        The axes.
    """
    model = fit.best if isinstance(fit, Snapshot) else fit
    if not isinstance(model, Mixture):
        raise refusal("mixture", "a Mixture or a snapshot of gaussian_mixture", fit)
    (k, d), rows, names = model.means.shape, None, model.columns
    if not d:
        raise ValueError("the mixture has no numeric column to draw: read its probabilities")
    if data is not None:
        rows, names, values, _ = parsed_like(data, model.columns, model.layout)
        if rows.shape[1] != d:
            raise ValueError(f"data has {rows.shape[1]} columns, but the mixture has {d}")
        rows = np.asarray(rows[kept := some(len(rows))], float)
        shares = model.predict_proba(data)[kept] if values else model.predict_proba(rows)
    model = model.changed(frequencies=ABSENT, layout=PLAIN)
    shown = pair("columns", columns, d, names)
    ax, colours = axes(ax), to_rgba_array([f"C{c}" for c in range(k)])
    labels = [*(literal(names[j]) if names else f"column {j}" for j in shown), "density"]
    ax.set(xlabel=labels[0], ylabel=labels[1])
    if d == 1:
        _densities(ax, model, rows, colours)
        return ax
    if rows is not None:
        (x, y), size = rows.T[shown], np.clip(8000 / len(rows), 3, 16)
        ax.scatter(x, y, s=size, c=colours[shares.argmax(axis=1)], alpha=0.45, linewidths=0)
    for mean, covariance, colour in zip(
        model.means, _marginals(model, shown), colours, strict=True
    ):
        for deviations, style in [(1, "-"), (2, "--")]:
            ax.plot(*ellipse(mean[shown], covariance, deviations), style, color=colour)
    ax.plot(*model.means.T[shown], "+", color="0.15", markersize=8)
    return ax


def candidates(fit: Snapshot, ax: Axes | None = None) -> Axes:
    """Draw BIC against k, with a line for each covariance type and a ring around the choice.

    Args:
        fit: The result of `fit_mixture`.
        ax: Where to draw.

    Returns:
        The axes.
    """
    if not (table := getattr(fit, "candidates", None)):
        raise refusal("candidates", "the result of fit_mixture", fit)
    ax, ks, kinds, bics = axes(ax), table["k"], table["covariance"], table["bic"]
    for kind in dict.fromkeys(kinds.tolist()):
        ax.plot(ks[kinds == kind], bics[kinds == kind], ".-", label=kind)
    chosen = (ks == len(fit.best.weights)) & (kinds == fit.best.covariance_type)
    ax.plot(ks[chosen], bics[chosen], "o", color="0.15", fillstyle="none", markersize=12)
    ax.set(xlabel="k", ylabel="BIC", xticks=np.unique(ks))
    legend(ax, "upper right")
    return ax


def _marginals(model: Mixture, shown: list[int]) -> Floats:
    """Each component's covariance in the columns shown."""
    (k, d), layers = model.means.shape, stacked(model)
    if model.covariance_type in CORRELATED:
        return np.broadcast_to(layers[:, shown][:, :, shown], (k, len(shown), len(shown)))
    return np.broadcast_to(layers, (k, 1, d))[:, :, shown] * np.eye(len(shown))


def _densities(ax: Axes, model: Mixture, rows: Floats | None, colours: Floats) -> None:
    if rows is not None:
        heights, edges = np.histogram(rows[~np.isnan(rows)], "sqrt", density=True)
        ax.stairs(heights, edges, fill=True, color="0.85")
    # A grid around each component, so that a narrow one is not stepped over.
    grid = np.unique(model.means + np.sqrt(_marginals(model, [0])[:, 0]) * np.linspace(-4, 4, 101))
    total = np.exp(model.score_samples(grid))
    for responsibility, colour in zip(model.predict_proba(grid).T, colours, strict=True):
        ax.plot(grid, responsibility * total, color=colour)
    ax.plot(grid, total, "--", color="0.15", linewidth=1)
