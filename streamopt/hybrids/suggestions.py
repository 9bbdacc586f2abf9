"""New points for a portfolio that rest on its archive alone, and so on no member's run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamopt.core.population import Population
from streamopt.core.randomness import drawing
from streamopt.genetic import GeneticAlgorithm
from streamopt.hybrids.archive import keys_of
from streamopt.hybrids.bayesian import (
    Sieve,
    can_model,
    is_small_box,
    latin_hypercube,
    most_promising,
)
from streamopt.hybrids.enumeration import Batch, has_ordered_genes
from streamopt.hybrids.turns import Member, PortfolioSnapshot, Task
from streamopt.local.sqp import extents, real_coordinates
from streamopt.objectives.problem import Problem
from streamopt.objectives.repair import Repair
from streamopt.spaces.box import Box
from streamopt.support.arrays import Array

_DESIGN = 10
"""The points to have before the first model. Tuned on stand-ins for four scikit-learn tasks."""

_PARENTS = 8
"""The best points that breed where there is no model. Few, since results come one by one."""

_SPARES = 16
"""Candidates to make for each that is wanted, since some will be known or infeasible."""

_DRAWS = 4096
"""Random points with nothing new among them, after which the space is taken to be used up."""


def suggestions(
    task: Task, s: PortfolioSnapshot, count: int, pending: Array, vetted: Sieve = np.asarray
) -> Array:
    """Up to `count` new points: the starts, a design, and then a model's choices or offspring.

    All but the starts pass through `vetted`, unless too few come out of it.
    """
    space: Any = task.problem.space
    known = s.archive.population(space, task.problem.maximize)
    taken, total = pending, len(pending) + count

    def sieve(genes: Array) -> Array:
        return unseen(task, s, taken, vetted(genes) if len(genes) else genes)

    def learnt(missing: int) -> Array:
        progress = (s.evaluations + len(taken) - _DESIGN) / max(task.budget - _DESIGN, 1)
        with drawing(s.run.seed, s.evaluations + len(taken), lane=5) as rng:
            if is_small_box(space):
                return most_promising(space, known, taken, missing, progress, sieve, rng)
            return sieve(_offspring(task, known, missing, int(rng.integers(2**62))))

    def opening(_: int) -> Array:
        if len(task.starts) or len(known) or len(pending):
            return unseen(task, s, taken, task.starts)
        return sieve(task.origin(s.run.seed)[None])

    sources: list[Callable[[int], Array]] = [
        opening,
        lambda _: sieve(design(task, s, len(taken))),
        lambda missing: learnt(missing) if len(known) else taken[:0],
        lambda missing: sieve(strays(task, s, _SPARES * missing, taken)),
        lambda missing: strays(task, s, missing, taken),
    ]
    for source in sources:
        if missing := total - len(taken):
            taken = np.vstack([taken, source(missing)[:missing]])
    return taken[len(pending) :]


def made_feasible(task: Task, genes: Array) -> Array:
    """Those of `genes` that keep to the problem's constraints, once they are moved onto them."""
    problem: Any = task.problem
    if problem.constraints and isinstance(problem.space, Box):
        units = extents(problem.space, task.origin(0))
        if repair := Repair.of(problem, units, inequalities=True):
            genes = repair(genes, genes[0], scattered=True)[0]
    feasible: Array = genes[problem.violations(genes) == 0]
    return feasible


def _offspring(task: Task, known: Population, count: int, seed: int) -> Array:
    """A generation of the genetic algorithm from the best."""
    space: Any = task.problem.space
    parents, ranges = known[:_PARENTS], space
    if is_open := isinstance(space, Box) and not space.bounded:
        reach = extents(space, parents.genes[0])
        ends = parents.genes.min(axis=0) - reach, parents.genes.max(axis=0) + reach
        ranges = space.snapped(np.array(ends)).T
    problem = Problem(None, ranges, maximize=known.maximize)
    method = GeneticAlgorithm(problem, population=_SPARES * count + _PARENTS, mutation_rate=1.0)
    children = method.propose(method.with_members(method.start(seed), parents))[0]
    return space.snapped(children) if is_open else children.astype(known.genes.dtype)


def design(task: Task, s: PortfolioSnapshot, pending: int) -> Array:
    """What a Latin hypercube, or random points, must still add before there is enough to go by."""
    space: Any = task.problem.space
    if (done := s.archive.count + pending) >= _DESIGN:
        return task.starts[:0]
    with drawing(s.run.seed, -1, lane=4) as rng:
        count = _DESIGN - 1
        genes = latin_hypercube(space, count, rng) if can_model(space) else task.sample(rng, count)
    return genes[max(done - 1, 0) :]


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
        if is_left_to_model(self.task, s):
            return True
        is_small = self.task.budget <= self.SMALL_FOR_SLOPES * self.space.size
        is_plain = s.has_slopes and not (s.constrained or self.space.discrete.any())
        return is_small and is_plain and (s.evaluations < self.task.budget / 2 or s.polished)

    def share(self, s: PortfolioSnapshot) -> float:
        return 0.0

    def begin(self, s: PortfolioSnapshot, seed: int) -> Any:
        count = max(1, len(design(self.task, s, 0)))
        return self.start(seed, genes=suggestions(self.task, s, count, self.task.starts[:0]))


def is_left_to_model(task: Task, s: PortfolioSnapshot) -> bool:
    """Whether the model searches alone for now, so that no differences are taken."""
    box: Any = task.problem.space
    is_early = s.evaluations < Bayesian.OPENING or task.budget <= Bayesian.SMALL
    if not (is_early and can_model(box)):
        return False
    if s.has_slopes and len(real_coordinates(box)) and (s.constrained or not box.discrete.any()):
        return False
    is_mixed = has_ordered_genes(box) and (s.stepped or box.discrete.any())
    return bool(task.budget <= Bayesian.SMALL or is_mixed)
