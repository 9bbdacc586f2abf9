"""Evolution strategies."""

from streamopt.evolution.classic import EvolutionStrategy, StrategySnapshot, evolution_strategy
from streamopt.evolution.cma import CMAES, CMASnapshot, cma_es
from streamopt.evolution.differential import (
    DifferentialEvolution,
    DifferentialSnapshot,
    differential_evolution,
)
from streamopt.evolution.one_fifth import OnePlusOne, OnePlusOneSnapshot, one_plus_one

__all__ = [
    "CMAES",
    "CMASnapshot",
    "DifferentialEvolution",
    "DifferentialSnapshot",
    "EvolutionStrategy",
    "OnePlusOne",
    "OnePlusOneSnapshot",
    "StrategySnapshot",
    "cma_es",
    "differential_evolution",
    "evolution_strategy",
    "one_plus_one",
]
