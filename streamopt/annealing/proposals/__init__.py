"""How moves are proposed: in a space, by a built-in problem, or by the user's own functions."""

from streamopt.annealing.chains import Proposal
from streamopt.annealing.proposals.built_in import BuiltIn
from streamopt.annealing.proposals.in_spaces import BitsProposal, BoxProposal, OrderProposal
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box


def proposal_for(problem: Problem) -> Proposal:
    if isinstance(problem, BuiltIn) and problem.suits_its_proposal:
        return problem.proposal
    if not isinstance(space := problem.space, Box):
        return OrderProposal(problem)
    is_binary = (space.discrete & (space.low == 0) & (space.high == 1)).all()
    return BitsProposal(problem) if is_binary else BoxProposal(problem)
