"""Problems that bring their own compiled delta moves."""

from abc import abstractmethod
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.annealing.chains import Chain, DeltaProposal, Sweep, Swept, locked
from streamopt.annealing.metropolis import SAMPLE, Function, Key, accepts_bits, delta_sweep
from streamopt.annealing.proposals.in_spaces import SpaceProposal
from streamopt.objectives.problem import Problem
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import bits, new_source

PRICED, ENTRIES = range(2)
"""The first two `counters` of a `compound_sweep`'s state."""

_source: Function = kernel(new_source)


@jitable(forceinline=True, allocates=False)
def _accepts(rise: float, source: Array) -> bool:
    return accepts_bits(rise, bits(source) >> np.uint64(11))


def compiled_sweep(name: str, propose: Function, delta: Function, apply: Function) -> Any:
    """The sweep over three rules, which draw from `support.draws`, to be a class's `kernel`."""
    sweep = delta_sweep(propose, delta, apply, _accepts)
    sweep.__qualname__ = f"{name}_sweep"  # Numba names its cache files and symbols by this.
    return staticmethod(kernel(sweep))


def compound_sweep(name: str, attempt: Function, undo: Function) -> Any:
    """The sweep for chains of moves, which are made first and taken back if they are rejected.

    `attempt(state, source, sign, limit)` makes one, and returns its change of cost. It counts the
    moves that it prices, up to `limit`, and the entries in its journal, in `state.counters`.
    `undo(state, kept)` takes back all entries but the first `kept`. The sweep leaves `state` at
    its best if that is below `record`, and returns the solution at its end, the number of moves
    in accepted chains, and the chains' changes.
    """

    def sweep(
        state: Any, source: Array, count: int, beta: float, sign: float, above_record: float
    ) -> tuple[Array, int, Floats]:
        counters, changes, chains = state.counters, np.empty(SAMPLE), 0
        accepted, has_record = 0, False
        while counters[PRICED] < count:
            began, kept = counters[PRICED], counters[ENTRIES]
            change = attempt(state, source, sign, count)
            if _accepts(beta * change, source):
                above_record += change
                if change:
                    accepted += counters[PRICED] - began
                if above_record < 0:
                    above_record, has_record, counters[ENTRIES] = 0.0, True, 0
            else:
                undo(state, kept)
            if change:
                changes[chains % SAMPLE] = change
                chains += 1
        end = state[0].copy()
        if has_record:
            undo(state, 0)
        return end, accepted, changes[:chains]

    sweep.__qualname__ = f"{name}_compound_sweep"
    return kernel(sweep)


class BuiltInProposal(SpaceProposal, DeltaProposal):
    """Compiled moves over rows of integers.

    Attributes:
        values: The least and the greatest integer in a solution.
        changing: How many of the first parts of a state single moves change.
        can_maximize: Whether the moves serve as well for finding high energies.
    """

    compiled = built_in = True
    can_maximize = False
    kernel: ClassVar[Function]
    values: tuple[int, int]
    changing: int

    @abstractmethod
    def opened(self, solution: Ints) -> tuple[Any, ...]:
        """The state that moves work on: a tuple that begins with a private copy of `solution`."""

    @abstractmethod
    def energies(self, rows: Ints) -> Floats:
        """The energy of each row of a writable array that is known to be in range."""

    def objective(self, candidates: Any) -> Floats:
        """`energies` for any input: compiled code would not notice an index out of range."""
        given = np.asarray(candidates)
        rows, (least, most) = given.astype(np.int64, order="C"), self.values
        is_integral = given.dtype.kind in "iub" or np.array_equal(rows, given)
        if (
            rows.shape[1:] != (self.space.size,)
            or not is_integral
            or rows.min() < least
            or rows.max() > most
        ):
            raise ValueError(f"a solution is {self.space.size} integers from {least} to {most}")
        return self.energies(rows)

    def energy_of(self, state: Ints) -> float:
        return self.energies(state[None].copy()).item()

    def chain_at(self, point: Array) -> Chain:
        state = self.space.solution(point)
        return Chain(state, self.energy_of(state))

    def run(self, state: Any, key: Key, changes: Floats, *terms: Any) -> tuple[Any, Any, Any]:
        working = self.opened(state)
        parts = [each.copy() for each in working[: self.changing]] + [*working[self.changing :]]
        spare = getattr(working, "_make", tuple)(parts)
        outcome = type(self).kernel(working, spare, _source_for(key), changes, *terms)
        return self.solution(working[0]), self.solution(spare[0]), outcome

    def solution(self, first: Array) -> Ints:
        """The solution, from the first array of a state."""
        return first.astype(np.int64, copy=False)

    def compounded(self, chain: Chain, sweep: Sweep, run: Function, state: Any) -> Swept:
        """The result of the `compound_sweep` called `run`, on `state`."""
        key, count, beta, sign, record, _ = sweep
        above_record = sign * chain.energy - record
        last, accepted, changes = run(state, _source_for(key), count, beta, sign, above_record)
        end, best = (
            chain.changed(state=locked(each), energy=self.energy_of(each))
            for each in map(self.solution, (last, state[0]))
        )
        return Swept(end, best, accepted, changes)


def _source_for(key: Key) -> Any:
    seed, iteration, lane = key
    return _source(seed, np.int64(iteration), lane)  # Plain Python would not wrap -1.


@attrs.frozen(slots=False, eq=False)
class BuiltIn(Problem):
    """A `Problem` for any optimiser, which annealing solves by its own `proposal`."""

    proposal: BuiltInProposal = attrs.field(kw_only=True, repr=False)

    @property
    def suits_its_proposal(self) -> bool:
        """False once a change, such as a constraint, has made it another problem."""
        own = getattr(self.objective, "function", None) == self.proposal.objective
        return own and not self.constraints and (self.proposal.can_maximize or not self.maximize)
