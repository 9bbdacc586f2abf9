"""Simulated annealing and parallel tempering."""

from streamopt.annealing.chains import AnnealingSnapshot
from streamopt.annealing.proposals.own import Moves, Neighbours
from streamopt.annealing.schedules import adaptive, reheating
from streamopt.annealing.simulated import simulated_annealing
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
