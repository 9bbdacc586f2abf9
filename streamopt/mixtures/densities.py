"""A mixture in the form that the kernels take, and its E-step on one block of rows.

Covariances come stacked: (k, d, d) if full, (1, d, d) if tied, (k, 1, d) if diagonal and
(k, 1, 1) if spherical. An axis of length one is an axis over which the estimate is pooled.

The moments of component c are its count at [c, 0, 0], its sums at [c, 1] and its sums of products
at [c, 2:]. They are taken about its mean, so that no digits cancel, and those of blocks add.
"""

import math
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from streamopt.mixtures.categories import Layout
from streamopt.mixtures.kernels import (
    NEGLIGIBLE,
    UNDERFLOW,
    add_categories,
    count_categories,
    logs_by_code,
    normalise,
)
from streamopt.mixtures.tables import ABSENT, RowBlock
from streamopt.mixtures.tiles import (
    correlated_log_densities,
    correlated_moments,
    factorise_correlated,
    factorise_independent,
    grouped,
    independent_log_densities,
    independent_moments,
    whiten,
)
from streamopt.support.arrays import Array, Floats, Ints, read_only

CORRELATED = ("full", "tied")
_TIED_COLUMNS, _TIED_MEANS = 8, 200  # The sizes past which `Tied` repays its extra passes.
_TIED_REACH = 100  # Deviations from the origin within which it keeps enough digits.

_STACKING: dict[str, Any] = {
    "diag": np.s_[:, None],
    "spherical": np.s_[:, None, None],
    "tied": np.s_[None],
}
UNSTACKING: dict[str, Any] = {
    "full": np.s_[...],
    "diag": np.s_[:, 0],
    "spherical": np.s_[:, 0, 0],
    "tied": 0,
}

Statistics: TypeAlias = tuple[Any, Floats, Any]
"""A log-likelihood, the expected moments, and the expected count of each category, if any."""


class Gaussians(Protocol):
    """What the kernels read of a `Mixture`."""

    @property
    def weights(self) -> Floats: ...
    @property
    def means(self) -> Floats: ...
    @property
    def covariances(self) -> Floats: ...
    @property
    def covariance_type(self) -> str: ...
    @property
    def frequencies(self) -> Floats: ...
    @property
    def layout(self) -> Layout: ...


def stacked(mixture: Gaussians) -> Floats:
    """The covariances with three axes."""
    layers = mixture.covariances
    return layers if layers.ndim == 3 else layers[_STACKING[mixture.covariance_type]]


def factorised(mixture: Gaussians, units: Floats, missing: bool) -> tuple["Densities", float]:
    """The quickest exact form for rows with or without missing values, and the tightness.

    Tightness is the sum of `units` over variances, along all axes of all components. It is not
    finite if a covariance is singular.
    """
    kind, means, logs = mixture.covariance_type, mixture.means, None
    if mixture.frequencies.size:
        unpacking = mixture.layout.unpacking
        logs = logs_by_code(mixture.frequencies, unpacking), unpacking
    if kind not in CORRELATED:
        factors, peaks, tightness = factorise_independent(mixture.weights, stacked(mixture), units)
        return Independent(means, factors, peaks, logs, missing or None), tightness
    factors, peaks, tightness = factorise_correlated(mixture.weights, stacked(mixture), units)
    if missing and tightness < math.inf:
        return Incomplete(means, factors, peaks, logs), tightness
    if kind == "tied" and means.shape[1] > _TIED_COLUMNS and means.size >= _TIED_MEANS:
        tied = Tied(means, factors, peaks, logs)
        if np.abs(tied.white.means).max() < _TIED_REACH:
            return tied, tightness
    return Correlated(means, factors, peaks, logs), tightness


def exceeds(mixture: Gaussians, variances: Floats) -> bool:
    """Whether every covariance is greater, in every direction, than a diagonal of `variances`."""
    layers = stacked(mixture)
    if mixture.covariance_type not in CORRELATED:
        return bool((layers > variances[: layers.shape[2]]).all())
    rest = read_only(layers - np.diag(variances))
    return factorise_correlated(mixture.weights, rest, variances)[2] < math.inf


@attrs.define(eq=False)
class Densities:
    """A mixture as the kernels take it. Each subclass serves one kind of covariance and of row."""

    means: Floats
    factors: Floats
    peaks: Floats
    logs: tuple[Floats, Array] | None = None  # Of any packed categories, with their unpacking.
    missing: Any = None  # None if no value is, since Numba compiles away what a None rules out.

    def joint(self, rows: Floats) -> Floats:
        """log(weight * density) of the numeric columns, by component and row."""
        raise NotImplementedError

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        raise NotImplementedError

    def whole_joint(self, block: RowBlock) -> Floats:
        """`joint` for all columns. Within a component, each categorical one is independent."""
        joint = self.joint(block.rows)
        if self.logs is not None:
            add_categories(joint, block.codes, self.logs[0])
        return joint

    def statistics(self, hard: bool, block: RowBlock, runs: int = 1) -> Statistics:
        """The E-step on one block. With several `runs` abreast, each has its own value."""
        _, rows, weights, labels, codes = block = block.weighty()
        responsibilities = self.whole_joint(block)
        scores = np.empty(runs * len(rows))
        if runs == 1:
            value: Any = normalise(responsibilities, scores, weights, labels, hard, NEGLIGIBLE)
        else:  # As if each run had its own copy of the rows.
            own, known = (read_only(np.concatenate([each] * runs)) for each in (weights, labels))
            by_component = responsibilities.reshape(len(self.means) // runs, -1)
            normalise(by_component, scores, own, known, hard, NEGLIGIBLE)
            value = (scores.reshape(runs, -1) * (weights if len(weights) else 1.0)).sum(axis=1)
        counts: Any = 0
        if self.logs is not None:
            counts = count_categories(codes, responsibilities, self.logs[1])
        return value, self.moments(rows, responsibilities), counts

    def posterior(self, block: RowBlock) -> tuple[Floats, Floats]:
        """Each row's log-density, and the responsibilities by component and row."""
        responsibilities, scores = self.whole_joint(block), np.empty(len(block.rows))
        normalise(responsibilities, scores, ABSENT, ABSENT, False, UNDERFLOW)
        return scores, responsibilities


class Independent(Densities):
    """Diagonal and spherical covariances. A missing value simply drops out of a density."""

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        independent_log_densities(result, rows, self.means, self.factors, self.peaks, self.missing)
        return result

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        return independent_moments(rows, responsibilities, self.means, self.factors, self.missing)


class Correlated(Densities):
    """Full and tied covariances. Any `missing` holds each row's pattern, and the precisions."""

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        correlated_log_densities(result, rows, self.means, self.factors, self.peaks, self.missing)
        return result

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        return correlated_moments(rows, responsibilities, self.means, self.missing)


class Incomplete(Densities):
    """Sorts a block so that rows that lack the same columns share their algebra."""

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats, logs: Any) -> None:
        super().__init__(means, whitening, peaks, logs)
        self.precisions = whitening.mT @ whitening

    def joint(self, rows: Floats) -> Floats:
        order, densities = self._sorted(rows)
        return densities.joint(read_only(rows[order])).take(order.argsort(), axis=1)

    def statistics(self, hard: bool, block: RowBlock, runs: int = 1) -> Statistics:
        block = block.weighty()
        order, densities = self._sorted(block.rows)
        return densities.statistics(hard, block.take(order), runs)

    def _sorted(self, rows: Floats) -> tuple[Ints, Correlated]:
        order, patterns = grouped(rows)
        missing = patterns, self.precisions
        return order, Correlated(self.means, self.factors, self.peaks, self.logs, missing)


class Tied(Densities):
    """Does the work of order d**2 once for a row, not once for each component.

    It measures all rows from one origin, which costs digits unless the means are close to it.
    """

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats, logs: Any) -> None:
        super().__init__(means, whitening[0].T.copy(), peaks, logs)
        halves = np.full((len(means), 3, len(self.factors)), 0.5)
        self.white = Independent(self._whitened(means), halves, peaks)

    def joint(self, rows: Floats) -> Floats:
        return self.white.joint(self._whitened(rows))

    def moments(self, rows: Floats, responsibilities: Floats) -> Floats:
        """The first component gets all the sums of products, which the M-step pools anyway."""
        (k, d), offsets = self.means.shape, self.means - self.means[0]
        result = np.zeros((k, 2 + d, d))
        own = independent_moments(rows, responsibilities, self.means, self.white.factors, None)
        result[:, :2] = own[:, :2]
        pooled = correlated_moments(rows, responsibilities.sum(axis=0)[None], self.means[:1], None)
        moved = np.einsum("ci,cj->ij", offsets, result[:, 1] + result[:, :1, 0] * offsets / 2)
        result[0, 2:] = pooled[0, 2 : 2 + d, :d] - moved - moved.T
        return result

    def _whitened(self, rows: Floats) -> Floats:
        return read_only(whiten(rows, self.means[0], self.factors))
