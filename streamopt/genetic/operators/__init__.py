"""Genetic operators: pure functions over whole arrays, with one signature for each kind.

- `selection(costs, count, rng)` gives `count` indices. A lower cost is better; `inf` is invalid.
- `crossover(first, second, space, rng)` gives two arrays of children, row by row.
- `mutation(genes, rate, space, rng)` gives the mutated rows. `rate` is the chance for each gene.

Pass one by name or as a function, and set its options with `functools.partial`.
"""

from streamopt.genetic.operators.crossover import (
    blend,
    one_point,
    order,
    partially_mapped,
    simulated_binary,
    two_point,
    uniform,
)
from streamopt.genetic.operators.mutation import (
    bit_flip,
    gaussian,
    inversion,
    polynomial,
    reset,
    swap,
)
from streamopt.genetic.operators.selection import (
    rank,
    roulette,
    stochastic_universal,
    tournament,
    truncation,
)

__all__ = [
    "bit_flip",
    "blend",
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
