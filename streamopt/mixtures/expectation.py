"""The E-step of a Gaussian mixture on one block of rows. Fitting and scoring both use it."""

import math
from typing import Any, NamedTuple

import numpy as np

from streamopt.core.arrays import Floats, Ints, read_only
from streamopt.core.compilation import kernel, rule
from streamopt.mixtures import correlated, independent
from streamopt.mixtures.tables import ABSENT, Block

Statistics = tuple[float, Floats, Floats, Floats]
"""The log-likelihood, then each component's moments of order 0, 1 and 2. Those of blocks add."""

_NEGLIGIBLE = -40.0  # A share below exp(-40) is lost in rounding, so fitting skips it.
_UNDERFLOW = -708.0
_TAYLOR = tuple(math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1))


class Factorised(NamedTuple):
    """A mixture as the kernels take it. `precisions` is there for correlated rows with gaps."""

    means: Floats
    is_correlated: bool
    factors: Floats
    peaks: Floats
    tightness: float
    precisions: Floats | None = None

    def for_gaps(self) -> "Factorised":
        if not self.is_correlated:
            return self
        return self._replace(precisions=self.factors.transpose(0, 2, 1) @ self.factors)

    def statistics(self, hard: bool, block: Block) -> Statistics:
        """The sufficient statistics of `block`, about the means so that no digits cancel."""
        _, rows, weights, labels = block
        gaps = None
        if self.precisions is not None:
            order, gaps = self._grouped(rows)
            rows, weights, labels = (
                read_only(each.take(order, axis=0)) if len(each) else each for each in block[1:]
            )
        shares = self._log_densities(rows, gaps)
        value = _normalise(shares, weights, labels, hard, _NEGLIGIBLE)[0]
        if self.is_correlated:
            return value, *correlated.moments(rows, shares, self.means, gaps)
        return value, *independent.moments(rows, shares, self.means, self.factors)

    def joint(self, rows: Floats) -> Floats:
        """log(weight * density), by component and row."""
        if self.precisions is None:
            return self._log_densities(rows, None)
        order, gaps = self._grouped(rows)
        return self._log_densities(read_only(rows[order]), gaps).take(order.argsort(), axis=1)

    def posterior(self, rows: Floats) -> tuple[Floats, Floats]:
        """Each row's log-density, and the responsibilities by component and row."""
        shares = self.joint(rows)
        return _normalise(shares, ABSENT, ABSENT, False, _UNDERFLOW)[1], shares

    def _log_densities(self, rows: Floats, gaps: Any) -> Floats:
        if self.is_correlated:
            return correlated.log_densities(rows, self.means, self.factors, self.peaks, gaps)
        return independent.log_densities(rows, self.means, self.factors, self.peaks)

    def _grouped(self, rows: Floats) -> tuple[Ints, tuple[Ints, Any]]:
        """An order that brings together rows with the same gaps, which then share their algebra."""
        patterns = correlated.gap_patterns(rows)
        order = (patterns >> 48).astype(np.int16).argsort(kind="stable")  # A radix sort.
        return order, (patterns[order], self.precisions)


@kernel(fastmath=True)
def _normalise(
    shares: Floats, weights: Floats, labels: Floats, hard: bool, cutoff: float
) -> tuple[float, Floats]:
    """Turn log-densities into weighted responsibilities. Returns the total and each row's score."""
    k, n = shares.shape
    scores, totals = np.empty(n), np.empty(n)
    for r in range(len(labels)):
        if labels[r] >= 0:
            for c in range(k):
                if c != labels[r]:
                    shares[c, r] = -math.inf
    for r in range(n):
        scores[r], totals[r] = -math.inf, 0.0
    for c in range(k):
        for r in range(n):
            scores[r] = shares[c, r] if shares[c, r] > scores[r] else scores[r]
    for c in range(k):
        if hard:
            for r in range(n):
                shares[c, r] = 1 - totals[r] if shares[c, r] == scores[r] else 0.0
                totals[r] += shares[c, r]
        else:
            for r in range(n):
                share = _exp(shares[c, r] - scores[r], cutoff)
                shares[c, r] = share
                totals[r] += share
    value = 0.0
    for r in range(n):
        weight = weights[r] if len(weights) else 1.0
        if totals[r] != 1:
            scores[r] += math.log(totals[r])
        value += weight * scores[r] if weight else 0.0
        totals[r] = weight / totals[r]
    for c in range(k):
        for r in range(n):
            shares[c, r] *= totals[r]
    return value, scores


@rule(fastmath=True, forceinline=True)
def _exp(x: float, cutoff: float) -> float:
    """exp(x) for x <= 0, or 0 below `cutoff`. A call to the C library would not vectorise."""
    power = (x if x > cutoff else cutoff) * (1 / math.log(2))
    whole = np.rint(power)
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * (power - whole) + coefficient
    scale = np.int64((np.int64(np.int32(whole)) + 1023) << 52).view(np.float64)
    return series * scale if x > cutoff else 0.0
