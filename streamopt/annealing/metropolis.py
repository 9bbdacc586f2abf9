"""The one sweep behind every annealer (Metropolis, Rosenbluth, Rosenbluth, Teller, Teller 1953).

It runs as it stands for Python callbacks, and Numba compiles the same source for compiled ones.
"""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from streamopt.support.arrays import Floats
from streamopt.support.compilation import jitable

Function: TypeAlias = Callable[..., Any]

SAMPLE = 2048
"""How many of the latest energy changes are kept, for schedules to read. A power of two."""

_LARGEST = sys.float_info.max
_RISES = np.append(math.inf, -np.log(np.arange(1, 1025) / 1024))


@jitable(forceinline=True, allocates=False)
def within(rise: float, word: Any) -> bool:
    """`word / 2**53 < exp(-rise)` in compiled code: a table decides all but one in a thousand."""
    at = word >> np.uint64(43)
    surely = _RISES[at + np.uint64(1)]
    return bool(rise < _RISES[at] and (rise <= surely or word * 2.0**-53 < math.exp(-rise)))


def sweeper(
    propose: Function,
    delta: Function,
    apply: Function,
    accepts: Function,
    reapply: Function | None = None,
) -> Function:
    """The sweep for one kind of move. `accepts(rise, rng)` is true with chance exp(-rise).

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
        keeping, last_slot = record > -math.inf, SAMPLE - 1
        accepted = accepted_at_record = tried_at_record = 0
        travelled = 0.0
        for turn in range(count):
            move = propose(state, rng)
            change = sign * float(delta(state, move))
            changes[turn & last_slot] = change
            if accepts(change * coldness, rng):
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


def sizes_of(changes: Floats) -> Floats:
    """The sizes of the changes that tell of the problem: not zero, rounding noise or infinite."""
    sizes: Floats = np.abs(changes[np.isfinite(changes) & (changes != 0)])
    if len(sizes) == 0:
        return sizes
    upper_quartile = np.partition(sizes, 3 * len(sizes) // 4)[3 * len(sizes) // 4]
    return np.extract(sizes >= 1e-11 * upper_quartile, sizes)
