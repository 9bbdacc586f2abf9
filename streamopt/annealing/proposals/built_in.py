"""Problems that bring their own compiled delta moves."""

from abc import abstractmethod
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.annealing.chains import Chain, DeltaProposal
from streamopt.annealing.metropolis import Function, Key, accepts_bits, delta_sweep
from streamopt.annealing.proposals.in_spaces import SpaceProposal
from streamopt.objectives.problem import Problem
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import bits, new_source

_source: Function = kernel(new_source)


@jitable(forceinline=True, allocates=False)
def _accepts(rise: float, source: Array) -> bool:
    return accepts_bits(rise, bits(source) >> np.uint64(11))


def compiled_sweep(name: str, propose: Function, delta: Function, apply: Function) -> Any:
    """The sweep over three rules, which draw from `support.draws`, to be a class's `kernel`."""
    sweep = delta_sweep(propose, delta, apply, _accepts)
    sweep.__qualname__ = f"{name}_sweep"  # Numba names its cache files and symbols by this.
    return staticmethod(kernel(sweep))


class BuiltInProposal(SpaceProposal, DeltaProposal):
    """Compiled moves over rows of integers.

    The rules' state is a tuple: the arrays of `opened`, which moves change, then `constants`.

    Attributes:
        values: The least and the greatest integer in a solution.
        can_maximize: Whether the moves serve as well for finding high energies.
    """

    compiled = built_in = True
    can_maximize = False
    kernel: ClassVar[Function]
    values: tuple[int, int]
    constants: tuple[Any, ...]

    @abstractmethod
    def opened(self, solution: Ints, iteration: int) -> tuple[Array, ...]:
        """The arrays that moves work on, the solution first. It may use its argument."""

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
        seed, iteration, lane = key
        arrays = self.opened(state.copy(), iteration)
        spares = tuple([array.copy() for array in arrays])
        states = arrays + self.constants, spares + self.constants
        source = _source(seed, np.int64(iteration), lane)  # Plain Python would not wrap -1.
        outcome = type(self).kernel(*states, source, changes, *terms)
        return (
            arrays[0].astype(np.int64, copy=False),
            spares[0].astype(np.int64, copy=False),
            outcome,
        )


@attrs.frozen(slots=False, eq=False)
class BuiltIn(Problem):
    """A `Problem` for any optimiser, which annealing solves by its own `proposal`."""

    proposal: BuiltInProposal = attrs.field(kw_only=True, repr=False)

    @property
    def suits_its_proposal(self) -> bool:
        """False once a change, such as a constraint, has made it another problem."""
        own = getattr(self.objective, "function", None) == self.proposal.objective
        return own and not self.constraints and (self.proposal.can_maximize or not self.maximize)
