"""How moves are proposed: in a space, by a built-in problem, or by the user's own functions."""

from collections.abc import Callable
from typing import Any, Concatenate, Protocol, cast

from streamopt.annealing.chains import A, Annealer, Posed, Proposal
from streamopt.annealing.proposals.built_in import BuiltIn
from streamopt.annealing.proposals.in_spaces import BoxProposal, OrderProposal
from streamopt.annealing.proposals.own import OwnProposal
from streamopt.core.constructor import Options, optimiser
from streamopt.core.randomness import Seed
from streamopt.core.stream import Stream
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike, Problem, as_problem, direction
from streamopt.spaces.box import Box
from streamopt.spaces.reading import SpaceLike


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
        return settings(Posed(problem, _proposal_for(problem), problem.maximize), **options)
    if space is not None or constraints is not None:
        raise TypeError(
            f"{type(objective).__name__} takes no space and no constraints: "
            "propose only allowed states, or add a penalty to the energy"
        )
    return settings(Posed(None, objective, direction(maximize)), **options)


def _proposal_for(problem: Problem) -> Proposal:
    if isinstance(problem, BuiltIn) and problem.suits_its_proposal:
        return problem.proposal
    return BoxProposal(problem) if isinstance(problem.space, Box) else OrderProposal(problem)
