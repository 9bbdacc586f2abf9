"""Populations that evolve apart, and now and then pass their best round a ring.

Cohoon, Hegde, Martin and Richards (1987), "Punctuated equilibria: a parallel genetic algorithm".
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from itertools import groupby, zip_longest
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import Seed, child_seed, drawing
from streamopt.core.search import SearchSnapshot, record_best
from streamopt.core.snapshot import CONVERGED, RUNNING, Run, Status
from streamopt.core.stream import Algorithm, Measures, Stream
from streamopt.genetic import ParetoSnapshot
from streamopt.hybrids.joining import joint_seed, new_streams, probe, require_one_problem
from streamopt.hybrids.nesting import absorb
from streamopt.objectives.executors import ExecutorLike, as_executor, map_on
from streamopt.objectives.problem import Problem
from streamopt.pipeline.resuming import reopened
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import default_rule
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, read_only, stacked
from streamopt.support.distinct import distinct_rows


def _pooled(name: str) -> Any:
    def read(snapshot: "IslandsSnapshot") -> Any:
        if snapshot.pooled is None:
            raise AttributeError(f"only islands of nsga2 or nsga3 have {name}")
        return getattr(snapshot.pooled, name)

    return property(read)


@attrs.frozen(slots=False, kw_only=True)
class IslandsSnapshot(SearchSnapshot):
    """All the islands after a migration. `best` and the counts cover them all.

    Attributes:
        islands: The snapshot of each island.
        pooled: With several objectives, the best members that any has shown, as one generation.
            `front`, `front_values`, `hypervolume` and `choose` are its own.
    """

    saved_as: ClassVar[str] = "islands"
    readouts: ClassVar[tuple[str, ...]] = ("pooled",)

    islands: tuple[Any, ...] = attrs.field(default=(), repr=False)
    pooled: ParetoSnapshot | None = attrs.field(default=None, repr=False)

    front = _pooled("front")
    front_values = _pooled("front_values")
    best_front_values = _pooled("best_front_values")
    hypervolume = _pooled("hypervolume")
    choose = _pooled("choose")

    @property
    def population(self) -> Array:
        """The genes of every member, island by island."""
        return read_only(np.concatenate([each.population for each in self.islands]))

    @property
    def values(self) -> Floats:
        return read_only(stacked(*(each.values for each in self.islands)))

    @property
    def violations(self) -> Floats:
        return read_only(np.concatenate([each.violations for each in self.islands]))

    def default_rule(self) -> Rule:
        return every_island_done()


class every_island_done(Rule):
    """The default rule of islands: each has ended, or meets its own."""

    def holds(self, snapshot: IslandsSnapshot) -> bool:
        running = (each for each in snapshot.islands if each.status == RUNNING)
        return all(default_rule(each)(each) for each in running)


def _founded(island: Stream[Any], seed: int) -> Any:
    return island.rebuilt(island.algorithm, seed).first()


def _evolved(generations: int, island: Stream[Any], snapshot: Any) -> Any:
    for _ in range(generations):
        snapshot = island.step(snapshot)
    return snapshot


@attrs.frozen(slots=False, eq=False)
class Islands(Algorithm[IslandsSnapshot]):
    """The settings of `islands`."""

    name = "islands"
    snapshot_type = IslandsSnapshot

    ring: tuple[Stream[Any], ...]
    every: int
    migrants: int
    executor: Executor | None
    problem: Problem

    @property
    def several_objectives(self) -> bool:  # type: ignore[override]
        return bool(self.ring[0].algorithm.several_objectives)

    def describe(self, seed: int | None) -> Run:
        names = groupby(island.algorithm.name for island in self.ring)
        kinds = ", ".join(f"{len(list(alike))} {name}" for name, alike in names)
        run: Run = self.ring[0].algorithm.describe(seed)
        return run.changed(algorithm=f"islands({kinds})")

    def first(self, seed: int) -> IslandsSnapshot:
        seeds = [child_seed(seed, "island", i) for i in range(len(self.ring))]
        start = IslandsSnapshot(iteration=-1, run=self.describe(seed))
        founded = self._on_each(_founded, seeds)
        methods = (island.algorithm for island in self.ring)
        probes = sum(
            probe(f"island {i}", self.ring[0].algorithm, each, founded[0])
            for i, each in enumerate(methods)
        )
        return self._summed(start.changed(evaluations=probes), founded)

    def step(self, snapshot: IslandsSnapshot) -> IslandsSnapshot:
        evolved = self._on_each(functools.partial(_evolved, self.every), snapshot.islands)
        migrated = [
            _welcomed(
                island.settings(evolved[i]), evolved[i], self._emigrants(i - 1, evolved[i - 1])
            )
            for i, island in enumerate(self.ring)
        ]
        return self._summed(snapshot, migrated)

    def resumed(self, saved: IslandsSnapshot) -> IslandsSnapshot:
        pairs = zip(super().resumed(saved).islands, self.ring, strict=True)
        return saved.changed(islands=tuple(reopened(stream, run) for run, stream in pairs))

    def remeasured(self, saved: IslandsSnapshot, nudge: float) -> Measures:
        if saved.pooled is None:
            return super().remeasured(saved, nudge)
        algorithm: Algorithm[Any] = self.ring[0].algorithm
        return algorithm.remeasured(saved.pooled, nudge)

    def steered(self, before: IslandsSnapshot, after: IslandsSnapshot) -> IslandsSnapshot:
        for island, old, new in zip(self.ring, before.islands, after.islands, strict=True):
            if new is not old and island.algorithm.steered(old, new) is not new:
                raise ValueError("to change an island's members, steer that island's own stream")
        return after

    def _on_each(self, work: Callable[[Stream[Any], Any], Any], given: Sequence[Any]) -> list[Any]:
        return map_on(self.executor, work, self.ring, given)

    def _emigrants(self, index: int, source: Any) -> Population:
        members: Population = self.ring[index].algorithm.members(source)
        if not self.several_objectives:
            return members.best(self.migrants)
        # A front leads its population, and none of its members is better than another.
        leading = min(max(len(source.front), self.migrants), len(members))
        with drawing(source.run.seed, source.iteration, lane=1) as rng:
            return members[rng.permutation(leading)[: self.migrants]]

    def _summed(self, before: IslandsSnapshot, islands: list[Any]) -> IslandsSnapshot:
        s = before.changed(iteration=before.iteration + 1, islands=tuple(islands))
        for old, new in zip_longest(before.islands, islands):
            s = absorb(s, old, new, iteration=s.iteration)
        if self.several_objectives:
            s = self._with_front(s)
        statuses = {each.status for each in islands}
        if Status.DIVERGED in statuses or RUNNING in statuses:
            return s.changed(status=Status.DIVERGED if Status.DIVERGED in statuses else RUNNING)
        return record_best(
            s, None, math.nan, evaluations=0, iteration=s.iteration, status=CONVERGED
        )

    def _with_front(self, s: IslandsSnapshot) -> IslandsSnapshot:
        size = sum(island.algorithm.population for island in self.ring)
        method = attrs.evolve(self.ring[0].algorithm, population=size)
        before = s.pooled or method.initial(s.run)
        after = method.admit(before, Population(s.population, s.values, s.violations))
        pooled = method.scored(after.changed(iteration=s.iteration))
        names = ("best", "best_value", "violation", "best_iteration")
        return s.changed(**{name: getattr(pooled, name) for name in names}, pooled=pooled)


def _welcomed(method: PopulationMethod[Any], host: Any, migrants: Population) -> Any:
    """`host`, with those of the migrants that it does not hold already."""
    if host.status != RUNNING:
        return host
    members = method.members(host)
    new, _ = distinct_rows(np.concatenate([members.genes, migrants.genes]), len(members))
    return method.admit(host, migrants[new - len(members)]) if len(new) else host


def islands(
    *streams: Stream[Any] | Iterable[Stream[Any]],
    every: int = 10,
    migrants: int = 2,
    executor: ExecutorLike | None = None,
    seed: Seed = None,
) -> Stream[IslandsSnapshot]:
    """Join population streams on one problem. One step is `every` generations and a migration.

    Args:
        *streams: The islands, or one list of them. Each keeps its own steering stages.
        every: Generations between migrations.
        migrants: How many of its best each island copies to the next, with their values.
        executor: Whatever `parallel` takes, on which to step the islands. It never
            changes the result. For processes, the objective and the stages must pickle.
        seed: Fixes the run; by default it follows from the streams' seeds. Each island gets a
            seed of its own from it, so islands built alike still differ.

    Returns:
        The stream.

    >>> import streamopt as so
    >>> one = so.genetic_algorithm(sum, so.Bits(30), population=10, seed=1)
    >>> so.solve(islands([one] * 3), so.reached(0)).best_value
    0.0
    """
    ring = new_streams("islands", streams)
    for i, island in enumerate(ring):
        if not isinstance(island.algorithm, PopulationMethod):
            raise ValueError(f"island {i}, {island!r}, has no population that takes migrants")
    require_one_problem("island", ring, [island.describe() for island in ring])
    settings = Islands(
        ring,
        checks.whole("every", every, least=1),
        checks.whole("migrants", migrants),
        None if executor is None else as_executor(executor),
        ring[0].algorithm.problem,
    )
    return settings.stream(joint_seed(seed, ring))
