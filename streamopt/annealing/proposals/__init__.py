"""How moves are proposed: in a space, by a built-in problem, or by the user's own functions."""

from streamopt.annealing.chains import Proposal
from streamopt.annealing.proposals.built_in import BuiltIn
from streamopt.annealing.proposals.in_spaces import BoxProposal, OrderProposal
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box


def proposal_for(problem: Problem) -> Proposal:
    if isinstance(problem, BuiltIn) and problem.suits_its_proposal:
        return problem.proposal
    return BoxProposal(problem) if isinstance(problem.space, Box) else OrderProposal(problem)
