"""What both annealers share outside their steps: settings, the start, and states put in by hand."""

import itertools
import math
import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Concatenate, NamedTuple, Protocol, cast

import attrs

from streamopt.annealing.chains import A, AnnealingSnapshot, Chain, Proposal, is_better
from streamopt.annealing.metropolis import SAMPLE
from streamopt.annealing.proposals import proposal_for
from streamopt.annealing.proposals.own import OwnProposal
from streamopt.core.constructor import Options, optimiser
from streamopt.core.randomness import Seed
from streamopt.core.search import record_best
from streamopt.core.snapshot import Run
from streamopt.core.stream import Algorithm, Measures, Stream
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike, Problem, as_problem, direction
from streamopt.spaces.reading import SpaceLike
from streamopt.support import checks
from streamopt.support.values import same


class Posed(NamedTuple):
    """A problem, and the proposal for it. `problem` is None for `Moves` and `Neighbours`."""

    problem: Problem | None
    proposal: Proposal
    maximize: bool


@attrs.frozen(slots=False, eq=False)
class Annealer(Algorithm[A]):
    """The settings that both annealers share.

    Args:
        objective: A function of one candidate, a `Problem`, `Moves` or `Neighbours`.
        x0: Where the chains start: a solution, or a snapshot of any optimiser. In a space it may
            be several, such as a `population`, which are dealt out to the chains in turn.
        moves_per_temperature: The moves that each chain tries in a step. In a space the default
            is 12 for each coordinate, and at least 80. For your own states it is ten times the
            longest list, dict or array in `start`, and at least 1,000 (50,000 compiled).
    """

    snapshot_type: ClassVar[type[AnnealingSnapshot]]
    opening_settings: ClassVar[tuple[str, ...]] = ("chains",)

    posed: Any = attrs.field(alias="problem")
    x0: Any = None
    moves_per_temperature: int | None = checks.field(checks.whole, None, least=1)
    proposal: Proposal = attrs.field(init=False)
    moves: int = attrs.field(init=False)
    starts: Sequence[Any] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        problem, proposal, _ = self.posed
        size = self.chain_count * (8 * SAMPLE + proposal.default_moves)
        checks.fits_in_memory(f"chains={self.chain_count}", size, "use fewer")
        moves, starts = (
            self.moves_per_temperature or proposal.default_moves,
            proposal.starts(self.x0),
        )
        vars(self).update(problem=problem, proposal=proposal, moves=moves, starts=starts)

    @property
    @abstractmethod
    def chain_count(self) -> int: ...

    def describe(self, seed: int | None) -> Run:
        return super().describe(seed).changed(maximize=self.posed.maximize)

    def first(self, seed: int) -> A:
        starts = zip(range(self.chain_count), itertools.cycle(self.starts or [None]))
        # Iteration -1 has the draws of the calibration, and -2 those of the first states.
        chains = tuple(self.proposal.begin(start, (seed, -2, lane)) for lane, start in starts)
        empty: Any = self.snapshot_type(run=self.describe(seed), chains=chains)
        return self._evaluated(empty, chains, self.proposal.start_evaluations)

    def remeasured(self, saved: A, nudge: float) -> Measures:
        if self.problem is not None:
            return super().remeasured(saved, nudge)
        found = self.proposal.chain_at(saved.best)
        return (saved.best_value, saved.violation), (found.energy, found.violation)

    def injected(self, snapshot: A, candidates: Sequence[Any]) -> A:
        """Each candidate takes the place of the worst chain's state, if it is better."""
        offers = list(map(self.proposal.chain_at, self.proposal.points(candidates, "candidates")))
        chains, sign = list(snapshot.chains), snapshot.run.sign
        for offer in offers:
            worst = 0
            for lane, chain in enumerate(chains):
                worst = lane if is_better(chains[worst], chain, sign) else worst
            if is_better(offer, chains[worst], sign):
                chains[worst] = chains[worst].moved(to=offer)
        return self._evaluated(snapshot, offers).changed(chains=tuple(chains))

    def repaired(self, snapshot: A, repair: Callable[[Any], Any]) -> A:
        states = [repair(self.proposal.writable(chain.state)) for chain in snapshot.chains]
        if any(state is None for state in states):
            raise TypeError("repair's function must return the new state, but it returned None")
        return self._with_states(snapshot, states)

    def steered(self, before: A, after: A) -> A:
        checks.number("temperature", after.temperature, low=0)
        if len(after.chains) != len(before.chains):
            raise ValueError(f"steer must keep all {len(before.chains)} chains: see so.inject")
        kept = []
        for old, new in zip(before.chains, after.chains, strict=True):
            stays = same(new.state, old.state)
            if stays and not same(old.moved(to=new), old.changed(peak=new.peak)):
                raise ValueError(
                    "steer cannot set a chain's energy, violation or genes, which follow from its "
                    "state: change that, or use so.repair"
                )
            kept.append(new if stays else old)
        if all(map(operator.is_, kept, after.chains)):
            return after
        states = [chain.state for chain in after.chains]
        return self._with_states(after.changed(chains=tuple(kept)), states)

    def _with_states(self, snapshot: A, states: Sequence[Any]) -> A:
        """`snapshot` with its chains in `states`. Those that are new are evaluated."""
        chains, fresh = list(snapshot.chains), []
        for lane, state in enumerate(states):
            if not same(state, chains[lane].state):
                (point,) = self.proposal.points([state], "the new states")
                fresh.append(self.proposal.chain_at(point))
                chains[lane] = chains[lane].moved(to=fresh[-1])
        return self._evaluated(snapshot, fresh).changed(chains=tuple(chains))

    def _evaluated(self, snapshot: A, chains: Sequence[Chain], each: int = 1) -> A:
        """Record new chains, at `each` evaluations apiece. The iteration does not advance."""
        status = snapshot.status
        for chain in chains:
            snapshot = record_best(
                snapshot,
                chain.state,
                chain.energy,
                chain.violation,
                evaluations=each,
                failures=each * math.isnan(chain.energy),
                constraint_calls=int(self.proposal.constrained),
                iteration=snapshot.iteration,
            )
        # A valid state late among many takes back a verdict of "no valid value".
        return snapshot.changed(status=status) if snapshot.best_cost < math.inf else snapshot


class AnnealerFunction(Protocol[Options, A]):
    """The type of an optimiser whose objective may also be `Moves` or `Neighbours`."""

    def __call__(
        self,
        objective: ObjectiveLike | OwnProposal,
        space: SpaceLike | None = None,
        seed: Seed = None,
        maximize: bool | None = None,
        constraints: Constraints = None,
        *args: Options.args,
        **options: Options.kwargs,
    ) -> Stream[A]: ...


def annealer(
    settings: Callable[Concatenate[Any, Options], Annealer[A]],
) -> AnnealerFunction[Options, A]:
    """The public function for an annealer's settings."""
    return cast(AnnealerFunction[Options, A], optimiser(settings, pose=_pose))


def _pose(
    settings: Callable[..., Annealer[A]],
    objective: ObjectiveLike | OwnProposal,
    space: SpaceLike | None,
    maximize: bool | None,
    constraints: Constraints,
    **options: Any,
) -> Annealer[A]:
    """An annealer's settings, with the proposal that fits its objective."""
    if not isinstance(objective, OwnProposal):
        problem = as_problem(objective, space, maximize, constraints)
        return settings(Posed(problem, proposal_for(problem), problem.maximize), **options)
    if space is not None or constraints is not None:
        raise TypeError(
            f"{type(objective).__name__} takes no space and no constraints: "
            "propose only allowed states, or add a penalty to the energy and give it feasible="
        )
    return settings(Posed(None, objective, direction(maximize)), **options)
