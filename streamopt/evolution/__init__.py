"""Evolution strategies."""

from streamopt.evolution.cma import CMAES, CMASnapshot, cma_es
from streamopt.evolution.differential import (
    DifferentialEvolution,
    DifferentialSnapshot,
    differential_evolution,
)

__all__ = [
    "CMAES",
    "CMASnapshot",
    "DifferentialEvolution",
    "DifferentialSnapshot",
    "cma_es",
    "differential_evolution",
]
