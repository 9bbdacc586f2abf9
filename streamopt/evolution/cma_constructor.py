"""`cma_es`, which builds plain CMA-ES or its surrogate variant."""

from typing import Any

import attrs

from streamopt.core.constructor import optimiser, posed_from_x0
from streamopt.core.stream import Algorithm
from streamopt.evolution.cma import CMAES, CMASnapshot
from streamopt.evolution.surrogate import SurrogateCMAES


@attrs.frozen(slots=False, eq=False)
class _Keywords(CMAES):
    """CMA-ES: a Gaussian search that learns the objective's scaling and rotation.

    It is the first choice for real and mixed problems that are ill-conditioned, rugged or noisy.
    One step is one generation.

    Args:
        space: The box to search. It may be left out if `x0` and `sigma` are given.
        surrogate: Rank most candidates by a quadratic model, and evaluate only a few. It saves
            evaluations of a smooth objective, at a higher cost for each.

    >>> import streamopt as so
    >>> so.solve(cma_es(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, seed=1)).best.round(6)
    array([1., 1.])
    """

    surrogate: bool = attrs.field(default=False, kw_only=True)


def _posed(
    _: type, *problem: Any, surrogate: bool = False, **options: Any
) -> Algorithm[CMASnapshot]:
    return posed_from_x0(SurrogateCMAES if surrogate else CMAES, *problem, **options)


cma_es = optimiser(_Keywords, pose=_posed)
