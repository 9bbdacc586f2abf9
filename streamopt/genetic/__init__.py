"""Genetic algorithms."""

from streamopt.genetic import operators
from streamopt.genetic.algorithm import GeneticAlgorithm, genetic_algorithm
from streamopt.genetic.breeding import GeneticSnapshot
from streamopt.genetic.nsga import NSGA2, ParetoSnapshot, nsga2
from streamopt.genetic.volume import hypervolume

__all__ = [
    "NSGA2",
    "GeneticAlgorithm",
    "GeneticSnapshot",
    "ParetoSnapshot",
    "genetic_algorithm",
    "hypervolume",
    "nsga2",
    "operators",
]
