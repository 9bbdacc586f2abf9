"""The stream of a Gaussian mixture, and the checks on what it is given."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.stream import Stream
from streamopt.mixtures import guards
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot
from streamopt.mixtures.inputs import as_rows, in_order, per_row
from streamopt.mixtures.maximisation import COVARIANCES
from streamopt.mixtures.mixture import CORRELATED, COVARIANCE_TYPES, Mixture, covariance_shape
from streamopt.mixtures.starts import STARTS
from streamopt.mixtures.survey import survey
from streamopt.mixtures.tables import ABSENT, Block, table_of
from streamopt.support import checks
from streamopt.support.arrays import Bools
from streamopt.support.values import brief

Fixed: TypeAlias = str | Iterable[str] | Mapping[str, Iterable[int]]

_TOL = 1e-5
_PARAMETERS = ("weights", "means", "covariances")


def gaussian_mixture(
    data: Any,
    k: int,
    *,
    covariance: str | None = None,
    assignment: str = "soft",
    weights: Any = None,
    labels: Any = None,
    start: str | Mixture = "k-means++",
    fixed: Fixed = (),
    regularization: float = guards.COLLAPSE,
    tol: float = _TOL,
    seed: Seed = None,
) -> Stream[MixtureSnapshot]:
    """Fit a mixture of `k` Gaussians by EM from one start. An iteration is one pass over the data.

    Args:
        data: Rows of numbers: an array, a list, a data frame, an `np.memmap` or a Dask array.
            NaN is a value missing at random.
        k: The number of components.
        covariance: "full", "diag", "spherical" or "tied". By default that of `start`, or "full".
        assignment: "soft", or "hard" to give each row wholly to its likeliest component.
        weights: How many times each row counts.
        labels: Each row's component, or -1 where it is unknown.
        start: "k-means++", "random" or a `Mixture`.
        fixed: Which of "weights", "means" and "covariances" stay as in `start`, or a mapping from
            those names to the components in which they do.
        regularization: The least variance in any direction, in units of the columns' squared
            scales. It has no effect on a fit that stays above it.
        tol: Converge when the estimated distance to the limit is at most this many standard
            deviations.
        seed: Fixes the start.
    """
    k = checks.whole("k", k, least=1)
    seed = resolve_seed(seed)
    options = covariance, assignment, weights, labels, start, fixed, regularization, tol
    return settings(data, [k], *options)[0].stream(seed)


def settings(
    data: Any,
    ks: list[int],
    covariance: str | None = None,
    assignment: str = "soft",
    weights: Any = None,
    labels: Any = None,
    start: str | Mixture = "k-means++",
    fixed: Fixed = (),
    regularization: float = guards.COLLAPSE,
    tol: float = _TOL,
) -> list[GaussianEM]:
    """Checked settings over one table, for those of the ascending `ks` that the data allows."""
    if covariance is None:
        covariance = start.covariance_type if isinstance(start, Mixture) else "full"
    checks.one_of("covariance", covariance, COVARIANCE_TYPES)
    checks.one_of("assignment", assignment, ("soft", "hard"))
    regularization = checks.number("regularization", regularization, 0, 1)
    tol = checks.number("tol", tol, low=0)
    rows, names = as_rows(data)
    if isinstance(start, Mixture):
        rows, names = in_order(rows, names, start.columns), start.columns or names
    n, d = rows.shape
    most = min(ks[-1], n + 1)  # Any k past n is refused alike.
    start = _checked_start(start, covariance, ks, d)
    masks = {k: _fixed_mask(fixed, start, k) for k in ks if k <= n}
    width = d if covariance in CORRELATED else 1
    checks.fits_in_memory(
        f"a {covariance} mixture of {most:,} components in {d:,} dimensions",
        8 * most * (16 * d * width + 2 * min(n, 8192)),
        "use covariance='diag', fewer columns or a smaller k",
    )
    extras = [
        ABSENT if values is None or ks[0] > n else per_row(name, values, n)
        for name, values in [("weights", weights), ("labels", labels)]
    ]
    table = table_of(Block(0, rows, *extras))
    sample_size = max(2048, most * max(128, 4 * width))
    seen = survey(table, names, most, sample_size if n > 2 * sample_size else None)
    ks = [k for k in ks if k >= seen.classes]
    if seen.distinct < ks[0]:
        raise ValueError(
            f"k={ks[0]} is too many: the data has only {seen.distinct} distinct "
            f"point{'s' * (seen.distinct > 1)}"
        )
    return [
        GaussianEM(
            table=table,
            columns=names,
            survey=seen,
            units=(seen.common(seen.scale) if covariance == "spherical" else seen.scale) ** 2,
            k=k,
            covariance=covariance,
            assignment=assignment,
            start=start,
            fixed=masks[k],
            regularization=regularization,
            tol=tol,
        )
        for k in ks
        if k <= seen.distinct
    ]


def _checked_start(start: Any, covariance: str, ks: list[int], d: int) -> str | Mixture:
    if isinstance(start, str):
        return checks.one_of("start", start, STARTS)
    if not isinstance(start, Mixture):
        raise TypeError(f"start must be 'k-means++', 'random' or a so.Mixture, not {brief(start)}")
    k, columns = start.means.shape
    if [k] != ks or columns != d:
        raise ValueError(
            f"start has k={k} and {columns} columns, but the fit has "
            f"k={', '.join(map(str, ks))} and {d} columns"
        )
    covariances, shape = start.covariances, covariance_shape(covariance, k, d)
    if d == 1 and covariances.size == math.prod(shape):
        covariances = covariances.reshape(shape)
    elif start.covariance_type != covariance:
        raise ValueError(f"start has {start.covariance_type} covariances, not {covariance} ones")
    return Mixture(start.weights, start.means, covariances, covariance)


def _fixed_mask(fixed: Fixed, start: str | Mixture, k: int) -> Bools:
    mask = np.zeros((len(_PARAMETERS), k), bool)
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed, range(k))
    for name, components in fixed.items():
        row = _PARAMETERS.index(checks.one_of("fixed", name, _PARAMETERS))
        for c in components:
            mask[row, checks.one_of(f"a component in fixed[{name!r}]", c, range(k))] = True
    if mask.any():
        if not isinstance(start, Mixture):
            raise ValueError("fixed parameters need values: give start=so.Mixture(...)")
        if start.covariance_type == "tied" and 0 < mask[COVARIANCES].sum() < k:
            raise ValueError("a tied covariance is fixed for all components or for none")
    return mask
