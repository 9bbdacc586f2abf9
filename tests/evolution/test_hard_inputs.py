import streamopt as so
from tests.hard_inputs import OptimiserContract


class TestCMAES(OptimiserContract):
    optimiser = staticmethod(so.cma_es)
    tolerance = 1e-6


class TestDifferentialEvolution(OptimiserContract):
    optimiser = staticmethod(so.differential_evolution)
    tolerance = 1e-6
