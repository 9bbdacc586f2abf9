"""The one sweep behind every annealer (Metropolis, Rosenbluth, Rosenbluth, Teller, Teller 1953).

It runs as it stands for Python callbacks, and Numba compiles the same source for compiled ones.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

Function: TypeAlias = Callable[..., Any]

SAMPLE = 2048
"""How many of the latest energy changes are kept, for schedules to read. A power of two."""

_LARGEST = sys.float_info.max


def sweeper(
    propose: Function,
    delta: Function,
    apply: Function,
    uniform: Function,
    reapply: Function | None = None,
) -> Function:
    """The sweep for one kind of move. `uniform(rng)` draws from [0, 1).

    The sweep tries `count` moves on `state`, whose cost is `cost`. A cost is an energy times
    `sign`. If it passes below `record`, the accepted moves up to its lowest point are made again
    on `spare`, a second copy of the first state: so an improvement copies nothing.
    """
    again = reapply or apply

    def sweep(
        state: Any,
        spare: Any,
        rng: Any,
        changes: Any,
        count: int,
        temperature: float,
        sign: float,
        cost: float,
        record: float,
    ) -> tuple[float, float, int, int, float]:
        coldness = min(1 / temperature, _LARGEST) if temperature > 0 else _LARGEST
        journal = []
        keeping = record > -math.inf
        accepted = accepted_at_record = tried_at_record = 0
        travelled = 0.0
        for turn in range(count):
            move = propose(state, rng)
            change = sign * float(delta(state, move))
            changes[turn & (SAMPLE - 1)] = change
            rise, draw = change * coldness, uniform(rng)
            # x**3 * exp(-x) < 1.35 for all x, so most rejections need no exp. NaN is rejected.
            if draw * rise * rise * rise < 1.35 and (rise <= 0 or draw < math.exp(-rise)):
                apply(state, move)
                accepted += 1
                cost += change
                travelled += abs(change)
                if keeping:
                    journal.append(move)
                    if cost < record:
                        record, accepted_at_record, tried_at_record = cost, accepted, turn + 1
        if cost <= record:
            tried_at_record = 0  # The final state is as good as any before it.
        else:
            for index in range(accepted_at_record):
                again(spare, journal[index])
        return cost, record, tried_at_record, accepted, travelled

    return sweep
