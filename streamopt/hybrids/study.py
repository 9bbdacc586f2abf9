"""Ask and tell for the real world, where results come in any order, late or never.

A method that can learn from any evaluated points has `suggest` and `observe` of its own. For all
others a study keeps to generations: it closes one once as many results have come as it has members,
or as are pending if that is more. CMA-ES then learns from whichever points those are. The others
rank a missing member last, and take in results that belong to no open generation as migrants.
"""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, runtime_checkable

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.population import Population, PopulationMethod
from streamopt.core.randomness import Seed, child_seed
from streamopt.core.search import record_best
from streamopt.core.snapshot import RUNNING, Run, Status
from streamopt.hybrids.nesting import NestedSnapshot, absorb
from streamopt.objectives.recording import with_trials
from streamopt.objectives.results import Evaluation, Result, Told
from streamopt.pipeline.rules import Rule
from streamopt.pipeline.stopping import DefaultRule
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.distinct import distinct_rows
from streamopt.support.inputs import aligned, as_frame, index_of
from streamopt.support.values import same

_SAME_POINT = 1e-12
"""A candidate this close to a pending one, relatively, is that one after a trip through text."""

_FRUITLESS_DRAWS = 20
"""Generations drawn with nothing new, after which a small space is taken to be used up."""


@runtime_checkable
class SteadyState(Protocol):
    """A method with no generations, which a study only has to keep the books for."""

    def suggest(self, snapshot: Any, n: int, pending_genes: Array, /) -> Array: ...

    def observe(self, snapshot: Any, population: Population, /) -> Any: ...


@attrs.frozen(slots=False, kw_only=True)
class StudySnapshot(NestedSnapshot):
    """The state of a study. `iteration` counts the calls of `observe`.

    Attributes:
        pending: The candidates that were suggested and have no result yet.
        observations: What `observe` was told, which `trials` gives as a table.
        current: The method's own snapshot.
        pending_genes: The genes of `pending`.
        arrived: The genes, values and violations that wait for their generation to close.
        draws: How many generations have been drawn from `current` and found used up.
    """

    saved_as: ClassVar[str] = "study"
    readouts: ClassVar[tuple[str, ...]] = ("pending", "observations", "pending_genes", "arrived")

    pending: tuple[Any, ...] = ()
    observations: tuple[Any, ...] = attrs.field(default=(), repr=False)
    current: Any = attrs.field(repr=False)
    pending_genes: Floats = attrs.field(repr=False)
    arrived: tuple[Floats, Floats, Floats] = attrs.field(repr=False)
    draws: int = attrs.field(default=0, repr=False)

    @property
    def lead(self) -> Any:
        return self.current

    def default_rule(self) -> Rule:
        return method_done()


@attrs.frozen
class method_done(Rule):
    """The default rule of a study: that of its method."""

    own: Rule = attrs.field(factory=DefaultRule, repr=False)

    def holds(self, snapshot: StudySnapshot) -> Any:
        return snapshot.current.evaluations > 0 and self.own.holds(snapshot.current)


class Study:
    """Pure `suggest` and `observe`, for experiments that are run outside the program.

    Args:
        method: The settings of any population method, such as `so.Portfolio(problem)`. The
            problem's objective is never called, and may be None.

    >>> import streamopt as so
    >>> study = so.Study(so.CMAES(so.Problem(None, {"heat": (20, 90)})))
    >>> snapshot, (first, second) = study.suggest(study.start(seed=1), 2)
    >>> snapshot = study.observe(snapshot, [second, {"heat": 37}], [0.8, 0.3])
    >>> snapshot.best, snapshot.pending == (first,)
    ({'heat': 37.0}, True)
    """

    def __init__(self, method: PopulationMethod[Any]) -> None:
        if not isinstance(method, PopulationMethod):
            raise TypeError(
                f"Study takes the settings of a population method, such as so.Portfolio(problem), "
                f"and asynchronous takes its stream: {type(method).__name__} is not one"
            )
        self.method: PopulationMethod[Any] = method
        self.space = method.problem.space
        self._drawn: tuple[Any, dict[int, tuple[Array, Any]]] = None, {}

    def describe(self, seed: int | None) -> Run:
        """The `run` record of a study from `seed`."""
        run = self.method.describe(seed)
        return run.changed(algorithm=f"study({run.algorithm})")

    def start(self, seed: Seed = None) -> StudySnapshot:
        """The snapshot before any suggestion. `seed` fixes the study, given the same results."""
        run, nothing = self.method.start(seed), np.empty((0, self.space.size))
        first = StudySnapshot(
            iteration=-1,
            run=self.describe(run.run.seed),
            current=run,
            pending_genes=nothing,
            arrived=(nothing, np.empty(0), np.empty(0)),
        )
        return _with_known(first, None)

    def suggest(self, snapshot: StudySnapshot, n: int = 1) -> tuple[StudySnapshot, Any]:
        """New candidates, none of which is pending already.

        Args:
            snapshot: The latest snapshot.
            n: How many. Fewer come if the run has ended, or its budget or its space is used up.

        Returns:
            The snapshot in which they are pending; and the candidates, as `ask` gives them.
        """
        s, n = self.resumed(snapshot, "suggest"), checks.whole("n", n)
        if s.status != RUNNING or n == 0:
            genes = s.pending_genes[:0]
        elif isinstance(self.method, SteadyState):
            genes = self.method.suggest(s.current, n, s.pending_genes)
        else:
            s, genes = self._from_generations(s, n)
        if n and s.status == RUNNING and not (len(genes) or s.pending):
            s = s.changed(status=Status.EXHAUSTED)
        s = s.changed(
            pending=(*s.pending, *map(self.space.solution, genes)),
            pending_genes=np.concatenate([s.pending_genes, genes]),
        )
        return s, self.space.decode(genes)

    def observe(
        self,
        snapshot: StudySnapshot,
        candidates: Sequence[Any] | Array,
        values: Told,
        violations: ArrayLike | None = None,
    ) -> StudySnapshot:
        """Take in some results.

        Args:
            snapshot: The latest snapshot.
            candidates: One point, several or a data frame: in any order, suggested or not. Columns
                that are not in a named space are passed over.
            values: A number or a `Result` for each. NaN marks a failure, or a lost result.
            violations: As for `tell`.

        Returns:
            The next snapshot.
        """
        s = self.resumed(snapshot, "observe")
        points: Any = candidates
        if (names := self.space.names) and (sheet := as_frame(candidates)) is not None:
            points = sheet.select([each for each in sheet.columns if each in names])
        genes, answered = self._matched(s, self.space.genes_of(points, "candidates"))
        values, violations = _by_position(candidates, values=values, violations=violations)
        found = self.method.problem.told(genes, values, violations, self.method.several_objectives)
        _, rows = with_trials(lambda: self.method.problem.record(genes, found))
        noted = ((*row[:3], dict(row.extras), s.iteration + 1) for row in rows)
        return self.observed(s, genes, found, answered).changed(
            observations=(*s.observations, *noted)
        )

    def observed(
        self, s: StudySnapshot, genes: Array, found: Evaluation, answered: Ints
    ) -> StudySnapshot:
        """`observe`, for results that are known to answer these places in `pending`."""
        results = Population(genes, found.values, found.violations, self.method.problem.maximize)
        waiting = np.delete(np.arange(len(s.pending)), answered)
        s = s.changed(
            pending=tuple(s.pending[i] for i in waiting), pending_genes=s.pending_genes[waiting]
        )
        if s.current.status == RUNNING and isinstance(self.method, SteadyState):
            s = s.changed(current=self.method.observe(s.current, results))
        elif s.current.status == RUNNING:
            s = self._closed(s, Population(*s.arrived, results.maximize).merge(results))
        return self._recorded(s, results)

    def resumed(self, snapshot: StudySnapshot, verb: str) -> StudySnapshot:
        """`snapshot` under these settings, or an error if it belongs to another problem."""
        if not isinstance(snapshot, StudySnapshot):
            raise TypeError(f"{verb} takes the study's snapshot, not a {type(snapshot).__name__}")
        self.method.describe(None).require_like(snapshot.current.run, verb)
        # A new budget, for one, takes effect.
        current = self.method.resumed(snapshot.current)
        return _with_known(
            snapshot.changed(current=current, status=current.status), snapshot.current.best
        )

    def _matched(self, s: StudySnapshot, genes: Array) -> tuple[Array, Ints]:
        """`genes`, with pending points restored to the last bit; and their places in `pending`."""
        genes = genes.astype(float)
        places: list[int] = []
        if s.pending:
            known = self.space.genes_of(s.pending)
            for i, row in enumerate(genes):
                is_same = np.isclose(known, row, rtol=_SAME_POINT, atol=0).all(axis=1)
                is_same[places] = False
                if is_same.any():
                    places.append(
                        int(np.argmin(np.where(is_same, abs(known - row).sum(1), np.inf)))
                    )
                    genes[i] = s.pending_genes[places[-1]]
        return genes, np.array(places, np.int64)

    def _recorded(self, s: StudySnapshot, results: Population) -> StudySnapshot:
        run, changes = s.current, {"status": s.current.status}
        if not self.method.several_objectives:
            columns = results.genes, results.values, results.violations
            after: StudySnapshot = self.method.recorded(s, *columns, changes)
            return after
        failures = int(np.isnan(results.values).reshape(len(results), -1).any(axis=1).sum())
        best = run.best, run.best_value, run.violation
        return record_best(s, *best, evaluations=len(results), failures=failures, **changes)

    # Generations

    def _from_generations(self, s: StudySnapshot, n: int) -> tuple[StudySnapshot, Array]:
        """The open generation's next members, and then others from the same distribution."""
        s = self._closed(s, Population(*s.arrived, self.method.problem.maximize))
        taken = np.concatenate([s.pending_genes, s.arrived[0]])
        first, fruitless = len(taken), 0
        while s.current.status == RUNNING and fruitless < _FRUITLESS_DRAWS:
            pool = np.concatenate([taken, self._generation(s.current, s.draws)[0]])
            new = pool[distinct_rows(self.space.canonical(pool), len(taken))[0]]
            taken = np.concatenate([taken, new[: first + n - len(taken)]])
            if len(taken) == first + n:
                break
            s, fruitless = s.changed(draws=s.draws + 1), 0 if len(new) else fruitless + 1
        if len(taken) == first and not s.pending and s.current.status == RUNNING:
            # The method has only repeats to offer, whose values are known.
            return self._from_generations(self._closed(s, Population(*s.arrived), early=True), n)
        return s.changed(status=s.current.status), taken[first:]

    def _generation(self, run: Any, draw: int) -> tuple[Array, Any]:
        """The method's proposal; for a later `draw`, one from another seed. Each is made once."""
        if self._drawn[0] is not run:
            self._drawn = run, {}
        if draw not in (drawn := self._drawn[1]):
            seed = child_seed(run.run.seed, "draw", draw) if draw else run.run.seed
            drawn[draw] = self.method.propose(run.changed(run=run.run.changed(seed=seed)))
            if draw and run.iteration < 0 and same(drawn[draw][0], self._generation(run, 0)[0]):
                # The first generation is fixed at the start, so take another start's.
                drawn[draw] = self.method.propose(self.method.start(seed))
        return drawn[draw]

    def _closed(self, s: StudySnapshot, arrived: Population, early: bool = False) -> StudySnapshot:
        """`s`, with its generation closed if enough results have `arrived`."""
        run = s.current
        while run.status == RUNNING and (
            early or len(arrived) >= self._quorum(run, len(s.pending))
        ):
            run = self._advanced(run, arrived)
            s, arrived, early = s.changed(current=run, draws=0), arrived[:0], False
        columns = arrived.genes, arrived.values, arrived.violations
        return s.changed(arrived=tuple(read_only(np.array(each, float)) for each in columns))

    def _quorum(self, run: Any, pending: int) -> int:
        """Generations smaller than `pending` would learn from points drawn many updates ago."""
        size = len(self._generation(run, 0)[0])
        return size and max(size, pending)

    def _advanced(self, run: Any, arrived: Population) -> Any:
        """The method's next snapshot. Members with no result rank last."""
        method, (genes, extra) = self.method, self._generation(run, 0)
        count = len(arrived)
        pool = np.concatenate([arrived.genes, genes], dtype=float)
        rows = distinct_rows(self.space.canonical(pool))[1][count:]
        is_own = len(rows) == count and (rows < count).all()
        if not is_own and (stand_in := method.as_proposal(run, arrived.genes)):
            return method.advance(run, *stand_in, arrived.values.copy(), arrived.violations.copy())
        missing = Population(genes[:1], [math.nan], [math.inf])
        members = arrived.merge(missing)[np.minimum(rows, count)]
        run = method.advance(run, genes, extra, members.values, members.violations)
        migrants = arrived[np.setdiff1d(np.arange(count), rows)]
        return method.admit(run, migrants) if len(migrants) else run


def _with_known(s: StudySnapshot, best: Any) -> StudySnapshot:
    """`s` with any best other than `best` that its method has from earlier trials."""
    if (run := s.current).best is best:
        return s
    return absorb(s, run, run, iteration=s.iteration, status=s.status)


def _by_position(candidates: Any, **columns: Any) -> list[Any]:
    """The columns in the order of the candidates. A lone number or `Result` is a column of one."""
    if as_frame(candidates) is not None and index_of(candidates) is not None:
        matched = aligned(candidates=candidates, **columns)[1:]
        return [each if index_of(each) is None else each.reset_index(drop=True) for each in matched]
    return [
        [each] if np.isscalar(each.value if isinstance(each, Result) else each) else each
        for each in columns.values()
    ]
