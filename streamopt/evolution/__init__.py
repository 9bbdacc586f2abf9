"""Evolution strategies: CMA-ES, the classic ES, the (1+1) ES and differential evolution."""

from streamopt.evolution.classic import EvolutionStrategy, StrategySnapshot, evolution_strategy
from streamopt.evolution.cma import CMAES, CMASnapshot
from streamopt.evolution.cma_constructor import cma_es
from streamopt.evolution.differential import (
    DifferentialEvolution,
    DifferentialSnapshot,
    differential_evolution,
)
from streamopt.evolution.one_plus_one_es import OnePlusOne, OnePlusOneSnapshot, one_plus_one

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
