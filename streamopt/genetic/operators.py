"""Genetic operators: pure functions over whole arrays, with one signature for each kind.

- `selection(costs, count, rng)` gives `count` indices. A lower cost is better; `inf` is invalid.
- `crossover(first, second, space, rng)` gives two arrays of children, row by row.
- `mutation(genes, rate, space, rng)` gives the mutated rows. `rate` is the chance for each gene.

Pass one by name or as a function, and set its options with `functools.partial`. A gene that
leaves its bounds is clipped, and an integer is rounded. A mutation moves an integer by at least 1.
Arithmetic operators exchange a choice, or replace it by another.
"""

import math
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from streamopt.genetic.catalogue import ANY_SPACE, BITS, BOXES, NUMBERS, PERMUTATIONS, built_in
from streamopt.spaces.box import CATEGORICAL, DISCRETE, HIGH, LOW, Box, snapped_gene
from streamopt.spaces.permutation import Permutation
from streamopt.support import checks, draws
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.compilation import jitable, kernel

if TYPE_CHECKING:
    from numpy.random import Generator

__all__ = [
    "bit_flip",
    "blend",
    "differential",
    "gaussian",
    "inversion",
    "one_point",
    "order",
    "partially_mapped",
    "polynomial",
    "rank",
    "reset",
    "roulette",
    "simulated_binary",
    "stochastic_universal",
    "swap",
    "tournament",
    "truncation",
    "two_point",
    "uniform",
]

_QUANTILES = 2048
"""How many spreads `simulated_binary` draws from: a table of 16 KiB stays in the nearest cache."""

_DIFFERENTIAL = 1 / 7  # Found by trial: at twice this share, too few children stay near a parent.


# Selection: parents in random order. Roulette is Holland's (1975). Linear ranking and stochastic
# universal sampling are Baker's (1985, 1987).


@built_in("selection", ANY_SPACE, size=partial(checks.whole, least=1))
def tournament(costs: Floats, count: int, rng: "Generator", size: int = 3) -> Ints:
    """Each parent is the best of `size` members drawn with replacement."""
    return _winners(costs, count, size, _kernel_seed(rng))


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


# Crossover, written in place: `built_in` makes each return the children. Blend is Eshelman and
# Schaffer's (1993), simulated binary Deb and Agrawal's (1995), order Davis's (1985), and partially
# mapped Goldberg and Lingle's (1985).


@built_in("crossover", BOXES)
def one_point(first: Array, second: Array, space: Box, rng: "Generator") -> None:
    """Exchange the genes after one cut."""
    _exchange_segments(first, second, _kernel_seed(rng), True)


@built_in("crossover", BOXES)
def two_point(first: Array, second: Array, space: Box, rng: "Generator") -> None:
    """Exchange the genes between two cuts."""
    _exchange_segments(first, second, _kernel_seed(rng), False)


@kernel
def _exchange_segments(first: Array, second: Array, seed: int, to_the_end: bool) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    for i in range(count if size > 1 else 0):
        # Cuts come after the first gene, or the children could be the parents in turn.
        begin, end = _segment(source, size - 1)
        if to_the_end:
            begin, end = draws.below(source, size - 1), size - 1
        one, other = first[i, begin + 1 : end + 1], second[i, begin + 1 : end + 1]
        for j in range(len(one)):
            one[j], other[j] = other[j], one[j]


@built_in("crossover", BOXES)
def uniform(first: Array, second: Array, space: Box, rng: "Generator") -> None:
    """Exchange each gene with a chance of one half."""
    words = rng.bit_generator.random_raw(first.size // 64 + 1)
    _exchange_where(first.ravel(), second.ravel(), np.unpackbits(words.view(np.uint8)))


@kernel
def _exchange_where(first: Array, second: Array, coins: Array) -> None:
    for i in range(len(first)):
        one, other = first[i], second[i]
        first[i] = other if coins[i] else one
        second[i] = one if coins[i] else other


@built_in("crossover", NUMBERS, alpha=partial(checks.number, low=0, high=1e6))
def blend(first: Array, second: Array, space: Box, rng: "Generator", alpha: float = 0.5) -> None:
    """Draw each gene between the parents', or up to `alpha` times their distance beyond."""
    shares = rng.uniform(-alpha, 1 + alpha, (2, *first.shape))
    half = second / 2 - first / 2
    shares = np.where(space.categorical, shares[0] > 0.5, shares)
    with np.errstate(over="ignore"):
        first += shares[0] * half * 2
        second -= shares[1] * half * 2
    first[:], second[:] = space.snapped(first), space.snapped(second)


@built_in("crossover", NUMBERS, eta=partial(checks.number, low=0))
def simulated_binary(
    first: Array, second: Array, space: Box, rng: "Generator", eta: float = 15.0
) -> None:
    """Exchange half the genes, and spread half about the parents' mean.

    A higher `eta` keeps them nearer to the parents. Choices are only exchanged. The spread is
    one of 2,048 evenly spaced quantiles of the published distribution.
    """
    _spread(first, second, _kernel_seed(rng), _stretches(eta), space.limits, 0)


@built_in("crossover", NUMBERS, eta=partial(checks.number, low=0))
def differential(
    first: Array, second: Array, space: Box, rng: "Generator", eta: float = 30.0
) -> None:
    """Keep children near one parent, as suits a wide front, and follow the population's shape.

    In one pair of seven, each parent adds half the difference of two others, as in differential
    evolution, so coupled genes move together. The rest cross as in `simulated_binary`, but
    exchange and spread only a quarter of their genes.
    """
    pairs = rng.binomial(max(len(first) - 1, 0), _DIFFERENTIAL)
    _add_differences(first, second, pairs, space.limits)
    _spread(first[pairs:], second[pairs:], _kernel_seed(rng), _stretches(eta), space.limits, 1)


@kernel
def _add_differences(first: Floats, second: Floats, pairs: int, limits: Floats) -> None:
    for i in range(pairs):
        for j in range(first.shape[1]):
            a, b = first[i, j], second[i, j]
            if not limits[CATEGORICAL, j]:
                first[i, j] = snapped_gene(a + (b / 2 - second[i + 1, j] / 2), limits, j)
                second[i, j] = snapped_gene(b + (a / 2 - first[i + 1, j] / 2), limits, j)


@lru_cache(maxsize=8)
def _stretches(eta: float) -> Floats:
    """Evenly spaced quantiles of the spread, less one. A power for each gene would cost more."""
    narrowing = ((np.arange(_QUANTILES // 2) + 0.5) / (_QUANTILES // 2)) ** (1 / (eta + 1))
    return read_only(np.concatenate([narrowing, 1 / narrowing]) - 1)


@kernel
def _spread(
    first: Floats, second: Floats, seed: int, stretches: Floats, limits: Floats, sparse: int
) -> None:
    """Of a gene's 16 random bits, 11 pick its stretch. A coin takes one, or two if `sparse`."""
    source, coin = draws.new_source(seed, 0, 0), 1 | sparse << 13
    count, size = first.shape
    words, drawn = np.empty(size + 3, np.uint16), np.empty(size)
    for i in range(count):
        for j in range(0, size, 4):
            word = np.int64(draws.bits(source))
            for k in range(4):
                words[j + k] = word >> 16 * k
        for j in range(size):
            drawn[j] = stretches[(words[j] >> 2) & (_QUANTILES - 1)]
        # With no branch and no look-up left in it, this loop vectorises.
        for j in range(size):
            exchanged = words[j] & coin == coin
            stretched = (words[j] >> 1 & coin == coin) & (limits[CATEGORICAL, j] == 0)
            a, b, stretch = first[i, j], second[i, j], drawn[j]
            one, other = b if exchanged else a, a if exchanged else b
            step = stretch * (one / 2 - other / 2) if stretched else 0.0
            first[i, j] = snapped_gene(one + step, limits, j)
            second[i, j] = snapped_gene(other - step, limits, j)


@built_in("crossover", PERMUTATIONS)
def order(first: Array, second: Array, space: Permutation, rng: "Generator") -> None:
    """Keep a segment of one parent, and go on from its end in the other parent's order."""
    _reorder(first, second, _kernel_seed(rng))


@kernel
def _reorder(first: Array, second: Array, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    missing, rests = np.empty(size, np.uint8), np.empty((2, size + 1), first.dtype)
    for i in range(count):
        begin, end = _segment(source, size)
        _gather_rest(first[i], second[i], begin, end, missing, rests[0])
        _gather_rest(second[i], first[i], begin, end, missing, rests[1])
        _fill_round(first[i], begin, end, rests[0])
        _fill_round(second[i], begin, end, rests[1])


@jitable(allocates=False)
def _gather_rest(
    own: Array, other: Array, begin: int, end: int, missing: Array, rest: Array
) -> None:
    """Put in `rest` the items outside `own[begin:end]`, as `other` has them from `end` on."""
    for j in range(len(own)):
        missing[j] = 1
    for item in own[begin:end]:
        missing[item] = 0
    found = np.uint64(0)
    for part in other[end:], other[:end]:
        for j in range(len(part)):
            # Each item is written, and only a missing one is kept: a branch would mispredict.
            rest[found] = item = part[j]
            found += missing[item]


@jitable(allocates=False)
def _fill_round(child: Array, begin: int, end: int, rest: Array) -> None:
    tail, wrapped = child[end:], rest[len(child) - end :]
    for j in range(len(tail)):
        tail[j] = rest[j]
    for j in range(begin):
        child[j] = wrapped[j]


@built_in("crossover", PERMUTATIONS)
def partially_mapped(first: Array, second: Array, space: Permutation, rng: "Generator") -> None:
    """Exchange a segment, and move each displaced item to where its replacement was."""
    _map_segments(first, second, _kernel_seed(rng))


@kernel
def _map_segments(first: Array, second: Array, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    places, segment = np.zeros(size, np.uint32), np.empty(size, first.dtype)
    for i in range(count):
        begin, end = _segment(source, size)
        for j in range(begin, end):
            segment[j] = first[i, j]
        _adopt(first[i], second[i], begin, end, places)
        _adopt(second[i], segment, begin, end, places)


@jitable
def _adopt(child: Array, donor: Array, begin: int, end: int, places: Array) -> None:
    """Swap items within `child` until it agrees with `donor[begin:end]`."""
    for j in range(len(child)):
        places[child[j]] = j
    for j in range(begin, end):
        place, displaced = places[donor[j]], child[j]
        child[j], child[place] = donor[j], displaced
        places[displaced] = place


@jitable
def _segment(source: Array, size: int) -> tuple[int, int]:
    """Two different cuts in 0 ... size, the lower first."""
    one = draws.below(source, size + 1)
    other = (one + 1 + draws.below(source, size)) % (size + 1)
    return (one, other) if one < other else (other, one)


# Mutation, in place likewise: each row changes at the genes that come up with chance `rate`, or
# at one if none do. Polynomial mutation is Deb and Goyal's (1996).


@built_in("mutation", BITS)
def bit_flip(genes: Array, rate: float, space: Box, rng: "Generator") -> None:
    """Turn a zero to a one, or a one to a zero."""
    _flip(genes, rate, _kernel_seed(rng))


@kernel
def _flip(genes: Array, rate: float, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    for i, j in _sites(source, genes.shape, rate):
        genes[i, j] = 1 - genes[i, j]


@built_in("mutation", BOXES)
def reset(genes: Array, rate: float, space: Box, rng: "Generator") -> None:
    """Draw a gene anew over its whole range. It may come out the same."""
    _redraw(genes, rate, _kernel_seed(rng), space.limits)


@kernel
def _redraw(genes: Array, rate: float, seed: int, limits: Floats) -> None:
    source = draws.new_source(seed, 0, 0)
    for i, j in _sites(source, genes.shape, rate):
        share, margin = draws.uniform(source), limits[DISCRETE, j] / 2
        gene = (limits[LOW, j] - margin) * (1 - share) + (limits[HIGH, j] + margin) * share
        genes[i, j] = snapped_gene(gene, limits, j)


@built_in("mutation", NUMBERS, sigma=checks.positive)
def gaussian(genes: Floats, rate: float, space: Box, rng: "Generator", sigma: float = 0.1) -> None:
    """Add a normal step whose deviation is `sigma` times the gene's range."""
    _shift(genes, rate, _kernel_seed(rng), True, sigma, space.limits)


@built_in("mutation", NUMBERS, eta=partial(checks.number, low=0))
def polynomial(genes: Floats, rate: float, space: Box, rng: "Generator", eta: float = 20.0) -> None:
    """Add a step whose mean length is the gene's range divided by `eta + 2`."""
    _shift(genes, rate, _kernel_seed(rng), False, 1 / (eta + 1), space.limits)


@kernel
def _shift(
    genes: Floats, rate: float, seed: int, normal: bool, width: float, limits: Floats
) -> None:
    """Add normal or polynomial steps. An integer moves by 1 or more; a choice becomes another."""
    source = draws.new_source(seed, 0, 0)
    for i, j in _sites(source, genes.shape, rate):
        if normal:
            share = width * draws.normal(source)
        else:
            signed = 2 * draws.uniform(source) - 1
            share = math.copysign(1 - abs(signed) ** width, signed)
        step = 2 * (share * (limits[HIGH, j] / 2 - limits[LOW, j] / 2))
        if limits[CATEGORICAL, j]:
            step = _another(source, int(genes[i, j]), int(limits[HIGH, j]) + 1) - genes[i, j]
        elif limits[DISCRETE, j] and abs(step) < 1:
            step = math.copysign(1.0, step)
        genes[i, j] = snapped_gene(genes[i, j] + step, limits, j)


@built_in("mutation", PERMUTATIONS)
def swap(genes: Array, rate: float, space: Permutation, rng: "Generator") -> None:
    """Exchange an item with another."""
    _turn(genes, rate, _kernel_seed(rng), 1)


@built_in("mutation", PERMUTATIONS)
def inversion(genes: Array, rate: float, space: Permutation, rng: "Generator") -> None:
    """Reverse the stretch from an item to another: on a tour, a 2-opt move."""
    _turn(genes, rate, _kernel_seed(rng), space.size)


@kernel
def _turn(genes: Array, rate: float, seed: int, depth: int) -> None:
    """Exchange up to `depth` pairs of items, inwards from each site and another place."""
    source = draws.new_source(seed, 0, 0)
    for i, one in _sites(source, genes.shape, rate):
        other = _another(source, one, genes.shape[1])
        left, right = (one, other) if one < other else (other, one)
        pairs = (right - left + 1) // 2
        for k in range(pairs if pairs < depth else depth):
            a, b = np.uint64(left + k), np.uint64(right - k)
            genes[i, a], genes[i, b] = genes[i, b], genes[i, a]


@jitable
def _sites(source: Array, shape: tuple[int, ...], rate: float) -> list[tuple[int, int]]:
    """The row and the column of each gene to change."""
    count, size = shape
    # Gaps between sites are geometric, so the cost follows the sites and not the genes.
    mean_gap = -1 / math.log1p(-rate) if rate > 1e-300 else 1e300
    column, sites = np.floor(mean_gap * draws.exponential(source)), []
    for row in range(count):
        if column >= size:
            sites.append((row, draws.below(source, size)))
        while column < size:
            sites.append((row, int(column)))
            column += 1 + np.floor(mean_gap * draws.exponential(source))
        column -= size
    return sites


@jitable
def _another(source: Array, one: int, count: int) -> int:
    """Any of 0 ... count - 1 but `one`, if there is another."""
    return (one + 1 + draws.below(source, count - 1)) % count


# Shared by the kernels above


def _kernel_seed(rng: "Generator") -> int:
    """A seed for the draws of one kernel."""
    return int(rng.bit_generator.random_raw()) >> 1
