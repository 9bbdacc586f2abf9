"""Finish any optimiser's run with a local search from its best point."""

from collections.abc import Callable
from typing import Any, ClassVar

import attrs

from streamopt.core.population import settled
from streamopt.core.problem import Problem
from streamopt.core.ranking import outranks
from streamopt.core.record import FrozenDict, Record
from streamopt.core.snapshot import S
from streamopt.core.status import CONVERGED, RUNNING, Status
from streamopt.core.stream import Steering, Stream
from streamopt.hybrids.local import LocalSearch, LocalSnapshot, real_coordinates
from streamopt.pipeline.sinks import default_rule
from streamopt.pipeline.stopping import Predicate, Rule, as_rule


@attrs.frozen(slots=False)
class Polished(Record):
    """What `polished` keeps in `memory["polished"]`.

    Attributes:
        search: The local search's own snapshot; None until the hand-over.
    """

    saved_as: ClassVar[str] = "polished"

    search: LocalSnapshot | None = None

    def default_rule(self) -> Rule:
        """What `solve` uses in place of the family's rule, which would end the run unpolished."""
        return Rule("polished", lambda snapshot: snapshot.status != RUNNING)


class polished(Steering):
    """When the run ends, go on with a quasi-Newton search from `best`, then converge.

    The search keeps to the bounds and constraints, and moves real coordinates only. Its
    snapshots keep the run's class: `iteration`, the counts and `best` go on, and the other
    fields stay as they were.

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
        if isinstance(when, Stream):
            raise TypeError("call polished to make the stage: so.polished()")
        self.when = None if when is None else as_rule(when)
        if self.when is not None and "max_seconds(" in self.when.name:
            raise ValueError("polished must be replayable: use max_evaluations, not max_seconds")

    def wrap(self, inner: Stream[S]) -> tuple[Callable[[S], S], Callable[[], S]]:
        local = LocalSearch(_problem_of(inner))

        def step(whole: S) -> S:
            search = whole.memory.get("polished", _WAITING).search
            if search is None:
                return self._shown(inner.step(_bare(whole)), local)
            following: S = _absorbed(whole, search, local.step(search))
            return following

        return step, lambda: self._shown(inner.first(), local)

    def _shown(self, run: S, local: LocalSearch) -> S:
        """`run`, with the start of the local search in its memory if that is due."""
        ended = run.status in (CONVERGED, Status.INFEASIBLE)
        if not ended and (run.status != RUNNING or not self._is_due(run)):
            return run.changed(memory=run.memory.set("polished", _WAITING))
        search = attrs.evolve(local, x0=run.best).start(0)
        return run.changed(status=RUNNING, memory=run.memory.set("polished", Polished(search)))

    def _is_due(self, run: Any) -> bool:
        if self.when is not None and self.when(run):
            return True
        return (self.when is None or self.when.may_never_fire) and default_rule(run)(run)


_WAITING = Polished()


def _problem_of(inner: Stream[Any]) -> Problem:
    problem = getattr(inner.algorithm, "problem", None)
    if not isinstance(problem, Problem) or getattr(inner.algorithm, "several_objectives", False):
        raise ValueError("polished needs a built-in optimiser of one objective over a space")
    if not len(real_coordinates(problem.space)):
        raise ValueError(f"polished moves real coordinates, and {problem.space} has none: drop it")
    if any(isinstance(stage, polished) for stage in inner.stages):
        raise ValueError("this stream is polished already: drop one of the two stages")
    return problem


def _bare(whole: S) -> S:
    """`whole` as the stages before this one know it."""
    others = FrozenDict({key: kept for key, kept in whole.memory.items() if key != "polished"})
    return whole.changed(memory=others)


def _absorbed(whole: Any, before: LocalSnapshot, after: LocalSnapshot) -> Any:
    """The next snapshot of the whole, once the local search has gone from `before` to `after`."""
    whole = whole.changed(
        iteration=whole.iteration + 1,
        evaluations=whole.evaluations + after.evaluations - before.evaluations,
        failures=whole.failures + after.failures - before.failures,
        status=after.status if after.status in (RUNNING, Status.DIVERGED) else CONVERGED,
        memory=whole.memory.set("polished", Polished(after)),
    )
    if outranks(after.best_cost, after.violation, whole.best_cost, whole.violation):
        whole = whole.changed(
            best=after.best,
            best_value=after.best_value,
            violation=after.violation,
            best_iteration=whole.iteration,
        )
    return settled(whole) if whole.status == CONVERGED else whole
