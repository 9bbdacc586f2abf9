"""Unordered choices in CMA-ES: each keeps odds, which move towards the winners.

After Hamano et al. (2024), "CatCMA", but with a fixed learning rate.
"""

import numpy as np

from streamopt.spaces.box import Box
from streamopt.support.arrays import Floats

_FASTEST = 0.3  # No one generation decides a choice.
_EXPLORATION = 0.2  # The floors of all odds add up to this, so that most samples keep the winners.


def even_odds(box: Box) -> Floats:
    """A row for each choice and a column for each option, padded with zeros."""
    options = box.high[box.categorical, None] + 1
    odds: Floats = (np.arange(options.max(initial=0)) < options) / options
    return odds


def chosen(odds: Floats, uniforms: Floats) -> Floats:
    """The option that each uniform draw picks. Draws have a column for each choice."""
    edges = odds.cumsum(axis=1)
    options: Floats = (uniforms[:, :, None] * edges[:, -1:] >= edges).sum(axis=2, dtype=float)
    return options


def learned(odds: Floats, options: Floats, weights: Floats) -> Floats:
    """`odds` moved towards the weighted rows of `options`. No option ever dies out."""
    possible = odds > 0
    votes = np.tensordot(weights, options[:, :, None] == np.arange(odds.shape[1]), 1)
    counts = possible.sum(axis=1, keepdims=True)
    rate = min(_FASTEST, 0.5 / np.sqrt(counts.sum() * (weights @ weights) * len(odds)))
    floor = _EXPLORATION / (len(odds) * counts)
    odds = possible * np.maximum((1 - rate) * odds + rate * votes, floor)
    normalised: Floats = odds / odds.sum(axis=1, keepdims=True)
    return normalised
