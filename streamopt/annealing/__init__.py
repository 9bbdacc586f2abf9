"""Simulated annealing and parallel tempering."""

from streamopt.annealing.moves import Moves
from streamopt.annealing.neighbours import Neighbours
from streamopt.annealing.schedules import adaptive, reheating
from streamopt.annealing.simulated import AnnealingSnapshot, simulated_annealing
from streamopt.annealing.tempering import TemperingSnapshot, parallel_tempering

__all__ = [
    "AnnealingSnapshot",
    "Moves",
    "Neighbours",
    "TemperingSnapshot",
    "adaptive",
    "parallel_tempering",
    "reheating",
    "simulated_annealing",
]
