"""The E-step of a Gaussian mixture on one block of rows. Fitting and scoring both use it.

A block's statistics are its log-likelihood and its moments, and those of blocks add. The moments
of component c are its count at [c, 0, 0], its sums at [c, 1] and its sums of products at [c, 2:].
They are taken about its mean, so that no digits cancel.
"""

from typing import Any

import attrs
import numpy as np

from streamopt.mixtures import correlated, independent
from streamopt.mixtures.gaps import grouped
from streamopt.mixtures.shares import NEGLIGIBLE, UNDERFLOW, normalise
from streamopt.mixtures.tables import ABSENT, Block
from streamopt.support.arrays import Floats, Ints, read_only


@attrs.define(eq=False)
class Densities:
    """A mixture as the kernels take it. Each subclass serves one kind of covariance and of row."""

    means: Floats
    factors: Floats
    peaks: Floats

    def joint(self, rows: Floats) -> Floats:
        """log(weight * density), by component and row."""
        raise NotImplementedError

    def moments(self, rows: Floats, shares: Floats) -> Floats:
        raise NotImplementedError

    def statistics(self, hard: bool, block: Block) -> tuple[float, Floats]:
        _, rows, weights, labels = block.weighty()
        shares = self.joint(rows)
        value = normalise(shares, np.empty(len(rows)), weights, labels, hard, NEGLIGIBLE)
        return value, self.moments(rows, shares)

    def posterior(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's log-density, and the responsibilities by component and row."""
        shares, scores = self.joint(rows), np.empty(len(rows))
        normalise(shares, scores, ABSENT, ABSENT, False, UNDERFLOW)
        return scores, shares


@attrs.define(eq=False)
class Independent(Densities):
    gaps: bool | None = None

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        independent.log_densities(result, rows, self.means, self.factors, self.peaks, self.gaps)
        return result

    def moments(self, rows: Floats, shares: Floats) -> Floats:
        return independent.moments(rows, shares, self.means, self.factors, self.gaps)


@attrs.define(eq=False)
class Correlated(Densities):
    gaps: Any = None

    def joint(self, rows: Floats) -> Floats:
        result = np.empty((len(self.means), len(rows)))
        correlated.log_densities(result, rows, self.means, self.factors, self.peaks, self.gaps)
        return result

    def moments(self, rows: Floats, shares: Floats) -> Floats:
        return correlated.moments(rows, shares, self.means, self.gaps)


class CorrelatedWithGaps(Densities):
    """Sorts a block so that rows with the same gaps share their algebra."""

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats) -> None:
        super().__init__(means, whitening, peaks)
        self.precisions = whitening.mT @ whitening

    def joint(self, rows: Floats) -> Floats:
        order, densities = self._sorted(rows)
        return densities.joint(read_only(rows[order])).take(order.argsort(), axis=1)

    def statistics(self, hard: bool, block: Block) -> tuple[float, Floats]:
        block = block.weighty()
        order, densities = self._sorted(block.rows)
        return densities.statistics(hard, block.take(order))

    def _sorted(self, rows: Floats) -> tuple[Ints, Correlated]:
        order, patterns = grouped(rows)
        return order, Correlated(self.means, self.factors, self.peaks, (patterns, self.precisions))


class Tied(Densities):
    """Does the work of order d**2 once for a row, not once for each component.

    It measures all rows from one origin, which costs digits unless the means are close to it.
    """

    def __init__(self, means: Floats, whitening: Floats, peaks: Floats) -> None:
        super().__init__(means, whitening[0].T.copy(), peaks)
        halves = np.full((len(means), 3, len(self.factors)), 0.5)
        self.white = Independent(self._whitened(means), halves, peaks)

    def joint(self, rows: Floats) -> Floats:
        return self.white.joint(self._whitened(rows))

    def moments(self, rows: Floats, shares: Floats) -> Floats:
        """The first component gets all the sums of products, which the M-step pools anyway."""
        (k, d), offsets = self.means.shape, self.means - self.means[0]
        result = np.zeros((k, 2 + d, d))
        result[:, :2] = Independent(self.means, self.white.factors, self.peaks).moments(
            rows, shares
        )[:, :2]
        pooled = correlated.moments(rows, shares.sum(axis=0)[None], self.means[:1], None)
        moved = np.einsum("ci,cj->ij", offsets, result[:, 1] + result[:, :1, 0] * offsets / 2)
        result[0, 2:] = pooled[0, 2 : 2 + d, :d] - moved - moved.T
        return result

    def _whitened(self, rows: Floats) -> Floats:
        return read_only(correlated.whitened(rows, self.means[0], self.factors))


def densities(
    covariance_type: str, means: Floats, factors: Floats, peaks: Floats, gaps: bool
) -> Densities:
    """The quickest exact form for rows with or without `gaps`."""
    if covariance_type in ("diag", "spherical"):
        return Independent(means, factors, peaks, gaps or None)
    if gaps:
        return CorrelatedWithGaps(means, factors, peaks)
    if covariance_type == "tied" and means.shape[1] > 8 and means.size >= 200:
        tied = Tied(means, factors, peaks)
        if np.abs(tied.white.means).max() < 100:
            return tied
    return Correlated(means, factors, peaks)
