"""The first EM steps of many starts at once. On a small table, a call costs more than its sums.

The runs are interleaved as one wide mixture: component c of run r is at c * runs + r. Only the
responsibilities must be kept apart. There is no floor and no reseeding, which a run gets once it
goes on alone. A slight ridge keeps a collapsed one finite until then.
"""

import functools
import math

import attrs
import numpy as np

from streamopt.mixtures.densities import CORRELATED, factorised, stacked
from streamopt.mixtures.em import Expectation
from streamopt.mixtures.gaussian import GaussianEM
from streamopt.mixtures.kmeans import Guess
from streamopt.mixtures.mixture import Mixture, remade
from streamopt.mixtures.options import COLLAPSE

_MOST_STEPS = 100  # By then a run that still gains is crawling, and needs acceleration.
# A gain for each row. Steps are shared while several runs gain so much, which sees most past their
# saddles. A race that began at a saddle would drop the run.
_BRISK = 1e-4


def abreast(
    method: GaussianEM, guesses: list[Guess]
) -> tuple[int, list[tuple[Mixture, float, float]]]:
    """How many steps were taken, and each run's next mixture, log-likelihood and last gain."""
    runs, starts = len(guesses), [method.guessed(each) for each in guesses]
    like, is_correlated = starts[0], method.covariance in CORRELATED
    parts = zip(*[(m.weights, m.means, stacked(m), m.frequencies) for m in starts], strict=True)
    wide = remade(
        like.changed(covariance_type="full") if is_correlated else like,
        *(np.stack(each, 1).reshape(runs * len(each[0]), *each[0].shape[1:]) for each in parts),
    )
    method = attrs.evolve(method, fixed=np.zeros((3, runs * method.k), bool))
    ridge = COLLAPSE * method.units
    ridge = np.diag(ridge) if is_correlated else ridge[: stacked(like).shape[2]]
    values = gains = np.full(runs, math.inf)
    for step in range(_MOST_STEPS):
        ridged = remade(wide, wide.weights, wide.means, stacked(wide) + ridge)
        densities, tightness = factorised(ridged, method.units, method.summary.has_missing)
        if not tightness < math.inf:
            break
        is_hard = step == 0 or method.assignment == "hard"
        statistics = method.table.total(functools.partial(densities.statistics, is_hard, runs=runs))
        if not math.isfinite(sum(statistics[0].tolist())):
            break
        wide = method.m_step(Expectation(ridged, 0.0, statistics))
        if step == 0:
            wide = method.smoothed(wide)
            continue
        values, gains = statistics[0], abs(statistics[0] - values)
        if np.count_nonzero(gains > _BRISK * method.summary.weight) < 2:
            break
    arrays = wide.weights, wide.means, stacked(wide), wide.frequencies
    ends = [remade(like, *(each[run::runs].copy() for each in arrays)) for run in range(runs)]
    return step, list(zip(ends, values.tolist(), gains.tolist(), strict=True))
