"""Genetic algorithms."""

from streamopt.genetic import operators
from streamopt.genetic.genetic_algorithm import GeneticAlgorithm, GeneticSnapshot, genetic_algorithm
from streamopt.genetic.nsga2 import NSGA2, nsga2
from streamopt.genetic.nsga3 import NSGA3, nsga3
from streamopt.genetic.pareto import ParetoSnapshot
from streamopt.genetic.volumes import hypervolume

__all__ = [
    "NSGA2",
    "NSGA3",
    "GeneticAlgorithm",
    "GeneticSnapshot",
    "ParetoSnapshot",
    "genetic_algorithm",
    "hypervolume",
    "nsga2",
    "nsga3",
    "operators",
]
