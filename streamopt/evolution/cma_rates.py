"""The weights and learning rates of CMA-ES, which depend on the dimension and the population.

Three things learn, each from a path of its own: sigma, the factor and the scales.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from streamopt.support.arrays import Floats

SIGMA, FACTOR, SCALES = range(3)
"""The rows of a snapshot's `paths`, of `Rates.weights` and of `Rates.paths`."""

DECAY, GAIN, RATE, NEUTRAL = range(4)
"""The columns of `Rates.paths`: how fast a path fades, how much a step adds to it, how fast its
owner learns from it, and the length (for sigma) or the sum of weights that leaves that unchanged.
"""


class Rates(NamedTuple):
    """The constants of an update.

    Attributes:
        weights: The weight of each rank. Those of row SIGMA also give the new mean.
        paths: The constants of each path.
        least_whole: The deviation below which an integer would freeze.
        interval: Generations between updates of the factor, in which it changes by about 1 / n.
    """

    weights: Floats
    paths: Floats
    least_whole: float
    interval: int


@functools.lru_cache(maxsize=64)
def rates_for(size: int, count: int) -> Rates:
    size = max(size, 1)
    raw = np.log((count + 1) / 2 / np.arange(1, count + 1))
    good, bad = np.maximum(raw, 0), np.maximum(-raw, 0)
    good, bad = good / good.sum(), bad / bad.sum()
    mass, bad_mass = 1 / float(good @ good), 1 / float(bad @ bad)

    decay = (mass + 2) / (size + mass + 5)
    damping = 1 + decay + 2 * max(0.0, math.sqrt((mass - 1) / (size + 1)) - 1)
    normal_length = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2))
    weights, paths = [good], [(decay, decay / damping, normal_length)]
    # The fewer parameters there are for each coordinate, the faster they can be learned.
    for parameters in ((size + 1) / 2, 1):
        rank_one = 1 / (2 * (parameters + 1) * (size + 1) ** 0.75 + mass / 2)
        rank_mu = min(1 - rank_one, rank_one * (mass + 1 / mass - 2 + count / (2 * count + 10)))
        active = min(1 + rank_one / rank_mu, 1 + 2 * bad_mass / (mass + 2))
        weights.append(rank_mu * (good - active * bad))
        paths.append((math.sqrt(mass * rank_one) / 2, rank_one, rank_mu * (1 - active)))

    table = np.array([(c, math.sqrt(c * (2 - c) * mass), *rest) for c, *rest in paths])
    change = table[FACTOR, RATE] + weights[FACTOR][: count // 2].sum()
    interval = max(1, round(1 / (size * change)))
    return Rates(np.array(weights), table, min(0.2, mass / size), interval)
