"""The Metropolis rule, and its sweeps (Metropolis, Rosenbluth, Rosenbluth, Teller, Teller 1953).

Propose a move, and accept it with the chance min(1, exp(-change / temperature)). A change is one
of cost: the energy times `sign`, so that lower is better. Each sweep runs as it stands for Python
callbacks, and Numba compiles the same source for compiled ones.
"""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from math import exp, floor
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streamopt.annealing.compiled_generator import teach_numba
from streamopt.core.randomness import drawing
from streamopt.support.arrays import Floats
from streamopt.support.compilation import jit, jitable
from streamopt.support.ranking import outranks

Function: TypeAlias = Callable[..., Any]
Key: TypeAlias = tuple[int, int, int]
"""The seed, iteration and lane that fix a sweep's draws."""

SAMPLE = 2048
"""How many of the latest changes are kept, for schedules to read. A power of two."""

FROZEN_RISE = 20
"""A chain is frozen if its least change is this many temperatures: exp(-20) is 2e-9."""

_NOISE = 1e-11
"""A change this small beside the usual ones is rounding error."""

_BINS_IN_OCTAVE = 8
"""How finely a calibration groups the sizes of changes, and tries temperatures."""

_MARGIN = 5 * _BINS_IN_OCTAVE
"""Bins of temperature beyond the sizes: enough to accept next to none, and nearly all."""

_CHANCES = np.exp(-np.exp2(np.arange(_MARGIN, -2 * _MARGIN - 1, -1) / _BINS_IN_OCTAVE))
"""Of a move in each bin, from `_MARGIN` above the temperature to where it is all but sure."""

_WIDEST_RATIO = 1e100
"""Of two sizes of change. A larger one could overflow."""

_USUAL_SHARE, _LEAST_WEIGHT = 0.95, 1 / 50
"""A change weighs no more than this quantile of all, and no less than this part of the mean."""

_PENALTY_GAIN, _PENALTY_GROWTH = 1.5, 2.0
"""How fast a penalty follows its target, and its factor after a sweep that was never feasible."""

_CHEAPEST = 100
"""The penalty stays within this factor below the usual trade of cost for violation."""

_HOPELESS = 37.0
"""No draw of 53 bits accepts a rise this large, so none is made."""

_LARGEST = sys.float_info.max
_RISES = np.append(math.inf, -np.log(np.arange(1, 1025) / 1024))
_WIDEST = 2**30 - 1
"""Up to this many integers, scaling a 53-bit uniform draw has a bias below 2**-23."""


def accepts(rise: float, rng: Any) -> bool:
    """The Metropolis rule, where `rise` is the change over the temperature."""
    draw = next(rng.draws)
    return rise <= 0.0 or draw < exp(-rise)


@jitable(forceinline=True, allocates=False)
def accepts_bits(rise: float, word: Any) -> bool:
    """`accepts` for the draw `word / 2**53`. A table spares all but one `exp` in a thousand."""
    at = word >> np.uint64(43)
    surely = _RISES[at + np.uint64(1)]
    return bool(rise < _RISES[at] and (rise <= surely or word * 2.0**-53 < math.exp(-rise)))


@jitable(forceinline=True)
def accepts_compiled(rise: float, rng: Any) -> bool:
    """`accepts` in compiled code, where it makes the same decisions."""
    return accepts_bits(rise, np.uint64(np.int64(rng.random() * 2.0**53)))


@jitable(forceinline=True, allocates=False)
def accepts_next(rise: float, draws: Iterator[float]) -> bool:
    """`accepts` for an iterator of uniform draws, in Python or compiled."""
    return next(draws) < exp(-rise) if rise > 0.0 else True


def inverse(temperature: float) -> float:
    """Beta, which sweeps take. It is finite, so that a change of zero stays a rise of zero."""
    return min(1 / temperature, _LARGEST) if temperature > 0 else _LARGEST


@jitable(forceinline=True, allocates=False)
def always(state: Any) -> bool:
    """`feasible`, where there is no constraint."""
    return True


def delta_sweep(
    propose: Function,
    delta: Function,
    apply: Function,
    accepts: Function,
    reapply: Function | None = None,
    halts: bool = False,
    feasible: Function = always,
) -> Function:
    """The sweep for moves that are priced before they are made.

    It tries `count` moves on `state`, whose cost is `cost`, and keeps a journal of those accepted.
    If the cost passes below `record`, the journal up to its lowest point is played again on
    `spare`, a second copy of the first state: so an improvement copies nothing.
    With `halts`, it ends early once `halt[0]` is set. Only a `feasible` state sets a record.
    """
    again = reapply or apply

    def sweep(
        state: Any,
        spare: Any,
        rng: Any,
        changes: Any,
        count: int,
        beta: float,
        sign: float,
        cost: float,
        record: float,
        halt: Floats,
    ) -> tuple[float, float, int, int, float, int]:
        journal = []
        keeping, last_slot, hopeless = record > -math.inf, SAMPLE - 1, _HOPELESS
        accepted = accepted_at_record = tried_at_record = checks = 0
        travelled = 0.0
        for turn in range(count):
            if halts and halt[0]:
                break
            move = propose(state, rng)
            change = sign * float(delta(state, move))
            changes[turn & last_slot] = change
            rise = beta * change
            if rise < hopeless and accepts(rise, rng):
                apply(state, move)
                accepted += 1
                cost += change
                travelled += abs(change)
                if keeping:
                    journal.append(move)
                    if cost < record:
                        checks += 1
                        if feasible(state):
                            record, accepted_at_record, tried_at_record = cost, accepted, turn + 1
        if accepted_at_record == accepted:
            tried_at_record = 0  # The final state is the record, or there is none.
        else:
            for index in range(accepted_at_record):
                if halts and halt[0]:
                    break
                again(spare, journal[index])
        return cost, record, tried_at_record, accepted, travelled, checks

    return sweep


class Crossings(NamedTuple):
    """What a sweep saw of the constraints.

    Attributes:
        outside: The moves that it tried from an infeasible state.
        of_cost, of_violation: The total size of each change, over moves that changed violation.
    """

    outside: int
    of_cost: float
    of_violation: float

    def adapted(self, penalty: float, moves: int, share: float) -> float:
        """A penalty that brings the chain nearer to spending `share` of its time outside."""
        natural = self.of_cost / self.of_violation if self.of_violation else 0.0
        if penalty == math.inf:
            return natural or penalty
        error = self.outside / moves - share
        if not natural and error < 0:
            return penalty  # No constraint is in reach.
        factor = _PENALTY_GROWTH if self.outside == moves else exp(_PENALTY_GAIN * error)
        return min(max(penalty * factor, natural / _CHEAPEST), _LARGEST)


def full_sweep(neighbour: Function, evaluate: Function, accepts: Function, halts: bool) -> Function:
    """The sweep for moves that make a new state, which is then evaluated in full.

    `neighbour(state, context, rng)` gives a state and the kind of its move, and
    `evaluate(state, callee)` an energy and a violation, which costs `penalty` for each unit. The
    sweep counts each kind in `tried` and `taken`, and writes the changes of kind 0 in `changes`.
    It returns the (state, cost, violation) at its end and at its best, a count of NaN, and the
    fields of `Crossings`. With `accepts_next`, `source` is a block of draws, or else the `rng`.
    """
    is_block = accepts is accepts_next

    def sweep(
        start: Any,
        context: Any,
        callee: Any,
        source: Any,
        tried: Any,
        taken: Any,
        changes: Any,
        count: int,
        beta: float,
        sign: float,
        penalty: float,
        halt: Floats,
    ) -> Any:
        state, cost, violation = best, best_cost, best_violation = start
        rng = iter(source) if is_block else source
        failures, outside, of_cost, of_violation = 0, 0, 0.0, 0.0
        for _ in range(count):
            if halts and halt[0]:
                break
            candidate, kind = neighbour(state, context, rng)
            energy, new_violation = evaluate(candidate, callee)
            new_cost = sign * energy
            change = new_cost - cost
            if kind == 0:
                changes[tried[0]] = change
            tried[kind] += 1
            failures += energy != energy
            is_no_better = (
                new_cost >= best_cost and new_violation >= best_violation
            )  # Saves a call.
            if not is_no_better and outranks(new_cost, new_violation, best_cost, best_violation):
                best, best_cost, best_violation = candidate, new_cost, new_violation
            if not cost < math.inf:
                # With no value to go by, the chain wanders, but not further from the constraints.
                strays = penalty > 0 and new_violation > violation and not new_cost < math.inf
                change = math.inf if strays else -math.inf
            elif new_violation != violation:
                worsening = new_violation - violation
                if abs(change) + abs(worsening) < math.inf:
                    of_cost, of_violation = of_cost + abs(change), of_violation + abs(worsening)
                change += penalty * worsening
            outside += violation > 0
            rise = beta * change
            if rise < _HOPELESS and accepts(rise, rng):
                state, cost, violation = candidate, new_cost, new_violation
                taken[kind] += 1
        end, crossings = (state, cost, violation), (outside, of_cost, of_violation)
        return end, (best, best_cost, best_violation), failures, crossings

    return sweep


def compiled_full_sweep(neighbour: Function, evaluate: Function, accepts: Function) -> Function:
    """`full_sweep` round a user's `njit` functions."""
    # With no wrappers for Python, these compile much sooner.
    neighbour, evaluate = (
        jit(each, cache=False, forceinline=True, called_from_python=False)
        for each in (neighbour, evaluate)
    )
    return jit(full_sweep(neighbour, evaluate, accepts, halts=True), cache=False)


# The rule in reverse: from a share of accepted moves to a temperature


class AcceptanceRange(NamedTuple):
    """The shares of uphill moves that are accepted at the two ends of a cooling cycle.

    Up to a rise of `by_size`, each move counts in proportion to its rise, so that a few loose
    parts of a problem cannot pass for the whole. A range that begins above `hottest` is
    scaled down to it.
    """

    hot: float = 0.4
    cold: float = 1e-4
    by_size: float = 0.0
    hottest: float = math.inf

    def temperatures(self, changes: Floats, energy: float, count: int) -> list[float]:
        """From hot to cold, those that would accept these shares of `changes` if all led up.

        The idea is that of Ben-Ameur (2004). The shares fall geometrically, which gives time to
        every scale of energy that the problem has, and none to the gaps between them.
        """
        sizes = sizes_of(changes)
        if len(sizes) == 0:
            # On a plateau any temperature will do.
            return [abs(energy) if 0 < abs(energy) < math.inf else 1.0] * count
        unit = float(sizes.min())
        ratios = np.minimum(sizes, _WIDEST_RATIO * unit) / unit
        counts = np.bincount(np.rint(_BINS_IN_OCTAVE * np.log2(ratios)).astype(np.int64))
        octaves, weights = np.arange(len(counts)) / _BINS_IN_OCTAVE, counts * 1.0
        if self.by_size:
            # Bounded both ways, so that neither outliers nor penalties hide the finer scales.
            usual = octaves[np.cumsum(counts) >= _USUAL_SHARE * len(sizes)][0]
            heft = np.minimum(np.exp2(octaves), min(2**usual, self.by_size / unit))
            weights *= np.maximum(heft, heft @ counts / len(sizes) * _LEAST_WEIGHT)
        # The chance of a move depends only on how many bins it lies above the temperature.
        sure = np.concatenate([np.zeros(len(_CHANCES)), np.cumsum(weights)[:-1]])
        accepted = (np.convolve(weights, _CHANCES) + sure)[
            : len(counts) + 2 * _MARGIN
        ] / weights.sum()
        grid = (np.arange(len(accepted)) - _MARGIN) / _BINS_IN_OCTAVE
        wanted = np.linspace(math.log(self.hot), math.log(self.cold), count)
        found = np.exp2(np.interp(wanted, np.log(accepted), grid)).tolist()
        return [min(unit, self.hottest / found[0]) * each for each in found]


def acceptance_at(beta: float, changes: Floats) -> float:
    """The share of moves with these changes that the rule would accept."""
    with np.errstate(over="ignore", under="ignore"):
        return float(np.nan_to_num(np.exp(-beta * np.maximum(changes, 0))).mean())


def sizes_of(changes: Floats) -> Floats:
    """The sizes of the changes that tell of the problem: not zero, rounding noise or infinite."""
    sizes: Floats = np.abs(changes[np.isfinite(changes) & (changes != 0)])
    if len(sizes) == 0:
        return sizes
    upper_quartile = np.partition(sizes, 3 * len(sizes) // 4)[3 * len(sizes) // 4]
    return np.extract(sizes >= _NOISE * upper_quartile, sizes)


# The draws of a sweep


class QuickGenerator(np.random.Generator):
    """A NumPy `Generator` whose single draws come from blocks, and so cost far less."""

    __slots__ = ("draws",)
    draws: Iterator[float]

    def random(self, size: Any = None, dtype: Any = None, out: Any = None) -> Any:
        if size is None and dtype is None and out is None:
            return next(self.draws)
        return super().random(size, dtype or np.float64, out)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = None,
        endpoint: bool = False,
    ) -> Any:
        if high is None:
            # The usual call, in the form that Python runs fastest.
            if size is None and dtype is None and type(low) is int and not endpoint:  # noqa: SIM102
                if low > 0 and low <= _WIDEST:
                    return floor(next(self.draws) * low)
            low, high = 0, low
        if type(low) is int and type(high) is int and dtype is None:
            width = high - low + 1 if endpoint else high - low
            if width > 0 and width <= _WIDEST:
                if size is None:
                    return low + floor(next(self.draws) * width)
                if type(size) is int and 0 < size <= 8:
                    return _several(self.draws, low, width, size)
        return super().integers(low, high, size, np.int64 if dtype is None else dtype, endpoint)


def _several(draws: Iterator[float], low: int, width: int, size: int) -> Any:
    # Inside `integers`, this comprehension would turn its locals into slower cells.
    return np.array([low + floor(next(draws) * width) for _ in range(size)])


_idle: list[QuickGenerator] = []


@contextlib.contextmanager
def generator(key: Key) -> Iterator[QuickGenerator]:
    """Lend the `rng` for one sweep. It runs on SFC64, which is several times faster than Philox."""
    if "numba.extending" in sys.modules:  # Even a Python callback may pass it to compiled code.
        teach_numba(QuickGenerator, _WIDEST)
    try:
        rng = _idle.pop()
    except IndexError:
        rng = QuickGenerator(np.random.SFC64(0))
    with drawing(*key) as source:
        words = source.bit_generator.random_raw(4)
    rng.bit_generator.state = {
        "bit_generator": "SFC64",
        "state": {"state": words},
        "has_uint32": 0,
        "uinteger": 0,
    }
    rng.draws = itertools.chain.from_iterable(iter(lambda: rng.random(512).tolist(), None))
    try:
        yield rng
    finally:
        _idle.append(rng)
