"""Mixtures with one component fewer, which show whether the data needs that component."""

import itertools

import numpy as np

from streamopt.mixtures.densities import CORRELATED, stacked
from streamopt.mixtures.mixture import Mixture, remade, variances_of


def without(mixture: Mixture, component: int) -> Mixture:
    weights = mixture.weights * (np.arange(len(mixture.weights)) != component)
    return mixture.changed(weights=weights / weights.sum())


def without_twins(mixture: Mixture) -> Mixture:
    """Empty each component that repeats an earlier one, since EM could never part them."""
    weights, layers, firsts = np.zeros(len(mixture.weights)), stacked(mixture), dict[bytes, int]()
    for c, mean in enumerate(mixture.means):
        own = mean, layers[c % len(layers)], mixture.frequencies[c : c + 1]
        weights[firsts.setdefault(b"".join(each.tobytes() for each in own), c)] += mixture.weights[
            c
        ]
    return mixture.changed(weights=weights)


def closest_pairs(mixture: Mixture) -> list[list[int]]:
    """Pairs of components, from the one whose merger is likely to lose least."""
    weights, variances = (
        mixture.weights,
        np.broadcast_to(variances_of(mixture), mixture.means.shape),
    )
    pairs = np.array(list(itertools.combinations(np.flatnonzero(weights), 2)), int).reshape(-1, 2)
    a, b = pairs.T
    # Bhattacharyya's distance, column by column. A merger keeps two moments, so loses its cube.
    joint, offsets = variances[a] + variances[b], mixture.means[a] - mixture.means[b]
    shapes = np.log(joint / 2) - (np.log(variances[a]) + np.log(variances[b])) / 2
    gaps = (offsets**2 / joint / 4 + shapes / 2).sum(axis=1)
    if mixture.frequencies.size:
        roots = np.sqrt(mixture.frequencies)
        gaps += ((roots[a] - roots[b]) ** 2).sum(axis=1) / 2
    return pairs[np.argsort(gaps**3 / (1 / weights[a] + 1 / weights[b]))].tolist()  # type: ignore[no-any-return]


def merged(mixture: Mixture, pair: list[int]) -> Mixture:
    """`mixture` with the moments of two components in the first, and the second left empty."""
    parts = mixture.weights, mixture.means, stacked(mixture), mixture.frequencies
    weights, means, layers, frequencies = (part.copy() for part in parts)
    kept, total = pair[0], weights[pair].sum()
    shares, gap = weights[pair] / total, means[pair[0]] - means[pair[1]]
    between = shares.prod() * (
        np.outer(gap, gap) if mixture.covariance_type in CORRELATED else gap**2
    )
    if mixture.covariance_type == "tied":
        layers += total * between
    else:
        between = between.mean() if mixture.covariance_type == "spherical" else between
        layers[kept] = np.tensordot(shares, layers[pair], 1) + between
    if frequencies.size:
        frequencies[kept] = shares @ frequencies[pair]
    weights[pair], means[kept] = (total, 0), shares @ means[pair]
    return remade(mixture, weights, means, layers, frequencies)
