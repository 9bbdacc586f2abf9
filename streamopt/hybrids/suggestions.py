"""New points for a portfolio that rest on its archive alone, and so on no member's run."""

from typing import Any

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.hybrids.archive import keys_of
from streamopt.hybrids.bayesian import can_model, latin_hypercube, most_promising
from streamopt.hybrids.enumeration import Batch, has_ordered_genes
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.sqp import real_coordinates
from streamopt.support.arrays import Array

_DESIGN = 10
"""The points to have before the first model. Tuned on four scikit-learn tasks."""

_DRAWS = 4096
"""Random points with nothing new among them, after which the space is taken to be used up."""


def suggestions(task: Task, s: PortfolioSnapshot, count: int, pending: Array) -> Array:
    """Up to `count` new points: the starts, a Latin hypercube, and then the model's choices."""
    space: Any = task.problem.space
    known = s.archive.population(space, task.problem.maximize)
    opening = task.starts if len(task.starts) or len(known) else task.origin(s.run.seed)[None]
    if can_model(space):
        opening = np.vstack([opening, design(task, s, len(pending))])
    genes = unseen(task, s, pending, opening)[:count]
    if len(genes) < count and len(known) and can_model(space):
        taken = np.vstack([pending, genes])
        with drawing(s.run.seed, s.evaluations + len(taken), lane=5) as rng:
            more = most_promising(
                space, known, taken, count - len(genes), lambda g: unseen(task, s, taken, g), rng
            )
        genes = np.vstack([genes, more])
    return np.vstack([genes, strays(task, s, count - len(genes), np.vstack([pending, genes]))])


def design(task: Task, s: PortfolioSnapshot, pending: int) -> Array:
    """What a Latin hypercube must still add, before there are enough points to model."""
    space: Any = task.problem.space
    with drawing(s.run.seed, -1, lane=4) as rng:
        return latin_hypercube(space, _DESIGN, rng)[s.archive.count + pending :]


def strays(task: Task, s: PortfolioSnapshot, count: int, pending: Array) -> Array:
    """Up to `count` new points at random."""
    genes = pending[:0]
    with drawing(s.run.seed, s.evaluations + len(pending), lane=6) as rng:
        for draws in (2 * count, count + _DRAWS):
            if len(genes) < count:
                genes = unseen(task, s, pending, task.sample(rng, draws))
    return genes[:count]


def unseen(task: Task, s: PortfolioSnapshot, pending: Array, genes: Array) -> Array:
    """The distinct rows of `genes` that are neither in the archive nor pending."""
    new = s.archive.look_up(keys_of(task.problem.space, np.vstack([pending, genes])))[0]
    return genes[new[new >= len(pending)] - len(pending)]


class Bayesian(Member):
    """A Gaussian process opens the search where differences are no use, or too dear.

    A turn is one batch, so that each rests on all that is known.
    """

    name = "model"

    SMALL = 200  # A budget that it takes whole. Beyond, its points would cost more and add less,
    OPENING = 100  # so it only opens a mixed or stepped search, with this many.
    SMALL_FOR_SLOPES = 20  # Evaluations for each coordinate, below which it halves SQP's. On BBOB.

    @staticmethod
    def suits(task: Task) -> bool:
        return can_model(task.problem.space)

    def settings(self) -> Batch:
        return Batch(self.problem)

    def is_due(self, s: PortfolioSnapshot) -> bool:
        box, budget = self.space, self.task.budget
        if s.has_slopes and len(real_coordinates(box)):
            if s.constrained:
                return False
            if not box.discrete.any():
                is_small = budget <= self.SMALL_FOR_SLOPES * box.size
                return is_small and (s.evaluations < budget / 2 or s.polished)
        is_mixed = has_ordered_genes(box) and (s.stepped or box.discrete.any())
        return budget <= self.SMALL or (is_mixed and s.evaluations < self.OPENING)

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        count = max(1, len(design(self.task, s, 0)))
        return self.start(seed, genes=suggestions(self.task, s, count, self.task.starts[:0]))
