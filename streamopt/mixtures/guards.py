"""Keep a mixture usable: hold its variances above a floor, and put lost components back to work.

The floor is a bound, not a ridge. Raising eigenvalues to it is the exact M-step under that bound
(Ingrassia 2004), so EM still climbs, and a fit that does not touch it is the true maximum.
"""

import numpy as np

from streamopt.mixtures.correlated import ELONGATION
from streamopt.mixtures.maximisation import COVARIANCES, MEANS, WEIGHTS
from streamopt.mixtures.mixture import CORRELATED, Mixture, stacked, unstacked
from streamopt.support.arrays import Bools, Floats

COLLAPSE = 1e-8
"""A variance this small, in units of its columns' squared scales, has collapsed."""


def floored(
    mixture: Mixture, units: Floats, floor: float, fixed: Bools
) -> tuple[Mixture, tuple[int, ...]]:
    """`mixture` with no variance below `floor` times `units`, and its collapsed components.

    A direction in which the data itself is flat, as with a constant or a collinear column, is no
    collapse: every component has the same floor there.
    """
    weights, means, layers = mixture.weights, mixture.means, stacked(mixture)
    free = ~fixed[COVARIANCES, : len(layers)]
    offsets = means - means[0] - weights @ (means - means[0])
    within = (weights[:, None, None] * layers).sum(axis=0)
    if mixture.covariance_type in CORRELATED:
        variances, axes = _principal_axes(layers, units)
        overall = _principal_axes((within + offsets.T * weights @ offsets)[None], units)[0]
        lift = axes * np.sqrt(np.maximum(floor - variances, 0))[:, None] * (floor > 0)
        lift = lift @ lift.transpose(0, 2, 1)
        raised = layers + (lift + lift.transpose(0, 2, 1)) / 2
    else:
        variances, overall = layers[:, 0] / units, (within + weights @ offsets**2) / units
        raised = np.maximum(layers, floor * units[: layers.shape[2]])
    flat = (overall <= 100 * COLLAPSE).sum()
    collapsed = ((variances <= 1.01 * COLLAPSE).sum(axis=1) > flat) & free & (weights > 0)
    layers = np.where(free[:, None, None], raised, layers)
    return (
        unstacked(weights, means, layers, mixture.covariance_type),
        tuple(np.flatnonzero(collapsed).tolist()),
    )


def reseeded(mixture: Mixture, lost: tuple[int, ...], units: Floats, fixed: Bools) -> Mixture:
    """Give each `lost` component half of the heaviest other, split along its longest axis."""
    weights, means, layers = (a.copy() for a in (mixture.weights, mixture.means, stacked(mixture)))
    free = ~(fixed[WEIGHTS] | fixed[MEANS])
    may_give = free & ~np.isin(np.arange(len(free)), lost)
    for taker in (c for c in lost if free[c] and may_give.any()):
        giver = int(np.argmax(np.where(may_give, weights, -1)))
        spread = layers[giver % len(layers)]
        if mixture.covariance_type in CORRELATED:
            variances, axes = _principal_axes(spread[None], units)
            axis = np.sqrt(max(variances[0, -1], 0)) * axes[0, :, -1]
        else:
            axis = np.sqrt(spread[0] * (np.arange(len(units)) == np.argmax(spread / units)))
        pair, may_give[taker] = [taker, giver], True
        weights[pair] = weights[pair].sum() / 2
        means[pair] = means[giver] + axis, means[giver] - axis
        if not fixed[COVARIANCES, taker]:
            layers[taker % len(layers)] = spread
    return unstacked(weights, means, layers, mixture.covariance_type)


def without_twins(mixture: Mixture) -> Mixture:
    """Empty each component that repeats an earlier one, since EM could never part them."""
    weights, layers, firsts = np.zeros(len(mixture.weights)), stacked(mixture), dict[bytes, int]()
    for c, mean in enumerate(mixture.means):
        first = firsts.setdefault(mean.tobytes() + layers[c % len(layers)].tobytes(), c)
        weights[first] += mixture.weights[c]
    return mixture.changed(weights=weights)


def _principal_axes(matrices: Floats, units: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues in `units`, and their eigenvectors in the data's own units."""
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    scales = np.sqrt(np.maximum(units, diagonals / ELONGATION))[:, :, None]
    values, vectors = np.linalg.eigh(matrices / scales / scales.transpose(0, 2, 1))
    return values, vectors * scales
