"""Genetic algorithms."""

from streamopt.genetic import operators
from streamopt.genetic.algorithm import GeneticAlgorithm, genetic_algorithm
from streamopt.genetic.breeding import GeneticSnapshot

__all__ = ["GeneticAlgorithm", "GeneticSnapshot", "genetic_algorithm", "operators"]
