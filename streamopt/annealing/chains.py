"""What both annealers stand on: Markov chains, the proposal that moves them, and their sweep."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import attrs
import numpy as np

from streamopt.annealing.interruption import Interruptible
from streamopt.annealing.metropolis import SAMPLE, AcceptanceRange, Key, inverse, sizes_of
from streamopt.annealing.stopping import cooled
from streamopt.core.randomness import drawing
from streamopt.core.record import Record, with_changes
from streamopt.core.search import SearchSnapshot, record_best
from streamopt.core.snapshot import Status
from streamopt.core.stream import Steering, Stream
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import max_iterations
from streamopt.support.arrays import Floats
from streamopt.support.ranking import outranks
from streamopt.support.threads import map_blocks

A = TypeVar("A", bound="AnnealingSnapshot")

_LONGEST_SWEEP = 2**20
"""A longer step is cut into sweeps of this many moves, to bound memory and let Ctrl-C in."""

_WORTH_A_THREAD = 5000
"""Fewer compiled moves than this take less time than handing them to a thread."""

_CALIBRATION_MOVES = 1000
"""Enough to show the sizes of a problem's changes, and little beside a run."""

_DOUBLE, _SINGLE = 1e-11, 1e-5
"""The relative error that the audit allows an energy in each precision: a long sum's rounding."""

_OF_TRAVEL, _OF_PEAK, _OF_CHANGE = 1e-6, 1e-13, 1e-4
"""It also allows these shares of the deltas summed, of earlier energies, and of a usual change."""

_WITHOUT_SCALE = 1e-9
"""What it allows when no move changes the energy, so that nothing gives a scale."""

_IMMUTABLE = frozenset({int, float, bool, str, complex, type(None), np.int64, np.float64})


@attrs.frozen(slots=False)
class Chain(Record):
    """Where one Markov chain stands.

    Attributes:
        state: The current solution.
        energy: Its value, in the user's own sign.
        violation: How far it breaks the constraints.
        genes: In a space, the state as the space encodes it.
        steps: In a box, the size of each kind of move.
        trail: In a box, the genes at the end of recent sweeps.
        peak: With delta moves, the largest size of an earlier energy, for the audit.
        penalty: The cost that the chain puts on a unit of violation; infinite until it is known.
        excesses: Where one of several constraints is broken, the value of each; at most 0 holds.
        weights: What each of those counts for under the penalty.
    """

    saved_as: ClassVar[str] = "chain"

    state: Any
    energy: float
    violation: float = 0.0
    genes: Any = attrs.field(default=None, repr=False)
    steps: Any = attrs.field(default=None, repr=False)
    trail: Any = attrs.field(default=None, repr=False)
    peak: float = attrs.field(default=0.0, repr=False)
    penalty: float = attrs.field(default=math.inf, repr=False)
    excesses: Any = attrs.field(default=None, repr=False)
    weights: Any = attrs.field(default=None, repr=False)

    def moved(self, to: "Chain") -> "Chain":
        """This chain in another's state. Its step sizes and penalty suit its temperature."""
        return to.changed(
            steps=self.steps, trail=self.trail, penalty=self.penalty, weights=self.weights
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        locked(self.state)


@attrs.frozen(slots=False, kw_only=True)
class AnnealingSnapshot(SearchSnapshot):
    """The state of an annealing run. `evaluations` counts the moves tried.

    `steer` refuses to set an energy, the number of chains, `acceptance` or tempering's `swaps`.

    Attributes:
        temperature: The temperature of the next step.
        acceptance: The share of the last step's moves that were accepted; NaN before any.
        chains: Each chain's current state and energy.
        changes: The changes of cost that the first chain's latest moves would have made.
    """

    saved_as: ClassVar[str] = "annealing"
    schedulable: ClassVar[tuple[str, ...]] = ("temperature",)
    readouts: ClassVar[tuple[str, ...]] = ("acceptance",)

    temperature: float = 0.0
    acceptance: float = math.nan
    chains: tuple[Chain, ...] = attrs.field(repr=False)
    changes: Floats = attrs.field(factory=lambda: np.empty(0), repr=False)

    @property
    def state(self) -> Any:
        """The first chain's current state."""
        return self.chains[0].state

    @property
    def energy(self) -> float:
        """The value of `state`."""
        return self.chains[0].energy

    @property
    def temperatures(self) -> tuple[float, ...]:
        """Each chain's temperature in the next step."""
        return (self.temperature,) * len(self.chains)

    def default_rule(self) -> Rule:
        return max_iterations(10_000) | cooled()

    def __new__(cls, **fields: Any) -> Self:
        _refuse_bare_state(fields)  # For `attrs.evolve`.
        return super().__new__(cls)

    def changed(self, **changes: Any) -> Self:
        _refuse_bare_state(changes)
        return with_changes(self, changes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        locked(self.best)


def _refuse_bare_state(fields: dict[str, Any]) -> None:
    if "state" in fields or "energy" in fields:
        raise TypeError(
            "state and energy only show the first chain, and a new state must be evaluated: "
            "use so.repair(function) to replace states, or so.inject to offer some"
        )


class Sweep(NamedTuple):
    """The terms of one chain's sweep. Only a cost below `record` need be kept as its best."""

    key: Key
    moves: int
    beta: float
    sign: float
    record: float
    halt: Floats


class Swept(NamedTuple):
    """A sweep's result. `best` is the best state that it met, if that may be a record."""

    chain: Chain
    best: Chain
    accepted: int
    changes: Floats
    failures: int = 0
    constraint_calls: int = 0


class Proposal(ABC):
    """One way of moving through one problem's states.

    A *point* is a state in the form that the proposal works on: in a space, its genes.

    Attributes:
        default_moves: The number of moves at each temperature, unless the user gives one.
        acceptance_range: The range in which cooling slowly pays.
        compiled: Whether a sweep releases the GIL.
        built_in: Whether a sweep runs only our own code, and so ends soon.
        polishes: Whether a long descent still gains, as it does among real numbers.
        constrained: Whether a state may be infeasible.
        start_evaluations: What a chain's first state adds to `evaluations`.
    """

    default_moves: int
    acceptance_range = AcceptanceRange()
    compiled = built_in = polishes = constrained = False
    start_evaluations = 0

    @abstractmethod
    def starts(self, x0: Any) -> Sequence[Any]:
        """Private points for the user's `x0`; none if that is None."""

    @abstractmethod
    def points(self, states: Sequence[Any], name: str) -> Sequence[Any]:
        """The points of a user's states, or an error that calls them `name`."""

    def writable(self, state: Any) -> Any:
        """A copy of a chain's state that a user's function may change."""
        return state.copy()

    @abstractmethod
    def first_point(self, rng: np.random.Generator) -> Any:
        """Where a chain starts with no `x0`."""

    @abstractmethod
    def chain_at(self, point: Any) -> Chain:
        """A new chain, with its true energy."""

    @abstractmethod
    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        """Propose moves, and make those that the Metropolis rule accepts."""

    def has_run_away(self, state: Any, starts: Sequence[Any]) -> bool:
        """Whether a best state shows that the problem has no optimum."""
        return False

    @functools.cached_property
    def interruptible(self) -> Interruptible:
        return Interruptible()

    def begin(self, point: Any, key: Key) -> Chain:
        """A chain at `point`, or at the problem's own start if that is None."""
        with drawing(*key) as rng:
            return self.chain_at(self.first_point(rng) if point is None else point)


class _Best(NamedTuple):
    state: Any
    energy: float
    violation: float


def swept(snapshot: A, proposal: Proposal, moves: int, starts: Sequence[Any] = ()) -> A:
    """The next snapshot, after each chain has tried `moves` moves at its temperature."""
    s, sign = snapshot, snapshot.run.sign
    chains, changes, temperatures, lanes = s.chains, s.changes, s.temperatures, len(s.chains)
    best: Any = _Best(s.best, s.best_value, s.violation)
    accepted = failures = constraint_calls = 0

    def sweep(halt: Floats, lane: int) -> Swept:
        key = s.run.seed or 0, s.iteration, lane + done * lanes
        beta = inverse(float(temperatures[lane]))
        record = math.inf if best.violation else min(math.inf, sign * best.energy)  # Not NaN.
        return proposal.sweep(chains[lane], Sweep(key, count, beta, sign, record, halt))

    def sweep_all(halt: Floats) -> list[Swept]:
        if proposal.compiled and moves >= _WORTH_A_THREAD:
            return map_blocks(functools.partial(sweep, halt), range(lanes))
        return [sweep(halt, lane) for lane in range(lanes)]

    for done in range(0, moves, _LONGEST_SWEEP):
        count = min(moves - done, _LONGEST_SWEEP)
        if proposal.compiled and not proposal.built_in:
            results = proposal.interruptible.run(sweep_all, count * lanes)
        else:
            results = sweep_all(np.zeros(1))
        chains = tuple([each.chain for each in results])
        latest = results[0].changes[-SAMPLE:]
        changes = np.concatenate([changes[max(len(changes) + len(latest) - SAMPLE, 0) :], latest])
        for each in results:
            best = each.best if is_better(each.best, best, sign) else best
            accepted += each.accepted
            failures += each.failures
            constraint_calls += each.constraint_calls
    return record_best(
        s,
        best.state,
        best.energy,
        best.violation,
        evaluations=moves * lanes,
        failures=failures,
        constraint_calls=constraint_calls,
        acceptance=accepted / (moves * lanes),
        chains=chains,
        changes=changes,
        status=Status.DIVERGED if proposal.has_run_away(best.state, starts) else s.status,
    )


def is_better(chain: Chain, other: Chain, sign: float) -> bool:
    return outranks(sign * chain.energy, chain.violation, sign * other.energy, other.violation)


class Calibrated(Steering):
    """A default schedule. A short descent before iteration 0 gives it a sample of changes."""

    name = "the automatic schedule"

    @property
    def controls(self) -> str:
        return "temperature"

    @abstractmethod
    def cool(self, snapshot: Any, proposal: Proposal) -> Any:
        """`snapshot` at the temperature of its next step."""

    def wrap(self, inner: Stream[Any]) -> tuple[Callable[[Any], Any], Callable[[], Any]]:
        proposal, moves = inner.algorithm.proposal, inner.algorithm.moves

        def first() -> Any:
            start = inner.first().changed(iteration=-1, temperature=0.0)
            count = min(moves, _CALIBRATION_MOVES)
            return self.cool(swept(start, proposal, count, inner.algorithm.starts), proposal)

        return lambda snapshot: self.cool(inner.step(snapshot), proposal), first


class DeltaProposal(Proposal):
    """Moves that keep a running energy, which is audited at the end of each sweep."""

    audit = True

    @abstractmethod
    def energy_of(self, state: Any) -> float: ...

    @abstractmethod
    def run(self, state: Any, key: Key, changes: Floats, *terms: Any) -> tuple[Any, Any, Any]:
        """A `delta_sweep`'s state and spare, both begun as copies of `state`, and its result."""

    def violation_of(self, state: Any) -> float:
        return 0.0

    def trial(self, state: Any, key: Key, changes: Floats) -> tuple[float, float] | None:
        """For the audit of a chain that stood still: a move's delta, and the energy after it."""
        return None

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        key, count, beta, sign, record, halt = sweep
        changes = np.empty(min(count, SAMPLE))
        peak = max(chain.peak, abs(chain.energy)) if math.isfinite(chain.energy) else chain.peak

        def run(count: int, record: float) -> tuple[Any, Any, Any]:
            cost = sign * chain.energy
            return self.run(chain.state, key, changes, count, beta, sign, cost, record, halt)

        calls = 0

        def at(state: Any) -> Chain:
            nonlocal calls
            calls += 1
            energy, violation = self.energy_of(state), self.violation_of(state)
            return chain.changed(state=locked(state), energy=energy, violation=violation, peak=peak)

        def agrees(found: Chain, cost: float) -> bool:
            return _is_rounding(chain, found.energy, sign * cost, travelled, changes)

        state, spare, (cost, record, record_at, accepted, travelled, calls) = run(count, record)
        end = best = at(state) if accepted else chain
        if record_at and not halt[0]:
            best = at(spare)
            if not (agrees(end, cost) and agrees(best, record)):
                # A move that points into its own state cannot be made on a copy: draw them anew.
                best, end = (at(run(moves, -math.inf)[0]) for moves in (record_at, count))
        if self.audit and not agrees(end, cost):
            _blame_delta(chain, f"the deltas of {accepted} accepted moves", sign * cost, end.energy)
        if self.audit and not travelled and (trial := self.trial(chain.state, key, changes)):
            # A wrong delta may be why nothing was accepted.
            change, energy = trial
            if not _is_rounding(chain, energy, chain.energy + change, abs(change), changes):
                _blame_delta(chain, "the delta of a rejected move", chain.energy + change, energy)
        best = best if is_better(best, end, sign) else end
        return Swept(end, best, accepted, changes, constraint_calls=calls * self.constrained)


def _blame_delta(start: Chain, deltas: str, expected: float, found: float) -> None:
    raise ValueError(
        f"delta disagrees with energy: from {start.energy!r}, {deltas} would lead to {expected!r}, "
        f"but energy gives {found!r}. delta must be the energy after apply minus that before, "
        "and apply must work in place"
    )


def _is_rounding(
    start: Chain, after: float, running: float, travelled: float, changes: Floats
) -> bool:
    """Whether rounding explains the gap between the energy and its running sum."""
    gap, size = abs(after - running), abs(start.energy) + abs(after)
    if not math.isfinite(start.energy) or after == running or gap <= _DOUBLE * size < math.inf:
        return True
    with np.errstate(over="ignore"):
        single = all(float(np.float32(energy)) == energy for energy in (start.energy, after))
    # An energy near zero may be a sum of large terms. Earlier energies and the changes tried
    # hint at their size.
    sizes = sizes_of(changes)
    usual = _OF_CHANGE * float(np.median(sizes)) if len(sizes) else _WITHOUT_SCALE
    terms = _OF_PEAK * start.peak + usual
    return gap <= _SINGLE * size * single + _OF_TRAVEL * travelled + terms < math.inf


def locked(state: Any) -> Any:
    """`state`, with the arrays in its lists, tuples and dicts made read-only."""
    for leaf in leaves(state):
        if isinstance(leaf, np.ndarray):
            leaf.setflags(write=False)
    return state


def leaves(state: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold. One of immutable items is itself a leaf."""
    pending, seen = [state], set()
    while pending:
        part = pending.pop()
        if id(part) in seen:
            continue
        seen.add(id(part))
        items = part.values() if isinstance(part, dict) else part
        if isinstance(part, list | tuple | dict) and not _IMMUTABLE.issuperset(map(type, items)):
            pending += items
        else:
            yield part
