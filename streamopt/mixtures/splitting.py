"""Split and merge (Ueda, Nakano, Ghahramani and Hinton 2000): a way out of a local maximum.

EM cannot move a component from a cluster that has two to where one covers two clusters. Rows of two
clusters show by their moments: kurtosis less squared skewness is 3 for a Gaussian, and 1 for two
points (Pearson's bound).
"""

import math

import numpy as np

from streamopt.mixtures.densities import factorised, stacked
from streamopt.mixtures.mixture import Mixture, remade
from streamopt.mixtures.options import COLLAPSE
from streamopt.mixtures.summary import DataSummary
from streamopt.mixtures.surplus import closest_pairs, merged
from streamopt.support.arrays import Floats

_SIGNIFICANT = 2.5  # Standard errors by which a component's rows must fall short of a Gaussian's 3.
_APART = 0.9  # Each half's offset, in deviations of the whole.


def split_and_merged(mixture: Mixture, summary: DataSummary) -> Mixture | None:
    """`mixture` with a component that covers two clusters split, and the closest others merged."""
    sample, scale = summary.sample, summary.spread
    # By whole rows, since a wide component's slight shares in its neighbours would pass for tails.
    densities = factorised(mixture, scale**2, summary.has_missing)[0]
    owners = densities.whole_joint(sample).argmax(axis=0)
    weights = sample.weights if len(sample.weights) else np.ones(len(owners))
    most, found = _SIGNIFICANT, None
    for c in np.unique(owners).tolist():
        own = weights[owners == c] / weights[owners == c].sum()
        offsets = np.nan_to_num((sample.rows[owners == c] - mixture.means[c]) / scale)
        offsets -= own @ offsets
        variances, axes = np.linalg.eigh(offsets.T * own @ offsets)
        if not (wide := variances > COLLAPSE).any():
            continue
        deviations, axes = np.sqrt(variances[wide]), axes[:, wide]
        z = offsets @ axes / deviations
        lacks = 3 - own @ (z * z) ** 2 + (own @ (z * z * z)) ** 2
        j = lacks.argmax()
        if (errors := lacks[j] * math.sqrt(len(own) / 24)) > most:
            most, found = errors, (c, _APART * deviations[j] * axes[:, j] * scale)
    if found is None:
        return None
    c, offset = found
    pair = next((pair for pair in closest_pairs(mixture) if c not in pair), None)
    return None if pair is None else _split(merged(mixture, pair), [c, pair[1]], offset)


def _split(mixture: Mixture, pair: list[int], offset: Floats) -> Mixture:
    """`mixture` with the first of `pair` shared with the second, at `offset` to either side."""
    parts = mixture.weights, mixture.means, stacked(mixture), mixture.frequencies
    weights, means, layers, frequencies = (part.copy() for part in parts)
    weights[pair], means[pair] = weights[pair[0]] / 2, means[pair[0]] + [offset, -offset]
    if mixture.covariance_type != "tied":
        layers[pair[1]] = layers[pair[0]]
    if frequencies.size:
        frequencies[pair[1]] = frequencies[pair[0]]
    return remade(mixture, weights, means, layers, frequencies)
