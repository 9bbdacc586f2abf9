"""What a chain's penalty acts on: the violation, with no constraint hidden by another's units."""

import math
from collections import deque
from typing import Any, Self

import numpy as np

from streamopt.annealing.chains import Chain
from streamopt.support.arrays import Floats

_RECENT = 256
"""Candidates that are kept to measure how much moves change each constraint."""


class Strain(float):
    """The weighted sum of a state's positive excesses, which remembers what it was made from."""

    violation: float
    excesses: Floats | None

    @classmethod
    def of(cls, violation: float, excesses: Any, weights: Any) -> Self:
        weighs = weights is not None and np.shape(excesses) == weights.shape
        weighs = weighs and 0 < violation < math.inf
        strain = cls(np.maximum(excesses, 0) @ weights if weighs else violation)
        strain.violation, strain.excesses = violation, excesses
        return strain


def strain_of(chain: Chain, weights: Any) -> float:
    if chain.excesses is None:
        return chain.violation
    return Strain.of(chain.violation, chain.excesses, weights)


def fields_of(strain: float) -> dict[str, Any]:
    """What a `Chain` keeps of it."""
    return vars(strain) if isinstance(strain, Strain) else {"violation": strain, "excesses": None}


class Gauge:
    """Finds the strains of one sweep's candidates, and from them the weights for the next."""

    def __init__(self, weights: Any = None) -> None:
        self.weights = weights
        self._recent: deque[Floats] = deque(maxlen=_RECENT)

    def __call__(self, violation: float, excesses: Floats) -> float:
        if len(excesses) < 2:
            return violation
        self._recent.append(excesses)
        return Strain.of(violation, excesses, self.weights)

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
