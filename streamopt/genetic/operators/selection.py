"""Selection: `count` indices of parents, in random order, from costs where lower is better.

Roulette is Holland's (1975). Linear ranking and stochastic universal sampling are Baker's
(1985, 1987).
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamopt.genetic.operators.catalogue import ANY_SPACE, built_in, kernel_seed
from streamopt.support import checks, draws
from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import kernel

if TYPE_CHECKING:
    from numpy.random import Generator


@built_in("selection", ANY_SPACE, size=partial(checks.whole, least=1))
def tournament(costs: Floats, count: int, rng: "Generator", size: int = 3) -> Ints:
    """Each parent is the best of `size` members drawn with replacement."""
    return _winners(costs, count, size, kernel_seed(rng))


@kernel
def _winners(costs: Floats, count: int, size: int, seed: int) -> Ints:
    source = draws.new_source(seed, 0, 0)
    winners = np.empty(count, np.int64)
    for i in range(count):
        winner = draws.below(source, len(costs))
        for _ in range(size - 1):
            rival = draws.below(source, len(costs))
            wins = costs[rival] < costs[winner]
            winner += (rival - winner) * wins  # A branch would mispredict.
        winners[i] = winner
    return winners


@built_in("selection", ANY_SPACE)
def roulette(costs: Floats, count: int, rng: "Generator") -> Ints:
    """Each parent is drawn with a chance in proportion to its fitness.

    Where no cost is positive, as when maximising scores, fitness is the score. Otherwise it is
    the lead over the worst member, plus the greatest lead divided by the number of members.
    """
    return _spun(_fitness(costs), rng.random(count))


@built_in("selection", ANY_SPACE)
def stochastic_universal(costs: Floats, count: int, rng: "Generator") -> Ints:
    """Roulette with evenly spaced pointers, so each member gets its share to within one."""
    return rng.permutation(_spun(_fitness(costs), (rng.random() + np.arange(count)) / count))


@built_in("selection", ANY_SPACE, pressure=partial(checks.number, low=1, high=2))
def rank(costs: Floats, count: int, rng: "Generator", pressure: float = 2.0) -> Ints:
    """Chances fall evenly with rank, from `pressure` times the mean. Ties share their ranks."""
    _, level, ties = np.unique(costs, return_inverse=True, return_counts=True)
    places = (np.cumsum(ties) - (ties + 1) / 2)[level] / max(len(level) - 1, 1)
    return _spun(pressure - 2 * (pressure - 1) * places, rng.random(count))


@built_in("selection", ANY_SPACE, share=partial(checks.number, low=0, high=1))
def truncation(costs: Floats, count: int, rng: "Generator", share: float = 0.5) -> Ints:
    """Parents come evenly from the best `share` of the members. Chance breaks ties."""
    best = np.lexsort((rng.random(len(costs)), costs))[: max(1, round(share * len(costs)))]
    return best[rng.integers(len(best), size=count)]


def _fitness(costs: Floats) -> Floats:
    valid, best = costs < math.inf, costs.min()
    worst = costs.max(where=valid, initial=best)
    if best == worst or best == -math.inf:
        return np.where(costs == best, 1.0, 0.0)
    scale = max(abs(best), abs(worst))  # Dividing first keeps differences and sums finite.
    origin = 0.0 if worst <= 0 else worst / scale
    floor = 0.0 if worst <= 0 else (origin - best / scale) / len(costs)
    return np.where(valid, origin - costs / scale + floor, 0.0)


def _spun(weights: Floats, pointers: Floats) -> Ints:
    """The members at `pointers`, from 0 to 1, on a wheel with sectors as wide as `weights`."""
    edges = np.cumsum(weights)
    members: Ints = np.searchsorted(edges[:-1], pointers * edges[-1], side="right")
    return members
