"""Mutation: each row changes at the genes that come up with chance `rate`, or at one if none do.

Polynomial mutation is Deb and Goyal's (1996).
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core import checks, draws
from streamopt.core.arrays import Array, Bools, Floats, Ints
from streamopt.core.compilation import kernel
from streamopt.core.spaces import Box, Permutation, Space
from streamopt.genetic.genes import copied, limits, snapped
from streamopt.genetic.operators.catalogue import (
    BITS,
    BOXES,
    NUMBERS,
    PERMUTATIONS,
    built_in,
    kernel_seed,
)

if TYPE_CHECKING:
    from numpy.random import Generator


@built_in("mutation", BITS)
def bit_flip(genes: ArrayLike, rate: float, space: Box, rng: "Generator") -> Array:
    """Turn a zero to a one, or a one to a zero."""
    genes, sites = _with_sites(genes, rate, space, rng)
    genes.put(sites, 1 - genes.take(sites))
    return genes


@built_in("mutation", BOXES)
def reset(genes: ArrayLike, rate: float, space: Box, rng: "Generator") -> Array:
    """Draw a gene anew over its whole range. It may come out the same."""
    genes, sites = _with_sites(genes, rate, space, rng)
    columns, shares = sites % space.size, rng.random(len(sites))
    low, high = space.padded
    drawn = low[columns] * (1 - shares) + high[columns] * shares
    genes.put(sites, space.snapped(drawn, columns))
    return genes


@built_in("mutation", NUMBERS, sigma=checks.positive)
def gaussian(
    genes: ArrayLike, rate: float, space: Box, rng: "Generator", sigma: float = 0.1
) -> Array:
    """Add a normal step whose deviation is `sigma` times the gene's range."""
    genes, sites = _with_sites(genes, rate, space, rng)
    return _shifted(genes, sites, rng.normal(0.0, sigma, len(sites)), space, rng)


@built_in("mutation", NUMBERS, eta=partial(checks.number, low=0))
def polynomial(
    genes: ArrayLike, rate: float, space: Box, rng: "Generator", eta: float = 20.0
) -> Array:
    """Add a step whose mean length is the gene's range divided by `eta + 2`."""
    genes, sites = _with_sites(genes, rate, space, rng)
    return _shifted(genes, sites, _polynomial_steps(len(sites), eta, kernel_seed(rng)), space, rng)


@kernel
def _polynomial_steps(count: int, eta: float, seed: int) -> Floats:
    source = draws.new_source(seed, 0, 0)
    steps = np.empty(count)
    for k in range(count):
        signed = 2 * draws.uniform(source) - 1
        steps[k] = math.copysign(1 - abs(signed) ** (1 / (eta + 1)), signed)
    return steps


@built_in("mutation", PERMUTATIONS)
def swap(genes: ArrayLike, rate: float, space: Permutation, rng: "Generator") -> Array:
    """Exchange an item with another."""
    genes, sites = _with_sites(genes, rate, space, rng)
    _turn(genes, sites, 1, kernel_seed(rng))
    return genes


@built_in("mutation", PERMUTATIONS)
def inversion(genes: ArrayLike, rate: float, space: Permutation, rng: "Generator") -> Array:
    """Reverse the stretch from an item to another: on a tour, a 2-opt move."""
    genes, sites = _with_sites(genes, rate, space, rng)
    _turn(genes, sites, space.size, kernel_seed(rng))
    return genes


def _with_sites(
    genes: ArrayLike, rate: float, space: Space, rng: "Generator"
) -> tuple[Array, Ints]:
    """A copy of `genes`, and the flat indices at which to change it."""
    genes, rate = copied(genes, space), checks.number("rate", rate, 0, 1)
    return genes, _sites(len(genes), space.size, rate, kernel_seed(rng))


@kernel
def _sites(count: int, size: int, rate: float, seed: int) -> Ints:
    source = draws.new_source(seed, 0, 0)
    sites, found = np.empty(count * size, np.int64), 0
    # Gaps between sites are geometric, so the cost follows the sites and not the genes.
    mean_gap = -1 / math.log1p(-rate) if rate > 1e-300 else 1e300
    site = np.floor(mean_gap * draws.exponential(source))
    for row in range(count):
        end = (row + 1) * size
        if site >= end:
            sites[found] = row * size + draws.below(source, size)
            found += 1
        while site < end:
            sites[found] = site
            found += 1
            site += 1 + np.floor(mean_gap * draws.exponential(source))
    return sites[:found]


def _shifted(genes: Floats, sites: Ints, steps: Floats, space: Box, rng: "Generator") -> Floats:
    _shift(genes, sites, steps, kernel_seed(rng), *limits(space))
    return genes


@kernel
def _shift(
    genes: Floats,
    sites: Ints,
    steps: Floats,
    seed: int,
    low: Floats,
    high: Floats,
    discrete: Bools,
    categorical: Bools,
) -> None:
    """Add steps given as shares of the range. An integer moves; a choice becomes another."""
    source = draws.new_source(seed, 0, 0)
    for k in range(len(sites)):
        i, j = divmod(sites[k], genes.shape[1])
        step = 2 * (steps[k] * (high[j] / 2 - low[j] / 2))
        if categorical[j]:
            others = int(high[j])
            step = (int(genes[i, j]) + 1 + draws.below(source, others)) % (others + 1) - genes[i, j]
        elif discrete[j] and abs(step) < 1:
            step = math.copysign(1.0, step)
        genes[i, j] = snapped(genes[i, j] + step, low[j], high[j], discrete[j])


@kernel
def _turn(genes: Array, sites: Ints, depth: int, seed: int) -> None:
    """Exchange up to `depth` pairs of items, inwards from each site and a random other place."""
    source = draws.new_source(seed, 0, 0)
    size = genes.shape[1]
    for site in sites:
        i, one = divmod(site, size)
        other = (one + 1 + draws.below(source, size - 1)) % size
        left, right = (one, other) if one < other else (other, one)
        pairs = (right - left + 1) // 2
        for j in range(pairs if pairs < depth else depth):
            genes[i, left + j], genes[i, right - j] = genes[i, right - j], genes[i, left + j]
