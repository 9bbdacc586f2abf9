"""Crossover: two arrays of children, row by row, from two arrays of parents.

Each is written in place, and `built_in` makes it return the children.

Blend is Eshelman and Schaffer's (1993), simulated binary Deb and Agrawal's (1995), order
Davis's (1985), and partially mapped Goldberg and Lingle's (1985).
"""

from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from streamopt.genetic.genes import CATEGORICAL, snapped
from streamopt.genetic.operators.catalogue import (
    BOXES,
    NUMBERS,
    PERMUTATIONS,
    built_in,
    kernel_seed,
)
from streamopt.spaces.box import Box
from streamopt.spaces.permutation import Permutation
from streamopt.support import checks, draws
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.compilation import jitable, kernel

if TYPE_CHECKING:
    from numpy.random import Generator

_QUANTILES = 2048


@built_in("crossover", BOXES)
def one_point(first: Array, second: Array, space: Box, rng: "Generator") -> None:
    """Exchange the genes after one cut."""
    _exchange_segments(first, second, kernel_seed(rng), True)


@built_in("crossover", BOXES)
def two_point(first: Array, second: Array, space: Box, rng: "Generator") -> None:
    """Exchange the genes between two cuts."""
    _exchange_segments(first, second, kernel_seed(rng), False)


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

    A higher `eta` keeps them nearer to the parents. Choices are only exchanged.
    """
    _spread(first, second, kernel_seed(rng), _stretches(eta), space.limits)


@lru_cache(maxsize=8)
def _stretches(eta: float) -> Floats:
    """Evenly spaced quantiles of the spread, less one. A power for each gene would cost more."""
    narrowing = ((np.arange(_QUANTILES // 2) + 0.5) / (_QUANTILES // 2)) ** (1 / (eta + 1))
    return read_only(np.concatenate([narrowing, 1 / narrowing]) - 1)


@kernel
def _spread(first: Floats, second: Floats, seed: int, stretches: Floats, limits: Floats) -> None:
    source = draws.new_source(seed, 0, 0)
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
            exchanged = words[j] & 1 != 0
            stretched = (words[j] & 2 != 0) & (limits[CATEGORICAL, j] == 0)
            a, b, stretch = first[i, j], second[i, j], drawn[j]
            one, other = b if exchanged else a, a if exchanged else b
            step = stretch * (one / 2 - other / 2) if stretched else 0.0
            first[i, j] = snapped(one + step, limits, j)
            second[i, j] = snapped(other - step, limits, j)


@built_in("crossover", PERMUTATIONS)
def order(first: Array, second: Array, space: Permutation, rng: "Generator") -> None:
    """Keep a segment of one parent, and go on from its end in the other parent's order."""
    _reorder(first, second, kernel_seed(rng))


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
    _map_segments(first, second, kernel_seed(rng))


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
