from functools import partial

import streamopt as so
from tests.hard_inputs import OptimiserContract


class TestCMAES(OptimiserContract):
    optimiser = staticmethod(so.cma_es)
    tolerance = 1e-6


class TestDiagonalCMAES(OptimiserContract):
    optimiser = staticmethod(partial(so.cma_es, diagonal=True))


class TestRestartedCMAES(OptimiserContract):
    tolerance = 1e-6

    @staticmethod
    def optimiser(*args, **options):
        return so.restarts()(so.cma_es(*args, **options))


class TestDifferentialEvolution(OptimiserContract):
    optimiser = staticmethod(so.differential_evolution)
    tolerance = 1e-6


class TestOnePlusOne(OptimiserContract):
    optimiser = staticmethod(so.one_plus_one)


class TestCommaStrategy(OptimiserContract):
    optimiser = staticmethod(so.evolution_strategy)


class TestPlusStrategy(OptimiserContract):
    optimiser = staticmethod(
        partial(
            so.evolution_strategy, parents=5, selection="plus", mutation="coordinate_independent"
        )
    )
