"""Unordered choices in CMA-ES: each keeps odds, which move towards the winners.

After Hamano et al. (2024), "CatCMA", but with a fixed learning rate.
"""

import math

import numpy as np

from streamopt.spaces.box import Box
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import kernel
from streamopt.support.draws import new_source, uniform

_FASTEST = 0.3  # No one generation decides a choice.
_EXPLORATION = 0.2  # The floors of all odds add up to this, so that most samples keep the winners.


def even_odds(box: Box) -> Floats:
    """A row for each choice and a column for each option, padded with zeros."""
    options = box.high[box.categorical, None] + 1
    odds: Floats = (np.arange(options.max(initial=0)) < options) / options
    return odds


@kernel
def completed(
    seed: int, iteration: int, moved: Floats, free: Ints, mean: Floats, odds: Floats, choices: Ints
) -> Floats:
    """Whole rows: the `free` genes as `moved`, the fixed ones, and a draw of each choice."""
    source, genes = new_source(seed, iteration, 1), np.empty((len(moved), len(mean)))
    for k in range(len(genes)):
        for i in range(len(mean)):
            genes[k, i] = mean[i]
        for j in range(len(free)):
            genes[k, free[j]] = moved[k, j]
        for j in range(len(odds)):
            total = 0.0
            for option in range(odds.shape[1]):
                # Each option in turn replaces the pick so far, by its share of the odds so far.
                total += odds[j, option]
                if uniform(source) * total < odds[j, option]:
                    genes[k, choices[j]] = option
    return genes


@kernel
def learned(
    odds: Floats, choices: Ints, genes: Floats, order: Ints, weights: Floats, mean: Floats
) -> Floats:
    """`odds` moved towards the `genes` that `order` ranks. No option ever dies out.

    The likeliest options are put in `mean`.
    """
    (count, width), new = odds.shape, np.empty(odds.shape)
    options = squares = 0.0
    for j in range(count):
        for option in range(width):
            options += odds[j, option] > 0
    for weight in weights:
        squares += weight * weight
    rate = min(_FASTEST, 0.5 / math.sqrt(options * squares * count))
    for j in range(count):
        possible, total, likeliest = 0, 0.0, 0
        for option in range(width):
            new[j, option] = (1 - rate) * odds[j, option]
            possible += odds[j, option] > 0
        for k in range(len(weights)):
            new[j, int(genes[order[k], choices[j]])] += rate * weights[k]
        for option in range(width):
            floor = _EXPLORATION / (count * possible)
            new[j, option] = max(new[j, option], floor) if odds[j, option] > 0 else 0.0
            total += new[j, option]
            likeliest = option if new[j, option] > new[j, likeliest] else likeliest
        for option in range(width):
            new[j, option] /= total
        mean[choices[j]] = likeliest
    return new
