"""Crossover: two arrays of children, row by row, from two arrays of parents.

Blend is Eshelman and Schaffer's (1993), simulated binary Deb and Agrawal's (1995), order
Davis's (1985), and partially mapped Goldberg and Lingle's (1985).
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core import checks, draws
from streamopt.core.arrays import Array, Bools, Floats
from streamopt.core.compilation import kernel, rule
from streamopt.core.spaces import Box, Permutation, Space
from streamopt.genetic.genes import copied
from streamopt.genetic.operators.catalogue import (
    BOXES,
    NUMBERS,
    PERMUTATIONS,
    built_in,
    kernel_seed,
)

if TYPE_CHECKING:
    from numpy.random import Generator

Children: TypeAlias = tuple[Array, Array]


@built_in("crossover", BOXES)
def one_point(first: ArrayLike, second: ArrayLike, space: Box, rng: "Generator") -> Children:
    """Exchange the genes after one cut."""
    return _crossed(_exchange_segments, first, second, space, rng, True)


@built_in("crossover", BOXES)
def two_point(first: ArrayLike, second: ArrayLike, space: Box, rng: "Generator") -> Children:
    """Exchange the genes between two cuts."""
    return _crossed(_exchange_segments, first, second, space, rng, False)


@built_in("crossover", BOXES)
def uniform(first: ArrayLike, second: ArrayLike, space: Box, rng: "Generator") -> Children:
    """Exchange each gene with a chance of one half."""
    first = copied(first, space)
    second = copied(second, space, len(first))
    _exchange_where(first.reshape(-1), second.reshape(-1), _coins(first.size, rng))
    return first, second


@built_in("crossover", NUMBERS, alpha=partial(checks.number, low=0, high=1e6))
def blend(
    first: ArrayLike, second: ArrayLike, space: Box, rng: "Generator", alpha: float = 0.5
) -> Children:
    """Draw each gene between the parents', or up to `alpha` times their distance beyond."""
    first, second = uniform(first, second, space, rng)
    sites = np.arange(first.size)
    spreads = rng.uniform(-1 - 2 * alpha, 1 + 2 * alpha, (2, len(sites)))
    _spread(first, second, sites, spreads[0], spreads[1], *_limits(space))
    return first, second


@built_in("crossover", NUMBERS, eta=partial(checks.number, low=0))
def simulated_binary(
    first: ArrayLike, second: ArrayLike, space: Box, rng: "Generator", eta: float = 15.0
) -> Children:
    """Spread half the genes about the parents' mean. A higher `eta` keeps them nearer a parent."""
    first, second = uniform(first, second, space, rng)
    sites = _coins(first.size, rng).nonzero()[0]
    # The logarithm of the spread follows Laplace's distribution.
    spreads = np.exp(rng.laplace(0.0, 1 / (eta + 1), len(sites)))
    _spread(first, second, sites, spreads, spreads, *_limits(space))
    return first, second


@built_in("crossover", PERMUTATIONS)
def order(first: ArrayLike, second: ArrayLike, space: Permutation, rng: "Generator") -> Children:
    """Keep a segment of one parent, and go on from its end in the other parent's order."""
    return _crossed(_reorder, first, second, space, rng)


@built_in("crossover", PERMUTATIONS)
def partially_mapped(
    first: ArrayLike, second: ArrayLike, space: Permutation, rng: "Generator"
) -> Children:
    """Exchange a segment, and move each displaced item to where its replacement was."""
    return _crossed(_map_segments, first, second, space, rng)


def _crossed(
    cross: Callable[..., None],
    first: ArrayLike,
    second: ArrayLike,
    space: Space,
    rng: "Generator",
    *options: Any,
) -> Children:
    first = copied(first, space)
    second = copied(second, space, len(first))
    cross(first, second, kernel_seed(rng), *options)
    return first, second


def _coins(count: int, rng: "Generator") -> Bools:
    words = rng.bit_generator.random_raw(count // 64 + 1)
    return np.unpackbits(words.view(np.uint8), count=count).view(np.bool_)


def _limits(space: Box) -> tuple[Array, ...]:
    return space.low, space.high, space.discrete, space.categorical


@rule
def _segment(source: Array, size: int) -> tuple[int, int]:
    """Two different cuts in 0 ... size, the lower first."""
    one = draws.below(source, size + 1)
    other = (one + 1 + draws.below(source, size)) % (size + 1)
    return (one, other) if one < other else (other, one)


@kernel
def _exchange_segments(first: Array, second: Array, seed: int, to_the_end: bool) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    for i in range(count if size > 1 else 0):
        # Cuts come after the first gene, or the children could be the parents in turn.
        begin, end = _segment(source, size - 1)
        if to_the_end:
            begin, end = draws.below(source, size - 1), size - 1
        for j in range(begin + 1, end + 1):
            first[i, j], second[i, j] = second[i, j], first[i, j]


@kernel
def _exchange_where(first: Array, second: Array, coins: Bools) -> None:
    for i in range(len(coins)):
        one, other = first[i], second[i]
        first[i] = other if coins[i] else one
        second[i] = one if coins[i] else other


@kernel
def _spread(
    first: Floats,
    second: Floats,
    sites: Array,
    first_spreads: Floats,
    second_spreads: Floats,
    low: Floats,
    high: Floats,
    discrete: Bools,
    categorical: Bools,
) -> None:
    """At each flat site, scale each gene's distance from the pair's mean. Choices stay."""
    for k in range(len(sites)):
        i, j = divmod(sites[k], first.shape[1])
        if not categorical[j]:
            half = first[i, j] / 2 - second[i, j] / 2
            one = first[i, j] + (first_spreads[k] - 1) * half
            other = second[i, j] - (second_spreads[k] - 1) * half
            first[i, j] = snapped(one, low[j], high[j], discrete[j])
            second[i, j] = snapped(other, low[j], high[j], discrete[j])


@rule
def snapped(gene: float, low: float, high: float, discrete: bool) -> float:
    gene = np.rint(gene) + 0.0 if discrete else gene  # Adding zero turns -0.0 to 0.0.
    return low if gene < low else high if gene > high else gene


@kernel(boundscheck=True)
def _reorder(first: Array, second: Array, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    missing = np.empty(size, np.uint8)
    rests = np.empty((2, size + 1), first.dtype)
    for i in range(count):
        begin, end = _segment(source, size)
        _gather_rest(first[i], second[i], begin, end, missing, rests[0])
        _gather_rest(second[i], first[i], begin, end, missing, rests[1])
        for j in range(size - end):
            first[i, end + j], second[i, end + j] = rests[0, j], rests[1, j]
        for j in range(begin):
            first[i, j], second[i, j] = rests[0, size - end + j], rests[1, size - end + j]


@rule(boundscheck=True)
def _gather_rest(
    own: Array, other: Array, begin: int, end: int, missing: Array, rest: Array
) -> None:
    """Put in `rest` the items outside `own[begin:end]`, as `other` has them from `end` on."""
    size, found = len(own), 0
    for j in range(size):
        missing[j] = 1
    for j in range(begin, end):
        missing[own[j]] = 0
    for j in range(end, end + size):
        item = other[j if j < size else j - size]
        rest[found] = item
        found += missing[item]


@kernel(boundscheck=True)
def _map_segments(first: Array, second: Array, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    count, size = first.shape
    places, segment = np.zeros(size, np.int64), np.empty(size, first.dtype)
    for i in range(count):
        begin, end = _segment(source, size)
        for j in range(begin, end):
            segment[j] = first[i, j]
        _adopt(first[i], second[i], begin, end, places)
        _adopt(second[i], segment, begin, end, places)


@rule(boundscheck=True)
def _adopt(child: Array, donor: Array, begin: int, end: int, places: Array) -> None:
    """Swap items within `child` until it agrees with `donor[begin:end]`."""
    for j in range(len(child)):
        places[child[j]] = j
    for j in range(begin, end):
        place, displaced = places[donor[j]], child[j]
        child[j], child[place] = donor[j], displaced
        places[displaced] = place
