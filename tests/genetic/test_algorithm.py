import streamopt as so
from tests.hard_inputs import OptimiserContract


class TestGeneticAlgorithm(OptimiserContract):
    optimiser = staticmethod(so.genetic_algorithm)
