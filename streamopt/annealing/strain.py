"""What a chain's penalty acts on: the violation, with no constraint hidden by another's units."""

import math
from collections import deque
from typing import Any

import numpy as np

from streamopt.annealing.chains import Chain
from streamopt.objectives.results import Evaluation
from streamopt.support.arrays import Array, Floats

_RECENT = 256
"""Candidates that are kept to measure how much moves change each constraint."""


def strain_of(chain: Chain, weights: Any) -> float:
    return _strain(chain.violation, chain.excesses, weights)


def _strain(violation: float, excesses: Any, weights: Any) -> float:
    """The weighted sum of the positive excesses."""
    weighs = weights is not None and np.shape(excesses) == weights.shape
    return (
        float(np.maximum(excesses, 0) @ weights)
        if weighs and 0 < violation < math.inf
        else violation
    )


class Gauge:
    """Finds the strains of one sweep's candidates, and from them the weights for the next."""

    def __init__(self, weights: Any = None) -> None:
        self.weights, self.repairs = weights, 0  # The second counts their calls of constraints.
        self._met: dict[tuple[int, float], tuple[float, Floats]] = {}
        self._recent: deque[Floats] = deque(maxlen=_RECENT)

    def __call__(self, genes: Array, violation: float, excesses: Floats) -> float:
        if len(excesses) < 2:
            return violation
        self._recent.append(excesses)
        strain = _strain(violation, excesses, self.weights)
        if violation:
            self._met[hash(genes.tobytes()), strain] = violation, excesses
        return strain

    def of(self, genes: Array, found: Evaluation) -> tuple[float, float]:
        """The value and the strain in the evaluation of one candidate."""
        return found.values.item(), self(genes, found.violations.item(), found.excesses[0])

    def fields_of(self, genes: Array, strain: float) -> dict[str, Any]:
        """What a `Chain` keeps of a candidate's constraints."""
        violation, excesses = self._met.get((hash(genes.tobytes()), strain), (strain, None))
        return {"violation": violation, "excesses": excesses}

    def adapted(self) -> Any:
        """Weights half-way to those under which moves would change all constraints alike."""
        if len(self._recent) < 2 or len(set(map(len, self._recent))) > 1:
            return self.weights
        with np.errstate(all="ignore"):
            changes = np.nan_to_num(abs(np.diff(np.array(self._recent), axis=0)), posinf=0)
            logs = -np.log(changes.mean(axis=0))
        if not (moved := np.isfinite(logs)).any():
            return self.weights
        held = np.log(self.weights) if np.shape(self.weights) == logs.shape else None
        if held is None:
            return np.exp(np.where(moved, logs - logs[moved].mean(), 0))
        return np.exp(held + np.where(moved, logs - held - (logs - held)[moved].mean(), 0) / 2)
