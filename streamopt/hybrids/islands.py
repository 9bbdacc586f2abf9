"""Populations that evolve apart, and now and then pass their best round a ring.

Cohoon, Hegde, Martin and Richards (1987), "Punctuated equilibria: a parallel genetic algorithm".
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from itertools import groupby
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Array, Floats, Ints, read_only
from streamopt.core.population import PopulationMethod, settled
from streamopt.core.problem import Problem
from streamopt.core.randomness import Seed, child_seed, drawing, resolve_seed
from streamopt.core.ranking import new_best, ranked
from streamopt.core.record import brief
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import Run
from streamopt.core.status import CONVERGED, RUNNING, Status
from streamopt.core.stream import Algorithm, Stream
from streamopt.genetic.genes import distinct_rows
from streamopt.genetic.nsga import ParetoSnapshot, stacked_values
from streamopt.pipeline.sinks import default_rule
from streamopt.pipeline.stopping import Rule

_BEST = ("best", "best_value", "violation")

_PROBES = 3
"""At how many members two islands' functions must agree, unless they are the same objects."""


def _pooled(name: str) -> Any:
    def read(snapshot: "IslandsSnapshot") -> Any:
        if snapshot.pooled is None:
            raise AttributeError(f"only islands of nsga2 have {name}")
        return getattr(snapshot.pooled, name)

    return property(read)


@attrs.frozen(slots=False, kw_only=True)
class IslandsSnapshot(SearchSnapshot):
    """All the islands after a migration. `best` and the counts cover them all.

    Attributes:
        islands: The snapshot of each island.
        pooled: For `nsga2` islands, the best members that any has shown, as one generation.
            `front`, `front_values` and `hypervolume` are its own.
    """

    saved_as: ClassVar[str] = "islands"

    islands: tuple[Any, ...] = attrs.field(default=(), repr=False)
    pooled: ParetoSnapshot | None = attrs.field(default=None, repr=False)

    front = _pooled("front")
    front_values = _pooled("front_values")
    best_front_values = _pooled("best_front_values")
    hypervolume = _pooled("hypervolume")

    @property
    def population(self) -> Array:
        """The genes of every member, island by island."""
        return read_only(np.concatenate([each.population for each in self.islands]))

    @property
    def values(self) -> Floats:
        return read_only(stacked_values(*(each.values for each in self.islands)))

    @property
    def violations(self) -> Floats:
        return read_only(np.concatenate([each.violations for each in self.islands]))

    def default_rule(self) -> Callable[[Self], bool]:
        def all_done(snapshot: Self) -> bool:
            running = (each for each in snapshot.islands if each.status == RUNNING)
            return all(default_rule(each)(each) for each in running)

        return Rule("every island's own rule", all_done)


def _functions(problem: Problem) -> list[Any]:
    """The user's own functions, whatever wrappers they have, and the constraints' bounds."""
    limits = [(c.function.function, repr(c.lower), repr(c.upper)) for c in problem.constraints]
    return [problem.objective and problem.objective.function, *limits]


def _disagree(found: Floats, known: Floats) -> bool:
    """Whether values differ by more than single precision explains. Failures prove nothing."""
    if found.shape != known.shape:
        return bool(np.isfinite(found).any() and np.isfinite(known).any())
    valid = np.isfinite(found) & np.isfinite(known)
    scale = np.abs(known).max(axis=0, where=valid, initial=0)
    return bool((valid & ~np.isclose(found, known, rtol=0, atol=1e-5 * scale)).any())


def _founded(island: Stream[Any], seed: int) -> Any:
    return island.rebuilt(island.algorithm, seed).first()


def _evolved(generations: int, island: Stream[Any], snapshot: Any) -> Any:
    for _ in range(generations):
        snapshot = island.step(snapshot)
    return snapshot


@attrs.frozen(slots=False, eq=False)
class Islands(Algorithm[IslandsSnapshot]):
    """The settings of `islands`."""

    snapshot_type = IslandsSnapshot

    ring: tuple[Stream[Any], ...]
    every: int
    migrants: int
    executor: Executor | None = None

    @property
    def problem(self) -> Problem:
        problem: Problem = self.ring[0].algorithm.problem
        return problem

    @property
    def several_objectives(self) -> bool:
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
        probes = sum(self._probed(i, founded[0]) for i in range(1, len(self.ring)))
        return self._summed(start.changed(evaluations=probes), founded)

    def step(self, snapshot: IslandsSnapshot) -> IslandsSnapshot:
        evolved = self._on_each(functools.partial(_evolved, self.every), snapshot.islands)
        migrated = [
            self._welcomed(island, evolved[i], evolved[i - 1]) for i, island in enumerate(self.ring)
        ]
        return self._summed(snapshot, migrated)

    def _probed(self, index: int, first: Any) -> int:
        """Refuse an island whose functions disagree with the first's. Return the evaluations."""
        problem = self.ring[index].algorithm.problem
        if _functions(problem) == _functions(self.problem):
            return 0
        genes = first.population[:_PROBES].copy()
        for what, found, known in [
            ("objective", problem.values(genes, self.several_objectives), first.values),
            ("constraint", problem.violations(genes), first.violations),
        ]:
            if _disagree(found, known[:_PROBES]):
                raise ValueError(
                    f"islands share one problem, but island {index} has another {what}: it gives "
                    f"{brief(found)} where island 0 gives {brief(known[:_PROBES])}. If that is "
                    "noise, give every island the same function object"
                )
        return len(genes)

    def _on_each(self, work: Callable[[Stream[Any], Any], Any], given: Sequence[Any]) -> list[Any]:
        return list((map if self.executor is None else self.executor.map)(work, self.ring, given))

    def _welcomed(self, island: Stream[Any], host: Any, source: Any) -> Any:
        """`host`, with those of `source`'s best that it does not hold already."""
        if host.status != RUNNING:
            return host
        rows, members = self._emigrants(source), len(host.population)
        new, _ = distinct_rows(np.concatenate([host.population, source.population[rows]]), members)
        if len(rows := rows[new - members]) == 0:
            return host
        migrants = source.population[rows], source.values[rows], source.violations[rows]
        return island.algorithm.admit(host, *migrants)

    def _emigrants(self, source: Any) -> Ints:
        if not self.several_objectives:
            order = ranked(source.values.copy(), source.violations.copy(), self.problem.sign)
            return order[: self.migrants]
        # A front leads its population, and none of its members is better than another.
        leading = min(max(len(source.front), self.migrants), len(source.population))
        with drawing(source.run.seed, source.iteration, lane=1) as rng:
            return rng.permutation(leading)[: self.migrants]

    def _summed(self, before: IslandsSnapshot, islands: list[Any]) -> IslandsSnapshot:
        spent = sum(each.evaluations for each in islands)
        spent -= sum(each.evaluations for each in before.islands)
        after = before.changed(
            iteration=before.iteration + 1,
            evaluations=before.evaluations + spent,
            failures=sum(each.failures for each in islands),
            islands=tuple(islands),
        )
        after = self._with_front(after) if self.several_objectives else self._with_best(after)
        statuses = {each.status for each in islands}
        if Status.DIVERGED in statuses:
            return after.changed(status=Status.DIVERGED)
        return after if RUNNING in statuses else settled(after.changed(status=CONVERGED))

    def _with_best(self, snapshot: IslandsSnapshot) -> IslandsSnapshot:
        records = np.array([(each.best_value, each.violation) for each in snapshot.islands])
        values, violations = records.T.copy()
        index, _ = new_best(
            values, violations, self.problem.sign, snapshot.best_value, snapshot.violation
        )
        if index < 0 and snapshot.best is not None:
            return snapshot
        best = {name: getattr(snapshot.islands[max(index, 0)], name) for name in _BEST}
        return snapshot.changed(**best, best_iteration=snapshot.iteration)

    def _with_front(self, snapshot: IslandsSnapshot) -> IslandsSnapshot:
        size = sum(island.algorithm.population for island in self.ring)
        method = attrs.evolve(self.ring[0].algorithm, population=size)
        before = snapshot.pooled or method.initial(snapshot.run)
        after = method.admit(before, snapshot.population, snapshot.values, snapshot.violations)
        pooled = method.scored(before, after.changed(iteration=snapshot.iteration))
        best = {name: getattr(pooled, name) for name in (*_BEST, "best_iteration")}
        return snapshot.changed(**best, pooled=pooled)


def islands(
    *streams: Stream[Any] | Iterable[Stream[Any]],
    every: int = 10,
    migrants: int = 2,
    executor: Executor | None = None,
    seed: Seed = None,
) -> Stream[IslandsSnapshot]:
    """Join population streams on one problem. One step is `every` generations and a migration.

    Args:
        *streams: The islands, or one list of them. Each keeps its own steering stages.
        every: Generations between migrations.
        migrants: How many of its best each island copies to the next, with their values.
        executor: Any `concurrent.futures.Executor` on which to step the islands. It never
            changes the result. For processes, the objective and the stages must pickle.
        seed: Fixes the run; by default it follows from the streams' seeds. Each island gets a
            seed of its own from it, so islands built alike still differ.

    >>> import streamopt as so
    >>> one = so.genetic_algorithm(sum, so.Bits(30), population=10, seed=1)
    >>> so.solve(islands([one] * 3), so.reached(0)).best_value
    0.0
    """
    listed = len(streams) == 1 and isinstance(streams[0], Iterable)
    given: list[Any] = list(streams[0] if listed and type(streams[0]) is not Stream else streams)
    if not given:
        raise ValueError("islands needs at least one stream")
    ring = tuple(_as_island(stream, f"island {i}") for i, stream in enumerate(given))
    _require_one_problem(ring)
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {executor!r}: "
            "for Dask, give client.get_executor(pure=False)"
        )
    settings = Islands(
        ring, checks.whole("every", every, least=1), checks.whole("migrants", migrants), executor
    )
    inherited = child_seed(0, *(stream.seed for stream in given))
    return settings.stream(inherited if seed is None else resolve_seed(seed))


def _as_island(stream: Any, label: str) -> Stream[Any]:
    if not isinstance(stream, Stream):
        raise TypeError(
            f"{label} must be a Stream, not a {type(stream).__name__}: "
            "put until, log and other stages that only observe after islands"
        )
    method = stream.algorithm
    if getattr(type(method), "admit", PopulationMethod.admit) is PopulationMethod.admit:
        raise ValueError(f"{label}, {stream!r}, has no population that takes migrants")
    if stream.latest is not None or stream._resumed is not None:
        raise ValueError(f"{label} has a past: join new streams, and put resume after islands")
    return stream.with_stages(stream.stages)


def _require_one_problem(ring: Sequence[Stream[Any]]) -> None:
    """Migrants keep their values, which must therefore mean the same everywhere."""

    def traits(method: Any) -> dict[str, object]:
        run = method.describe(None)
        return {
            "space": run.space,
            "number of objectives": method.several_objectives,
            "direction (maximize)": run.maximize,
            "data set, directions or reference": run.data,
            "number of constraints": len(method.problem.constraints),
        }

    expected = traits(ring[0].algorithm)
    for i, island in enumerate(ring):
        for trait, value in traits(island.algorithm).items():
            if value != expected[trait]:
                raise ValueError(f"islands share one problem, but island {i} has another {trait}")
