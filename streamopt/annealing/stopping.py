"""The rules by which `solve` ends an annealer that was given none."""

import math
from typing import Any

import attrs

from streamopt.annealing.metropolis import FROZEN_RISE, sizes_of
from streamopt.pipeline.stopping import stalled

_LONG_RUN = 1000
"""Steps after which a cycle's end stops even a run that improves, as the next would double it."""


@attrs.frozen
class stale(stalled):
    """Fires once four fifths of a run of at least `patience` steps have brought no improvement."""

    patience: int = 250

    def allowance(self, snapshot: Any) -> int:
        improved_at: int = self.improved_at(snapshot)
        return max(self.patience - improved_at, 4 * improved_at)


@attrs.frozen
class cooled(stalled):
    """Fires once enough automatic cycles have ended, or another schedule has frozen the chain."""

    patience: int = 100

    def holds(self, snapshot: Any) -> Any:
        s, cycle = snapshot, snapshot.memory.get("cycle")
        if cycle is not None and cycle.temperature(s.iteration) == s.temperature:
            return cycle.began == s.iteration and (s.iteration >= _LONG_RUN or stale().holds(s))
        if not super().holds(s):
            return False
        return FROZEN_RISE * s.temperature <= sizes_of(s.changes).min(initial=math.inf)
