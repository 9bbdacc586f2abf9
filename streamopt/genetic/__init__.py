"""Genetic algorithms."""

from streamopt.genetic import operators
from streamopt.genetic.genetic_algorithm import GeneticAlgorithm, GeneticSnapshot, genetic_algorithm
from streamopt.genetic.nsga2 import NSGA2, nsga2
from streamopt.genetic.pareto import ParetoSnapshot
from streamopt.genetic.volumes import hypervolume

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
