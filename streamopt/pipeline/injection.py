"""Steering that changes a search's members. Whatever is new is evaluated, and counted."""

from collections.abc import Callable, Sequence
from typing import Any

from streamopt.core.snapshot import RUNNING, S
from streamopt.core.stream import Algorithm, Stream
from streamopt.pipeline.steering import Adjustment
from streamopt.support import checks


class inject(Adjustment):
    """Offer candidates of your own to a population or to an annealer's chains.

    Each is evaluated, may become `best`, and takes the place of a worse member.

    Args:
        candidates: A pure function from a snapshot to a list of candidates, or None for none.

    >>> import streamopt as so
    >>> hint = so.inject(lambda s: [[1, 1]] if s.iteration == 3 else None)
    >>> search = so.genetic_algorithm(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2, seed=1)
    >>> so.solve(hint(search), so.reached(0)).iteration
    3
    """

    name = "inject"

    def __init__(self, candidates: Callable[[Any], Sequence[Any] | None]) -> None:
        self.candidates = checks.function("inject's argument", candidates)

    def check(self, inner: Stream[Any]) -> None:
        _require_members(self.name, inner, "injected")

    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        offered = self.candidates(snapshot) if snapshot.status == RUNNING else None
        if offered is None or len(offered) == 0:
            return snapshot
        return inner.settings(snapshot).injected(snapshot, offered)  # type: ignore[no-any-return]


class repair(Adjustment):
    """Replace each member of a population, or each chain's state, by `function(candidate)`.

    `best` stays the best point ever evaluated, repaired or not: state a need as a constraint.

    Args:
        function: A pure function from a candidate to a candidate.
        when: A rule for the snapshots to repair; by default all.
    """

    name = "repair"

    def __init__(
        self, function: Callable[[Any], Any], when: Callable[[Any], Any] | None = None
    ) -> None:
        self.function = checks.function("repair's argument", function)
        self.when = when if when is None else checks.function("when", when)

    def check(self, inner: Stream[Any]) -> None:
        _require_members(self.name, inner, "repaired")

    def adjust(self, inner: Stream[S], snapshot: S) -> S:
        if snapshot.status != RUNNING or (self.when is not None and not self.when(snapshot)):
            return snapshot
        return inner.settings(snapshot).repaired(snapshot, self.function)  # type: ignore[no-any-return]


def _require_members(stage: str, inner: Stream[Any], hook: str) -> None:
    if getattr(type(inner.algorithm), hook) is getattr(Algorithm, hook):
        raise TypeError(
            f"{stage} needs a population method or an annealer, and {inner!r} has no members: "
            "in islands, a race or a chain, apply it to each stream"
        )
