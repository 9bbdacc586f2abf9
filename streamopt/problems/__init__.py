"""Ready-made problems."""

from streamopt.problems.designs import pressure_vessel, spring, welded_beam
from streamopt.problems.functions import (
    ackley,
    ellipsoid,
    griewank,
    rastrigin,
    rosenbrock,
    schwefel,
    sphere,
)
from streamopt.problems.median import geometric_median
from streamopt.problems.packing import circle_packing, packed_circles
from streamopt.problems.queens import board, count_queens, queens, queens_solutions
from streamopt.problems.spins import ising, qubo
from streamopt.problems.tour import tour
from streamopt.problems.tradeoffs import dtlz2, zdt

__all__ = [
    "ackley",
    "board",
    "circle_packing",
    "count_queens",
    "dtlz2",
    "ellipsoid",
    "geometric_median",
    "griewank",
    "ising",
    "packed_circles",
    "pressure_vessel",
    "qubo",
    "queens",
    "queens_solutions",
    "rastrigin",
    "rosenbrock",
    "schwefel",
    "sphere",
    "spring",
    "tour",
    "welded_beam",
    "zdt",
]
