"""Evolution strategies."""

from streamopt.evolution.cma import CMAES, CMASnapshot, cma_es

__all__ = ["CMAES", "CMASnapshot", "cma_es"]
