"""Several runs share one budget. With halving: Jamieson and Talwalkar's successive halving."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import attrs

from streamopt.core.randomness import Seed
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Snapshot
from streamopt.core.stream import Algorithm, Measures, Stream
from streamopt.hybrids.joining import (
    joint_seed,
    new_streams,
    probe,
    require_comparable,
    require_one_kind,
    require_one_problem,
    reseeded,
)
from streamopt.hybrids.nesting import NestedSnapshot, absorb
from streamopt.pipeline.resuming import reopened
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import DefaultRule
from streamopt.support import checks


@attrs.frozen(slots=False, kw_only=True)
class RaceSnapshot(NestedSnapshot):
    """The state of a race. The counts cover all its runs, and `best` is the leader's.

    Attributes:
        runs: The snapshot of each run, in the order given.
        leader: The index of the run that holds the best.
        racing: The indices of the runs that may still step: neither ended nor dropped.
        wanting: Those of them that `solve` would not yet have stopped.
        halve_at: The total of evaluations at which the worse half is next dropped.
    """

    saved_as: ClassVar[str] = "race"
    readouts: ClassVar[tuple[str, ...]] = ("runs", "leader")

    runs: tuple[Any, ...] = attrs.field(repr=False)
    leader: int = 0
    racing: tuple[int, ...]
    wanting: tuple[int, ...] = attrs.field(repr=False)
    halve_at: int = attrs.field(default=0, repr=False)

    @property
    def lead(self) -> Any:
        return self.runs[self.leader]

    def default_rule(self) -> Rule:
        return every_run_done()


class every_run_done(Rule):
    """The default rule of a race: each run has ended, been dropped, or met its own."""

    def holds(self, snapshot: RaceSnapshot) -> bool:
        return not snapshot.wanting


class Race(Algorithm[RaceSnapshot]):
    """The settings of `race`."""

    name = "race"
    snapshot_type = RaceSnapshot

    def __init__(self, streams: tuple[Stream[Any], ...], halving: bool) -> None:
        self.streams, self.halving = streams, halving
        self.problem = next(filter(None, (each.algorithm.problem for each in streams)), None)
        self._is_done = [DefaultRule() for _ in streams]

    @property
    def several_objectives(self) -> bool:  # type: ignore[override]
        return bool(self.streams[0].algorithm.several_objectives)

    def describe(self, seed: int | None) -> Run | None:  # type: ignore[override]
        runs = [stream.describe() for stream in self.streams]
        return None if None in runs else _joint_run(runs, seed)

    def first(self, seed: int) -> RaceSnapshot:
        runs = tuple(reseeded(each, seed, "race", i).first() for i, each in enumerate(self.streams))
        require_one_problem("run", self.streams, [each.run for each in runs])
        require_one_kind(runs)
        algorithms = [each.algorithm for each in self.streams]
        first = [each.problem for each in algorithms].index(self.problem)
        probes = (
            probe(f"run {i}", algorithms[first], each, runs[first])
            for i, each in enumerate(algorithms)
        )
        everyone = tuple(range(len(runs)))
        s = RaceSnapshot(
            evaluations=sum(probes),
            run=_joint_run([each.run for each in runs], seed),
            runs=runs,
            racing=everyone,
            wanting=everyone,
        )
        for run in runs:
            s = absorb(s, None, run, iteration=0, status=RUNNING)
        wanting = tuple(i for i in everyone if not self._is_done[i].holds(runs[i]))
        return _reviewed(s.changed(wanting=wanting, halve_at=2 * sum(map(_spent, runs))))

    def step(self, snapshot: RaceSnapshot) -> RaceSnapshot:
        s, runs = snapshot, list(snapshot.runs)
        i = min(s.racing, key=lambda each: _spent(runs[each]))
        before = runs[i]
        runs[i] = after = self.streams[i].step(before)
        s = absorb(s, before, after, runs=tuple(runs))
        if i in s.wanting and self._is_done[i].holds(after):
            s = s.changed(wanting=tuple(each for each in s.wanting if each != i))
        # A root finder's best can get worse, so a leader may also lose its place by itself.
        if (
            after.status != RUNNING
            or s.status != RUNNING
            or runs[s.leader].best_value is not s.best_value
        ):
            s = _reviewed(s)
        if self.halving and len(s.racing) > 1 and sum(map(_spent, runs)) >= s.halve_at:
            s = _halved(s)
        return s

    def resumed(self, saved: RaceSnapshot) -> RaceSnapshot:
        saved = super().resumed(saved)
        if len(saved.runs) != len(self.streams):
            raise ValueError(f"cannot resume a race of {len(saved.runs)} with {len(self.streams)}")
        pairs = zip(saved.runs, self.streams, strict=True)
        return saved.changed(runs=tuple(reopened(stream, run) for run, stream in pairs))

    def remeasured(self, saved: RaceSnapshot, nudge: float) -> Measures:
        algorithm: Algorithm[Any] = self.streams[saved.leader].algorithm
        return algorithm.remeasured(saved.lead, nudge)


def _joint_run(runs: list[Any], seed: int | None) -> Run:
    first: Run = runs[0]
    names = ", ".join(run.algorithm for run in runs)
    return attrs.evolve(first, algorithm=f"race({names})", seed=seed)


def _spent(run: Snapshot) -> int:
    """A step counts as one at least, so that a run which evaluates nothing starves no other."""
    return max(run.evaluations, run.iteration + 1)


def _standing(run: Snapshot) -> tuple[int, float, float]:
    """A key that sorts runs from the best down."""
    cost = run.cost_of(run.best_value)
    if not cost < math.inf:
        return 2, run.violation, 0.0
    # An estimate that has not converged may have a small value far from any answer.
    return int(not run.keeps_best and run.status != CONVERGED), run.violation, cost


def _reviewed(s: RaceSnapshot) -> RaceSnapshot:
    """`s`, with its leader, its best and its status taken afresh from the runs."""
    standings = list(map(_standing, s.runs))
    leader = s.leader if standings[s.leader] == min(standings) else standings.index(min(standings))
    lead, racing = s.runs[leader], tuple(i for i in s.racing if s.runs[i].status == RUNNING)
    status = RUNNING if racing else CONVERGED if lead.status == RUNNING else lead.status
    return s.changed(
        best=lead.best,
        best_value=lead.best_value,
        violation=lead.violation,
        status=status,
        leader=leader,
        racing=racing,
        wanting=tuple(i for i in s.wanting if i in racing),
    )


def _halved(s: RaceSnapshot) -> RaceSnapshot:
    """`s` without the worse half of the runs that are still racing."""
    order = sorted(s.racing, key=lambda i: (_standing(s.runs[i]), i != s.leader))
    kept = tuple(sorted(order[: (len(order) + 1) // 2]))
    return _reviewed(s.changed(racing=kept, halve_at=2 * sum(map(_spent, s.runs))))


def race(
    *streams: Stream[Any] | Iterable[Stream[Any]], seed: Seed = None, halving: bool = False
) -> Stream[RaceSnapshot]:
    """Run several streams on one problem. The unfinished run that has spent least is next.

    Args:
        *streams: The runs, or one list of them. Each keeps its own steering stages.
        seed: Fixes the race; by default it follows from the streams' seeds. Each run gets a seed
            of its own from it, so streams built alike still differ.
        halving: Drop the worse half of the unfinished runs whenever the total spent doubles.

    Returns:
        The stream. It ends when every run has, with the leader's status.

    >>> import streamopt as so
    >>> problem = so.Problem(lambda x: sum((x - 1) ** 2), [(-5, 5)] * 2)
    >>> both = so.race(so.genetic_algorithm(problem), so.cma_es(problem), seed=1)
    >>> so.solve(both, so.reached(1e-12)).lead.run.algorithm
    'cma_es'
    """
    runs = new_streams("race", streams)
    require_one_problem("run", runs, [each.describe() for each in runs])
    require_comparable("race", runs[0])
    return Race(runs, checks.flag("halving", halving)).stream(joint_seed(seed, runs))
