"""Finish any optimiser's run with a local search from its best point."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs

from streamopt.core.snapshot import CONVERGED, RUNNING, S, Status
from streamopt.core.stream import StageRecord, Steering, Stream
from streamopt.hybrids.nesting import absorb, can_hand_over, end_of_run
from streamopt.local.sqp import LocalSearch, LocalSnapshot, real_coordinates
from streamopt.objectives.problem import Problem
from streamopt.pipeline.rules import NEVER, Predicate, Rule
from streamopt.support.values import FrozenDict


@attrs.frozen(slots=False)
class Polished(StageRecord):
    """What `polished` keeps in `memory["polished"]`.

    Attributes:
        search: The local search's own snapshot; None until the hand-over.
    """

    saved_as: ClassVar[str] = "polished"

    search: LocalSnapshot | None = None

    def default_rule(self) -> Rule:
        """None but convergence: the family's rule would end the run unpolished."""
        return NEVER


class polished(Steering):
    """When the run ends, go on with a quasi-Newton search from `best`, then converge.

    The search keeps to the bounds and constraints, and moves real coordinates only. Its
    snapshots keep the run's class: `iteration`, the counts and `best` go on, and the other
    fields stay as they were. `memory["polished"].search` is the search's own snapshot.
    If that ends on a step of a rounded objective, the status is "exhausted". Its memory grows
    with the square of the number of real coordinates.

    Args:
        when: A stop rule for the hand-over; by default the one that `solve` would use. A run
            that converges, or ends with no feasible point, is handed over in any case.

    >>> import streamopt as so
    >>> rough = so.genetic_algorithm(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, seed=1)
    >>> so.solve(polished(so.max_iterations(3))(rough)).best.round(6)
    array([1., 1.])
    """

    name = "polished"

    def __init__(self, when: Predicate | None = None) -> None:
        self.when = end_of_run("polished", when)

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        local = LocalSearch(_problem_of(inner))

        def step(whole: S) -> S:
            before = whole.memory.get("polished", _WAITING).search
            if before is None:
                return self._shown(inner.step(_bare(whole)), local)
            after = local.step(before)
            # The whole has its own best, by which `absorb` judges these failures.
            status = CONVERGED if after.status in _FAILURES else after.status
            memory = whole.memory.set("polished", Polished(after))
            return absorb(whole, before, after, status=status, memory=memory)

        return step, lambda: self._shown(inner.first(), local)

    def _shown(self, run: S, local: LocalSearch) -> S:
        """`run`, with the start of the local search in its memory if that is due."""
        run = self.when.noted(run, run)
        if not (can_hand_over(run) or (run.status == RUNNING and self.when.holds(run))):
            return run.changed(memory=run.memory.set("polished", _WAITING))
        search = attrs.evolve(local, x0=run.best).start(0)
        return run.changed(status=RUNNING, memory=run.memory.set("polished", Polished(search)))


_WAITING = Polished()
_FAILURES = (Status.NO_VALID_VALUE, Status.INFEASIBLE)


def _problem_of(inner: Stream[Any]) -> Problem:
    problem: Problem | None = inner.algorithm.problem
    if problem is None or inner.algorithm.several_objectives:
        raise ValueError(
            "polished needs an optimiser of one objective over a space: "
            "for your own, write so.Stream(step, start, problem=...)"
        )
    if not len(real_coordinates(problem.space)):
        raise ValueError(f"polished moves real coordinates, and {problem.space} has none: drop it")
    if any(isinstance(stage, polished) for stage in inner.stages):
        raise ValueError("this stream is polished already: drop one of the two stages")
    return problem


def _bare(whole: S) -> S:
    """`whole` as the stages before this one know it."""
    others = FrozenDict({key: kept for key, kept in whole.memory.items() if key != "polished"})
    return whole.changed(memory=others)
