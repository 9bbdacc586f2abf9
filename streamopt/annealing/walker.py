"""What annealing needs from a problem: a first state, and a sweep from one state to the next."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, TypeAlias

import attrs

from streamopt.annealing.states import locked
from streamopt.core.record import Record
from streamopt.support.arrays import Floats

Key: TypeAlias = tuple[int, int, int]
"""The seed, iteration and lane that fix a sweep's draws."""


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
    """

    saved_as: ClassVar[str] = "chain"

    state: Any
    energy: float
    violation: float = 0.0
    genes: Any = attrs.field(default=None, repr=False)
    steps: Any = attrs.field(default=None, repr=False)
    trail: Any = attrs.field(default=None, repr=False)
    peak: float = attrs.field(default=0.0, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        locked(self.state)


class Swept(NamedTuple):
    """A sweep's result. `best` is the best state that it met, if that may be a record."""

    chain: Chain
    best: Chain
    accepted: int
    changes: Floats
    failures: int = 0


class Rates(NamedTuple):
    """The shares of uphill moves that are accepted at the two ends of a cooling cycle.

    Up to a rise of `by_size`, each move counts in proportion to its rise, so that a few loose
    parts of a problem cannot pass for the whole. A range that begins above `hottest` is
    scaled down to it.
    """

    hot: float = 0.4
    cold: float = 1e-4
    by_size: float = 0.0
    hottest: float = math.inf


class Walker(ABC):
    """One way of moving through one problem's states.

    Attributes:
        moves: The default number of moves at each temperature.
        useful_rates: The range in which cooling slowly pays.
        compiled: Whether a sweep releases the GIL.
        start_evaluations: What the first state adds to `evaluations`.
    """

    moves: int
    useful_rates = Rates()
    compiled = False
    start_evaluations = 0

    @abstractmethod
    def checked(self, x0: Any) -> Any:
        """A private copy of a start given by the user, in the form that `begin` takes."""

    @abstractmethod
    def begin(self, x0: Any, key: Key) -> Chain:
        """A chain at `x0`, or at the problem's own start if that is None."""

    @abstractmethod
    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        """Try `count` moves. Only a cost (energy times `sign`) below `record` need be kept."""
