"""Mutation: each row changes at the genes that come up with chance `rate`, or at one if none do.

Each is written in place, and `built_in` makes it return the mutants.

Polynomial mutation is Deb and Goyal's (1996).
"""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from streamopt.genetic.genes import CATEGORICAL, DISCRETE, HIGH, LOW, snapped
from streamopt.genetic.operators.catalogue import (
    BITS,
    BOXES,
    NUMBERS,
    PERMUTATIONS,
    built_in,
    kernel_seed,
)
from streamopt.spaces.box import Box
from streamopt.spaces.permutation import Permutation
from streamopt.support import checks, draws
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import jitable, kernel

if TYPE_CHECKING:
    from numpy.random import Generator


@built_in("mutation", BITS)
def bit_flip(genes: Array, rate: float, space: Box, rng: "Generator") -> None:
    """Turn a zero to a one, or a one to a zero."""
    _flip(genes, rate, kernel_seed(rng))


@kernel
def _flip(genes: Array, rate: float, seed: int) -> None:
    source = draws.new_source(seed, 0, 0)
    for i, j in _sites(source, genes.shape, rate):
        genes[i, j] = 1 - genes[i, j]


@built_in("mutation", BOXES)
def reset(genes: Array, rate: float, space: Box, rng: "Generator") -> None:
    """Draw a gene anew over its whole range. It may come out the same."""
    _redraw(genes, rate, kernel_seed(rng), space.limits)


@kernel
def _redraw(genes: Array, rate: float, seed: int, limits: Floats) -> None:
    source = draws.new_source(seed, 0, 0)
    for i, j in _sites(source, genes.shape, rate):
        share, margin = draws.uniform(source), limits[DISCRETE, j] / 2
        gene = (limits[LOW, j] - margin) * (1 - share) + (limits[HIGH, j] + margin) * share
        genes[i, j] = snapped(gene, limits, j)


@built_in("mutation", NUMBERS, sigma=checks.positive)
def gaussian(genes: Floats, rate: float, space: Box, rng: "Generator", sigma: float = 0.1) -> None:
    """Add a normal step whose deviation is `sigma` times the gene's range."""
    _shift(genes, rate, kernel_seed(rng), True, sigma, space.limits)


@built_in("mutation", NUMBERS, eta=partial(checks.number, low=0))
def polynomial(genes: Floats, rate: float, space: Box, rng: "Generator", eta: float = 20.0) -> None:
    """Add a step whose mean length is the gene's range divided by `eta + 2`."""
    _shift(genes, rate, kernel_seed(rng), False, 1 / (eta + 1), space.limits)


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
        genes[i, j] = snapped(genes[i, j] + step, limits, j)


@built_in("mutation", PERMUTATIONS)
def swap(genes: Array, rate: float, space: Permutation, rng: "Generator") -> None:
    """Exchange an item with another."""
    _turn(genes, rate, kernel_seed(rng), 1)


@built_in("mutation", PERMUTATIONS)
def inversion(genes: Array, rate: float, space: Permutation, rng: "Generator") -> None:
    """Reverse the stretch from an item to another: on a tour, a 2-opt move."""
    _turn(genes, rate, kernel_seed(rng), space.size)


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
