"""Components that shrink onto a point or a plane, where the likelihood has no bound.

A floor on the variances keeps EM going. Whether such a component is real is then a matter of
evidence, for which a likelihood on the floor is no measure. So mixtures are compared at the data's
own resolution, as by the length of a message that holds the rows (Wallace and Freeman 1987):

- No deviation counts as less than half the usual step between a column's values. A tie that
  rounding explains then gains nothing.
- The rows that it takes to place a point or a plane are not predicted by it. They count as if
  they might have fallen anywhere in the table's range, which only a stray gains by.
- The next few count as no more precise than a row's share of that range, or a row that is merely
  repeated would be a cluster.
"""

import math
from typing import NamedTuple

import numpy as np

from streamopt.mixtures.densities import CORRELATED, Densities, exceeds, factorised, stacked
from streamopt.mixtures.kernels import COVARIANCES, MEANS, WEIGHTS
from streamopt.mixtures.mixture import Mixture, remade
from streamopt.mixtures.options import COLLAPSE
from streamopt.mixtures.summary import DataSummary
from streamopt.mixtures.tiles import ELONGATION
from streamopt.support.arrays import Bools, Floats

_CLEAR = 0.9  # Tightness times the floor is under 1 only if all variances clear it; less rounding.
_ON_THE_FLOOR = 1.01 * COLLAPSE  # A variance that was raised to the floor, give or take rounding.
_FLAT = 100 * COLLAPSE  # Data with no more variance in a direction has none to lose there.
_RESOLVABLE = 1e12  # Past this ratio of two variances, rounding hides the lesser.
_REPEATS = 4  # A row may well recur so many times as often as the table's rows do on average.
_BLUR = 0.05  # Of a column's scale: wide enough to reach the rows that a sample left out.


class Spectrum(NamedTuple):
    """Covariances along their principal axes, in some units, with that of all the data last.

    Attributes:
        variances: By layer and axis.
        loadings: The unit vectors, by layer, column and axis. None if they are the columns.
        scales: The roots of the units, by layer and column.
    """

    variances: Floats
    loadings: Floats | None
    scales: Floats

    @classmethod
    def of(cls, mixture: Mixture, units: Floats, elongation: float = ELONGATION) -> "Spectrum":
        weights, means, layers = mixture.weights, mixture.means, stacked(mixture)
        offsets = means - means[0] - weights @ (means - means[0])
        within = (weights[:, None, None] * layers).sum(axis=0)
        if mixture.covariance_type not in CORRELATED:
            variances = np.vstack([layers[:, 0] / units, (within + weights @ offsets**2) / units])
            return cls(variances, None, np.broadcast_to(np.sqrt(units), variances.shape))
        layers = np.concatenate([layers, [within + offsets.T * weights @ offsets]])
        scales = np.sqrt(np.maximum(units, np.diagonal(layers, axis1=1, axis2=2) / elongation))
        return cls(*np.linalg.eigh(layers / scales[:, :, None] / scales[:, None]), scales)

    def raised(self, mixture: Mixture, least: float, free: Bools) -> Mixture:
        """`mixture` with no variance below `least` in the `free` layers."""
        layers = stacked(mixture)
        if self.loadings is None:
            new = np.maximum(layers, least * self.scales[0, : layers.shape[2]] ** 2)
        else:
            lacks = np.sqrt(np.maximum(least - self.variances, 0)) * (least > 0)
            lift = (self.loadings * self.scales[:, :, None] * lacks[:, None])[:-1]
            lift = lift @ lift.mT
            new = layers + (lift + lift.mT) / 2
        return remade(
            mixture, mixture.weights, mixture.means, np.where(free[:, None, None], new, layers)
        )


def above_floor(
    mixture: Mixture, units: Floats, floor: float, fixed: Bools, missing: bool
) -> tuple[Mixture, Densities | None, tuple[int, ...]]:
    """`mixture` with no variance below `floor` times `units`, and its densities unless singular.

    The floor is a bound, not a ridge. Raising eigenvalues to it is the exact M-step under that
    bound (Ingrassia 2004), so EM still climbs, and a fit that stays above it is the true maximum.

    If any component has collapsed, the last result is in how many directions each has. One in
    which the data itself is flat, as with a constant or a collinear column, does not count.
    """
    densities, tightness = factorised(mixture, units, missing)
    if tightness * max(floor, COLLAPSE) < _CLEAR:
        return mixture, densities, ()
    spectrum, free = Spectrum.of(mixture, units), ~fixed[COVARIANCES, : len(stacked(mixture))]
    lost = (spectrum.variances[:-1] <= _ON_THE_FLOOR).sum(axis=1)
    lost = (
        np.maximum(lost - (spectrum.variances[-1] <= _FLAT).sum(), 0) * free * (mixture.weights > 0)
    )
    mixture = spectrum.raised(mixture, floor, free)
    densities, tightness = factorised(mixture, units, missing)
    nullities = tuple(lost.tolist()) if lost.any() else ()
    return mixture, densities if tightness < math.inf else None, nullities


def at_resolution(mixture: Mixture, summary: DataSummary, units: Floats) -> tuple[Mixture, float]:
    """`mixture` with no variance below `units`, and what to take off its log-likelihood."""
    layers = stacked(mixture)
    if exceeds(mixture, units):
        return mixture, 0.0
    spectrum = Spectrum.of(mixture, units, _RESOLVABLE)
    is_thin = spectrum.variances < 1
    # How much of each column lies along thin axes, beyond those that all the data has.
    parts = (
        is_thin * 1.0
        if spectrum.loadings is None
        else np.einsum("lja,la->lj", spectrum.loadings**2, is_thin)
    )
    parts = np.maximum(parts[:-1] - parts[-1], 0) * summary.varies
    # As logarithms: how many steps a column's range holds, and how many of those have values.
    steps = np.log(np.maximum(np.sqrt(3 / units) * summary.spread, summary.values))
    excess = np.maximum(parts @ np.log(summary.values) - math.log(summary.variety), 0)
    counts = summary.weight * (mixture.weights if len(layers) > 1 else np.ones(1))
    placing = 1 if spectrum.loadings is None else 1 + (~is_thin[:-1]).sum(axis=1)
    placing = np.minimum(counts, placing * min(summary.weight / summary.count, 1))
    repeats = np.minimum(counts - placing, _REPEATS * summary.weight / summary.variety)
    cost = placing @ (parts @ steps) + repeats @ excess
    return spectrum.raised(mixture, 1.0, np.ones(len(layers), bool)), float(cost)


def blurred(mixture: Mixture, collapsed: tuple[int, ...], units: Floats) -> Mixture:
    """`mixture` with its `collapsed` components freed from the very rows that they sit on."""
    if not collapsed:
        return mixture
    free = np.isin(np.arange(len(stacked(mixture))), collapsed)
    return Spectrum.of(mixture, units).raised(mixture, _BLUR**2, free)


def reseeded(mixture: Mixture, lost: tuple[int, ...], units: Floats, fixed: Bools) -> Mixture:
    """Give each `lost` component half of the heaviest other, split along its longest axis."""
    parts = mixture.weights, mixture.means, stacked(mixture), mixture.frequencies
    weights, means, layers, frequencies = (part.copy() for part in parts)
    free = ~(fixed[WEIGHTS] | fixed[MEANS])
    may_give = free & ~np.isin(np.arange(len(free)), lost)
    for taker in (c for c in lost if free[c] and may_give.any()):
        giver = int(np.argmax(np.where(may_give, weights, -1)))
        pair, may_give[taker], own = [taker, giver], True, giver % len(layers)
        if len(units):
            variances, loadings, scales = Spectrum.of(
                remade(mixture, weights.view(), means.view(), layers.view()), units
            )
            longest = np.argmax(variances[own])
            axis = (np.eye(len(units)) if loadings is None else loadings[own])[:, longest]
            axis = axis * scales[own] * np.sqrt(max(variances[own, longest], 0))
            means[pair] = means[giver] + axis, means[giver] - axis
        if frequencies.size:  # Half of the way to equal probabilities, so that the two can part.
            even = mixture.layout.shares(np.ones(frequencies.shape), frequencies)
            frequencies[taker] = (frequencies[giver] + even[giver]) / 2
        weights[pair] = weights[pair].sum() / 2
        if not fixed[COVARIANCES, taker]:
            layers[taker % len(layers)] = layers[own]
    return remade(mixture, weights, means, layers, frequencies)
