"""One algorithm after another, each starting from what those before it have found."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import attrs

from streamopt.core.snapshot import COMPLETE, RUNNING, Run, Snapshot, Status
from streamopt.core.stream import Algorithm, Measures, Stream, require_unstarted
from streamopt.hybrids.joining import (
    new_stream,
    probe,
    require_comparable,
    require_one_kind,
    require_one_problem,
    reseeded,
)
from streamopt.hybrids.nesting import NestedSnapshot, absorb, can_hand_over, end_of_run, overlaid
from streamopt.pipeline.resuming import reopened
from streamopt.pipeline.rules import Predicate, Rule
from streamopt.pipeline.steering import Adjustment
from streamopt.pipeline.stopping import FALLBACK, DefaultRule
from streamopt.support import checks


@attrs.frozen(slots=False, kw_only=True)
class ChainSnapshot(NestedSnapshot):
    """The state of a chain. `iteration`, the counts and `best` cover all its phases.

    Attributes:
        phase: Which run is under way, counting from 0.
        current: That run's own snapshot.
        phases: How many runs the chain has.
        handed: The snapshot from which that run was made, so that a resumed chain can remake it.
    """

    saved_as: ClassVar[str] = "then"
    readouts: ClassVar[tuple[str, ...]] = ("phase", "current", "phases", "handed")

    phase: int = 0
    current: Any = attrs.field(repr=False)
    phases: int = attrs.field(repr=False)
    handed: Any = attrs.field(default=None, repr=False)

    @property
    def lead(self) -> Any:
        return self.current

    def default_rule(self) -> Rule:
        return last_phase_done()


@attrs.frozen
class last_phase_done(Rule):
    """The default rule of a chain: that of its last run, and a backstop for a `when` that fails."""

    own: Rule = attrs.field(factory=DefaultRule, repr=False)

    def holds(self, snapshot: ChainSnapshot) -> Any:
        is_last = snapshot.phase == snapshot.phases - 1
        return (self.own if is_last else FALLBACK).holds(snapshot.current)


class Link(NamedTuple):
    """When one phase ends, and what makes the next."""

    when: Rule
    make: Callable[[Any], Stream[Any]]


class Chain(Algorithm[ChainSnapshot]):
    """The settings of `then`: the first stream, and a link to each later one."""

    name = "then"
    snapshot_type = ChainSnapshot

    def __init__(self, opening: Stream[Any], links: tuple[Link, ...]) -> None:
        self.opening, self.links, self.problem = opening, links, opening.algorithm.problem
        self._made: tuple[Any, Stream[Any]] = None, opening

    @property
    def several_objectives(self) -> bool:  # type: ignore[override]
        return bool(self.opening.algorithm.several_objectives)

    def describe(self, seed: int | None) -> Run | None:  # type: ignore[override]
        return self._opening(seed).describe()

    def first(self, seed: int | None) -> ChainSnapshot:
        return self._opened(self._opening(seed).first())

    def step(self, snapshot: ChainSnapshot) -> ChainSnapshot:
        s, run = snapshot, snapshot.current
        if s.phase < len(self.links) and (
            run.status != RUNNING or self.links[s.phase].when.holds(run)
        ):
            return self._handed_over(s)
        following = self._noted(s.phase, self._stream(s.phase, s.handed, s.run.seed).step(run))
        if following.status is RUNNING and following.keeps_best:
            return absorb(s, run, following, current=following)
        return self._absorbed(s, run, following)

    def resumed(self, saved: Snapshot) -> ChainSnapshot:
        """A chain goes on with this one's phases, and a plain run becomes the first of them."""
        if not isinstance(saved, ChainSnapshot):
            return self._opened(reopened(self.opening, saved))
        if saved.phase > len(self.links):
            raise ValueError(f"cannot resume in phase {saved.phase}: add the missing so.then")
        stream = self._stream(saved.phase, saved.handed, saved.run.seed)
        run = reopened(stream, saved.current)
        phases = len(self.links) + 1
        if phases == saved.phases and run.status == saved.current.status:
            return saved.changed(current=run)  # A later stage may have its own say in the status.
        return self._absorbed(saved.changed(phases=phases), run, run, iteration=saved.iteration)

    def remeasured(self, saved: ChainSnapshot, nudge: float) -> Measures:
        stream = self._stream(saved.phase, saved.handed, saved.run.seed)
        algorithm: Algorithm[Any] = stream.algorithm
        if self.problem is None or self.several_objectives or not saved.keeps_best:
            return algorithm.remeasured(saved.current, nudge)
        return super().remeasured(saved, nudge)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_made": (None, self.opening)}  # What `make` gave need not pickle.

    def _handed_over(self, s: ChainSnapshot) -> ChainSnapshot:
        phase, handed = s.phase + 1, overlaid(s.current, s)
        stream = self._stream(phase, handed, s.run.seed)
        probes = probe(f"phase {phase}", self.opening.algorithm, stream.algorithm, s.current)
        run = self._noted(phase, stream.first())
        require_one_problem("phase", [self.opening, stream], [s.run, run.run])
        require_one_kind([s.current, run])
        s = s.changed(evaluations=s.evaluations + probes, phase=phase, handed=handed)
        return self._absorbed(s, None, run)

    def _absorbed(self, s: ChainSnapshot, before: Any, run: Any, **changes: Any) -> ChainSnapshot:
        """`absorb`, with the status of the chain, and with an estimate in place of the last."""
        status = run.status
        if s.phase and status in (Status.INFEASIBLE, Status.NO_VALID_VALUE):
            status = Status.EXHAUSTED  # A failure again, unless an earlier phase has a result.
        if s.phase < len(self.links) and (status in COMPLETE or can_hand_over(run)):
            status = RUNNING
        s = absorb(s, before, run, current=run, status=status, **changes)
        if not run.keeps_best:
            return s.changed(best=run.best, best_value=run.best_value, status=status)
        # EM may converge with a violation, and its word stands.
        return s.changed(status=status) if run.status in COMPLETE else s

    def _stream(self, phase: int, handed: Any, seed: int | None) -> Stream[Any]:
        """The stream of a phase. It is made once, since `make` may be slow."""
        if phase == 0:
            return self.opening
        made_from, stream = self._made
        if made_from is not handed:
            stream = new_stream("then", self.links[phase - 1].make(handed))
            require_one_problem("phase", [self.opening, stream], [handed.run, stream.describe()])
            self._made = _, stream = handed, reseeded(stream, seed, "then", phase)
        return stream

    def _opening(self, seed: int | None) -> Stream[Any]:
        return self.opening.rebuilt(self.opening.algorithm, seed)

    def _opened(self, run: Snapshot) -> ChainSnapshot:
        run = self._noted(0, run)
        whole = ChainSnapshot(run=run.run, current=run, phases=len(self.links) + 1)
        return overlaid(whole, run, status=RUNNING if can_hand_over(run) else run.status)

    def _noted(self, phase: int, run: Any) -> Any:
        return self.links[phase].when.noted(run, run) if phase < len(self.links) else run


class then:
    """When the run under way ends, go on with another stream, made from what has been found.

    Stages before this one see the run before it alone. Those after it see a `ChainSnapshot`.

    Args:
        make: From a snapshot to a new stream on the same problem. The snapshot is the last of the
            run that has ended, with the best and the counts of the whole chain. The new stream's
            seed is replaced by one that follows from the first's.
        when: A stop rule on the run under way; by default the one that `solve` would use. A run
            that converges, or ends with no feasible point, is handed over in any case.

    >>> import streamopt as so
    >>> f = lambda x: x**3 - 2
    >>> polish = so.then(lambda s: so.newton(f, s.best), when=so.max_iterations(3))
    >>> final = so.solve(polish(so.bisection(f, 0, 3)))
    >>> final.phase, round(final.best, 9)
    (1, 1.25992105)
    """

    def __init__(self, make: Callable[[Any], Stream[Any]], when: Predicate | None = None) -> None:
        if isinstance(make, Stream):
            raise TypeError("then takes a function that makes a stream: so.then(lambda s: stream)")
        self.link = Link(end_of_run("then", when), checks.function("make", make))

    def __call__(self, stream: Stream[Any], /) -> Stream[ChainSnapshot]:
        require_unstarted("then", stream)
        require_comparable("then", stream)
        earlier = stream.algorithm
        if isinstance(earlier, Chain) and all(isinstance(s, Adjustment) for s in stream.stages):
            if stream.stages:
                raise ValueError(
                    f"{stream.stages[0].name} between two thens would mix up their phases: apply "
                    "it to the stream that `make` returns, or after the last then"
                )
            chain = Chain(earlier.opening, (*earlier.links, self.link))
        else:
            chain = Chain(stream.rebuilt(stream.algorithm, stream.seed), (self.link,))
        return Stream.of(chain, stream.seed, saved=stream.saved)
