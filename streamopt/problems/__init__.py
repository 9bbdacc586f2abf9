"""Ready-made problems."""

from streamopt.problems.median import geometric_median
from streamopt.problems.queens import board, count_queens, queens, queens_solutions
from streamopt.problems.spins import ising, qubo
from streamopt.problems.tour import tour
from streamopt.problems.tradeoffs import dtlz2, zdt

__all__ = [
    "board",
    "count_queens",
    "dtlz2",
    "geometric_median",
    "ising",
    "qubo",
    "queens",
    "queens_solutions",
    "tour",
    "zdt",
]
