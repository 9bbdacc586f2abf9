"""Pictures of runs and solutions. Needs the `plot` extra.

Each function draws on `ax`, or on a new figure's, and returns those axes. None calls `show`.
"""

from streamopt.support import checks as _checks

with _checks.extra("plot", "streamopt.plot"):
    import matplotlib as _matplotlib  # noqa: F401

from streamopt.plot.animation import animate
from streamopt.plot.clusters import candidates, mixture
from streamopt.plot.fronts import pareto
from streamopt.plot.landscapes import contours, population
from streamopt.plot.runs import brackets, convergence, temperature
from streamopt.plot.solutions import board, packing, tour

__all__ = [
    "animate",
    "board",
    "brackets",
    "candidates",
    "contours",
    "convergence",
    "mixture",
    "packing",
    "pareto",
    "population",
    "temperature",
    "tour",
]
