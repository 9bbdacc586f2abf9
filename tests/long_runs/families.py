"""A short run of each family, with steering, for the tests of checkpoints."""

import numpy as np

import streamopt as so
from tests.registry.shared import NAMED_SPACE, bumpy, named_cost

_POINTS = np.cos(np.arange(400.0) ** 2).reshape(200, 2).round(6)

STREAMS = {
    "roots": lambda: so.bisection(lambda x: x**3 - 2, 0, 3),
    "annealing": lambda: so.simulated_annealing(bumpy, [(-5, 5)] * 3, seed=1),
    "evolution": lambda: so.pipe(
        so.cma_es(bumpy, [(-5, 5)] * 3, seed=1), so.restarts(when=so.max_iterations(7))
    ),
    "genetic": lambda: so.pipe(
        so.genetic_algorithm(named_cost, NAMED_SPACE, population=20, seed=1),
        so.cooling(so.geometric(1, 0.99), field="mutation_rate"),
        so.watch(lambda snapshot: snapshot.values.mean()),
    ),
    "mixtures": lambda: so.gaussian_mixture(_POINTS, 4, seed=1),
}
