"""Moves for a function over a space.

In a box each coordinate's step adapts to its acceptance rate (Corana, Marchesi, Martini and
Ridella 1987). Moves along differences of earlier states (ter Braak and Vrugt 2008) follow valleys
and the edges of constraints, and long jumps leave a basin at any temperature.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from operator import methodcaller
from traceback import walk_tb
from typing import Any, cast

import numpy as np

from streamopt.annealing.chains import Chain, Proposal, Sweep, Swept
from streamopt.annealing.metropolis import (
    AcceptanceRange,
    Crossings,
    Function,
    accepts_next,
    compiled_full_sweep,
    full_sweep,
    inverse,
)
from streamopt.annealing.strain import Gauge, strain_of
from streamopt.core.randomness import drawing
from streamopt.objectives.calling import Objective
from streamopt.objectives.problem import Problem
from streamopt.objectives.recording import ledger
from streamopt.objectives.repair import Repair
from streamopt.objectives.results import packed, total_violation
from streamopt.spaces.box import Bits, Box
from streamopt.spaces.permutation import Permutation
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import is_compiled, jit, jitable, per_callbacks
from streamopt.support.numba_internals import call_python, return_type, teach_call_python

_JUMP, _ALONG_TRAIL, _COORDINATE = range(3)
"""Kinds of move in a box. A short move of coordinate i is of kind `_COORDINATE + i`."""

_TRAIL_SHARE, _JUMP_SHARE = 0.3, 0.3
"""Of all moves in a box. Short ones, which polish, keep the largest share."""

_TRAIL = 24
"""Earlier states kept: enough to span a valley, and recent enough to be of its present scale."""

_TARGET_RATE = 0.35
"""The share of short moves to accept, between a random walk's best in one dimension and in many."""

_EXCHANGES, _CONSTRAINED_EXCHANGES = 0.25, 0.6
"""Their share of moves on bits. At the edge of a constraint, a lone flip seldom helps."""

_OUTSIDE, _OUTSIDE_AMONG_REALS = 0.9, 0.3
"""The share of its time that a chain should be infeasible.

A soft penalty keeps a discrete chain moving. Real numbers must also settle on the edge.
"""

_RUNAWAY = 1e40
"""A best this many times larger than the start is far beyond a badly chosen one."""

_DRAWS = 4
"""The most uniform draws that a move and its acceptance take."""

_WARM_UP = 100_000
"""Moves that a process makes in Python before compiling pays for loading Numba."""

_FLOATS = np.finfo(float)
_WIDEST = 5e306
"""Half the longest move: any more, and the growth of a step could overflow."""


@jitable(forceinline=True, allocates=True)
def _copy(genes: Floats) -> Floats:
    """For a move that counts no references, and so must hand its one copy on to the sweep."""
    return genes.copy()


@jitable(forceinline=True, allocates=False)
def _in_box(genes: Floats, context: Any, draws: Iterator[float]) -> tuple[Floats, int]:
    """Move along a difference of two points of the trail, or else along one coordinate."""
    steps, reach, free, limits, gaps, lows, highs = context
    moved, choice, size = _copy(genes), next(draws), 2 * next(draws) - 1
    if choice < _TRAIL_SHARE and len(gaps):
        np.multiply(gaps[int(next(draws) * len(gaps))], steps[_ALONG_TRAIL] * size, moved)
        np.fmin(np.fmax(np.add(genes, moved, moved), lows, moved), highs, moved)
        return moved, _ALONG_TRAIL
    i = free[int(next(draws) * len(free))]
    low, high, discrete, categorical = limits[i]
    if choice >= 1 - _JUMP_SHARE or categorical:
        kind, step = _JUMP, reach[i] * size * (1.0 if categorical else abs(size))
    else:
        kind, step = _COORDINATE + i, steps[_COORDINATE + i] * size
    value = float(genes[i])
    if discrete:
        # A whole step of at least one, round the ends, so that no move is wasted.
        step = math.copysign(min(math.floor(abs(step)) + 1.0, reach[i]), step)
        value = low + (value + step - low) % (reach[i] + 1)
    else:
        value += step
        if not low <= value <= high:
            edge = low if value < low else high
            value = min(max(edge + (edge - value), low), high)
    moved[i] = value
    return moved, kind


@jitable(forceinline=True)
def _in_bits(genes: Floats, context: Any, draws: Iterator[float]) -> tuple[Floats, int]:
    """Flip a bit, or exchange it with an unlike one, which keeps their sum."""
    i, moved = int(next(draws) * len(genes)), genes.copy()
    if next(draws) < context:
        unlike = (genes != genes[i]).nonzero()[0]
        if len(unlike) == 0:
            return moved, _JUMP
        moved[unlike[int(next(draws) * len(unlike))]] = genes[i]
    moved[i] = 1 - genes[i]
    return moved, _JUMP


@jitable(forceinline=True)
def _in_order(genes: Array, context: Any, draws: Iterator[float]) -> tuple[Array, int]:
    """Swap two items, reverse a stretch, or carry the item at one end of it to the other."""
    count = len(genes)
    first = int(next(draws) * count)
    second = (first + 1 + int(next(draws) * (count - 1))) % count
    begin, end = min(first, second), max(first, second)
    choice, moved = next(draws), genes.copy()
    # `positive` copies, and compiles several seconds sooner than an assignment to a slice.
    if choice < 1 / 3:
        moved[begin], moved[end] = genes[end], genes[begin]
    elif choice < 2 / 3:
        np.positive(genes[begin : end + 1][::-1], moved[begin : end + 1])
    else:
        forward = int(first < second)
        np.positive(
            genes[begin + forward : end + forward], moved[begin + 1 - forward : end + 1 - forward]
        )
        moved[second] = genes[first]
    return moved, _JUMP


class SpaceProposal(Proposal):
    """A proposal whose points are the genes of a space."""

    space: Space

    def starts(self, x0: Any) -> Sequence[Any]:
        return [] if x0 is None else self.points(x0, "x0")

    def points(self, states: Any, name: str) -> Sequence[Any]:
        if len(genes := self.space.genes_of(states, name)) == 0:
            raise ValueError(f"{name} is empty")
        return list(genes)

    def first_point(self, rng: np.random.Generator) -> Any:
        return self.space.sample(rng, 1)[0]


class ObjectiveProposal(SpaceProposal):
    """Moves in the space of any `Problem`, each of which calls its objective."""

    start_evaluations = 1
    neighbour: Function
    repair: Repair | None = None
    moves_in_python = 0  # In this process, of those that `_calling_python` could have made.
    _names_of_reals: Sequence[str] | None = None

    def __init__(self, problem: Problem) -> None:
        if problem.objective is None:
            raise ValueError("annealing needs an objective")
        self.problem, self.space, self.objective = problem, problem.space, problem.objective
        self.default_moves = max(12 * self.space.size, 80)
        self.constrained = bool(problem.constraints)
        self.dtype = _candidate_dtype(self.space)
        self._limit = _lone_limit(problem)
        self._kinds = _COORDINATE + self.space.size
        self.direct = self.objective.direct and not problem.guards
        plain = self.direct and self.dtype is not None and not problem.constraints
        self._is_compiled = plain and is_compiled(self.objective.function)

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        """A compiled sweep would leave `trials` no record."""
        return self._is_compiled and ledger() is None

    def chain_at(self, point: Array) -> Chain:
        value, strain = self._evaluator()(point, gauge := Gauge())
        fields = gauge.fields_of(point, strain)
        return Chain(self.space.solution(point), value, genes=point, **fields)

    def context(self, chain: Chain, compiled: bool) -> Any:
        """What `neighbour` needs besides the genes."""
        return 0

    def learnt(self, chain: Chain, genes: Array, tried: Any, taken: Any) -> dict[str, Any]:
        """The fields that change, once a sweep has tried and taken these moves of each kind."""
        return {}

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        if self.compiled and _returns_a_number(self.objective.function, self.dtype):
            try:
                return self._swept(chain, sweep, self._all_compiled)
            except Exception:
                # Compiled code cannot name the candidate, so meet the same error from Python.
                self._swept(chain, sweep, self._in_python)
                raise
        if self.direct and not self.repair and chain.weights is None and ledger() is None:
            if ObjectiveProposal.moves_in_python >= _WARM_UP and _calling_sweep(self.neighbour):
                return self._swept(chain, sweep, self._calling_python)
            ObjectiveProposal.moves_in_python += sweep.moves
        return self._swept(chain, sweep, self._in_python)

    # Three ways to run `full_sweep`, which give the same run.

    def _in_python(self, chain: Chain, gauge: Gauge, start: Any, draws: Floats, *terms: Any) -> Any:
        def repaired(genes: Array, context: Any, draws: Iterator[float]) -> tuple[Array, int]:
            """A move seldom meets an equality by chance. The count varies how integers mend it."""
            moved, kind = self.neighbour(genes, context, draws)
            (moved,), spent = cast(Repair, self.repair)(moved[None], genes, (0, gauge.repairs))
            gauge.repairs += spent
            return moved, kind

        neighbour = repaired if self.repair else self.neighbour
        run = full_sweep(neighbour, self._evaluator(), accepts_next, halts=False)
        tried, taken = [0] * self._kinds, [0] * self._kinds
        context = self.context(chain, compiled=False)
        return run(start, context, gauge, draws.data, tried, taken, *terms), tried, taken

    def _all_compiled(self, chain: Chain, gauge: Gauge, start: Any, *terms: Any) -> Any:
        run = _compiled_sweep(self.neighbour, self.objective.function, self.dtype)
        return self._kernel(run, chain, start, 0, *terms)

    def _calling_python(self, chain: Chain, gauge: Gauge, start: Any, *terms: Any) -> Any:
        shown, judge = chain.genes.copy(), functools.partial(self._judged, gauge)
        plain = None if self.constrained else float
        parts = shown, self._decoder, self.objective.function, plain, judge
        try:
            callee = shown, tuple(map(id, parts))
            return self._kernel(_calling_sweep(self.neighbour), chain, start, callee, *terms)
        except Exception as error:
            # Below this frame and `_kernel` comes that of `_judged`, which blames for itself.
            frames = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
            if self._judged.__code__ not in frames[:3]:
                self.objective.blame(error, self._decoder(shown))
            raise

    def _kernel(
        self, run: Any, chain: Chain, start: Any, callee: Any, draws: Floats, *terms: Any
    ) -> Any:
        tried, taken = np.zeros(self._kinds, np.int64), np.zeros(self._kinds, np.int64)
        found = run(start, self.context(chain, compiled=True), callee, draws, tried, taken, *terms)
        return found, tried.tolist(), taken.tolist()

    def _swept(self, chain: Chain, sweep: Sweep, run: Function) -> Swept:
        key, count, beta, sign, record, halt = sweep
        gauge, changes = Gauge(chain.weights), np.empty(count)
        with drawing(*key) as rng:
            draws = rng.random(_DRAWS * count)
        start = chain.genes.copy(), sign * chain.energy, strain_of(chain, chain.weights)
        penalty = chain.penalty if beta < inverse(0) else math.inf  # A descent ends feasible.
        (last, lowest, failures, crossings), tried, taken = run(
            chain, gauge, start, draws, changes, count, beta, sign, penalty, halt
        )

        def at(genes: Array, cost: float, strain: float, **fields: Any) -> Chain:
            if genes.tobytes() == chain.genes.tobytes() and strain == start[2]:
                return chain.changed(energy=sign * cost, **fields)
            state, fields = self.space.solution(genes), fields | gauge.fields_of(genes, strain)
            return chain.changed(state=state, energy=sign * cost, genes=genes, **fields)

        learnt = self.learnt(chain, last[0], tried, taken)
        if any(crossings) and penalty == chain.penalty:
            share = _OUTSIDE_AMONG_REALS if self.polishes else _OUTSIDE
            weights = learnt["weights"] = gauge.adapted()
            learnt["penalty"] = Crossings(*crossings).adapted(penalty, count, share)
            if chain.weights is None and weights is not None:
                learnt["penalty"] = math.inf  # None has been learnt in the new units.
        end = at(*last, **learnt)
        best = at(*lowest) if lowest[2] or not lowest[1] > record else end
        calls = count * self.constrained + gauge.repairs
        return Swept(end, best, sum(taken), changes[: tried[0]], failures, calls)

    def _evaluator(self) -> Function:
        """The function from genes and a gauge to a value and a strain, for the run under way."""
        if self.direct and ledger() is None:
            return self._directly
        return lambda genes, gauge: gauge.of(genes, self.problem.evaluate(genes[None]))

    def _directly(self, genes: Array, gauge: Gauge) -> tuple[float, float]:
        try:
            value = self.objective.function(self._decoder(genes))
        except Exception as error:
            self.objective.blame(error, self._decoder(genes))
            raise
        is_plain = type(value) is float and not self.constrained
        return (value, 0.0) if is_plain else self._judged(gauge, genes, value)

    def _judged(self, gauge: Gauge, genes: Array, value: Any) -> tuple[float, float]:
        """`_directly`, given what the objective has returned."""
        try:
            value = float(value) if isinstance(value, float) else self.objective.checked(value)
        except Exception as error:
            self.objective.blame(error, self._decoder(genes))
            raise
        if type(value) is not float:
            return gauge.of(genes, self.problem.judged(genes[None], packed([value])))
        if not self.constrained:
            return value, 0.0
        if self._limit is None:
            excess: Any = self.problem.excesses(genes[None])[0]
        else:
            (limit, side, bound), x = self._limit, self._decoder(genes)
            try:
                found = limit.function(x[None] if limit.vectorized else x)
                found = float(found) if isinstance(found, float) else limit.checked(found)
            except Exception as error:
                limit.blame(error, self._decoder(genes))
                raise
            excess = side * (found - bound)
        if type(excess) is float:
            return value, 0.0 if excess <= 0 else excess if excess > 0 else math.inf
        return value, gauge(genes, total_violation(excess[None]).item(), excess)

    @functools.cached_property
    def _decoder(self) -> Function:
        """The quickest function from one row of genes to a fresh candidate."""
        if self.dtype:
            return (
                np.ndarray.copy if self.dtype is np.float64 else methodcaller("astype", self.dtype)
            )
        return functools.partial(_decoded, self.space, self._names_of_reals)


class OrderProposal(ObjectiveProposal):
    neighbour = staticmethod(_in_order)


class BitsProposal(ObjectiveProposal):
    neighbour = staticmethod(_in_bits)
    acceptance_range = AcceptanceRange(0.25, 0.01)

    def context(self, chain: Chain, compiled: bool) -> Any:
        return _EXCHANGES if chain.penalty == math.inf else _CONSTRAINED_EXCHANGES


class BoxProposal(ObjectiveProposal):
    neighbour = staticmethod(_in_box)
    acceptance_range = AcceptanceRange(0.25, 0.003)
    space: Box

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        box = self.space
        limits = np.clip(box.limits, _FLOATS.min, _FLOATS.max)
        low, high = self._bounds = limits[0], limits[1]
        self._bounded = np.isfinite(box.low) & np.isfinite(box.high)
        self._widths: Floats = 2 * np.minimum(high / 2 - low / 2, _WIDEST)
        free = np.flatnonzero(low < high)
        self._free = free if len(free) else np.zeros(1, np.int64)
        self._tables = self._free, limits.T.copy()
        self._lists = [each.tolist() for each in self._tables]
        self.repair = Repair.of(problem, np.where(self._bounded, self._widths, 1.0))
        if type(box) is Box and not (box.discrete.any() or box.log.any() or box.conditions):
            self._names_of_reals = box.names
        self._smooth, self._rounds = 1.0 * ~box.discrete, box.discrete.any()
        self.polishes = bool(self._smooth[self._free].any())
        self._leaves_trail = self._smooth[self._free].sum() > 1
        self._least_steps = np.concatenate([[1, 1e-6], np.where(box.discrete, 0.5, _FLOATS.tiny)])
        self._most_steps = np.concatenate([[1, 4], self._widths])
        self._is_vast = abs(limits[:2]).max() > _WIDEST

    def starts(self, x0: Any) -> Sequence[Any]:
        if x0 is None:
            self.space.require_bounds("give finite bounds, or x0")
        return super().starts(x0)

    def chain_at(self, point: Array) -> Chain:
        # The first two entries are for the kinds that move no single coordinate.
        steps = np.concatenate([[1.0, 1.0], self._reach(point) / 4])
        return super().chain_at(point).changed(steps=steps, trail=np.empty((0, len(point))))

    def has_run_away(self, state: Any, starts: Sequence[Any]) -> bool:
        if self.space.bounded:
            return False
        far = min(_RUNAWAY * float(np.abs(starts).max(initial=1.0)), _WIDEST)
        genes = self.space.encode(state)
        is_open = np.isinf(np.where(genes > 0, self.space.high, self.space.low))
        return bool((is_open & (abs(genes) > far)).any())

    def context(self, chain: Chain, compiled: bool) -> Any:
        steps, reach = chain.steps, self._reach(chain.genes)
        gaps = _pairs(len(chain.trail)).dot(chain.trail)
        for_trail = gaps * self._smooth if self._rounds else gaps, *self._bounds
        if compiled:
            return steps.copy(), reach, *self._tables, *for_trail
        # Python reads an item of a list much sooner than one of an array.
        return steps.tolist(), reach.tolist(), *self._lists, *for_trail

    def learnt(self, chain: Chain, genes: Array, tried: Any, taken: Any) -> dict[str, Any]:
        steps = chain.steps * list(map(_growth, tried, taken))
        steps = np.minimum(np.maximum(steps, self._least_steps), self._most_steps)
        if not self._leaves_trail or (self._is_vast and abs(genes).max() > _WIDEST):
            return {"steps": steps}
        return {"steps": steps, "trail": np.concatenate([chain.trail[1 - _TRAIL :], genes[None]])}

    def _reach(self, genes: Floats) -> Floats:
        """The longest jump: the width, or for an unbounded coordinate twice its own size."""
        if self.space.bounded:
            return self._widths
        return np.where(
            self._bounded, self._widths, 2 * np.minimum(abs(genes), _WIDEST) + (genes == 0)
        )


@functools.lru_cache(maxsize=4096)
def _growth(tried: int, taken: int) -> float:
    """The factor that brings a step nearer to the target rate."""
    return math.exp(4 * (taken - _TARGET_RATE * tried) / (tried + 2))


@functools.cache
def _pairs(count: int) -> Floats:
    """Rows that take from each state of a trail the latest, or the one half the trail away."""
    states, half = np.eye(count), count // 2
    return np.concatenate([states[:-1] - states[-1:], states[half : 2 * half] - states[:half]])


def _candidate_dtype(space: Any) -> Any:
    """The type that turns genes into a candidate, or None if they need decoding."""
    if type(space) is Permutation:
        return np.int64
    if type(space) not in (Box, Bits) or not space.literal:
        return None
    return np.int64 if space.discrete.all() else np.float64


def _decoded(space: Space, names_of_reals: Sequence[str] | None, genes: Array) -> Any:
    if names_of_reals:
        return dict(zip(names_of_reals, genes.tolist()))  # noqa: B905  # `strict` is slower.
    return space.decode(genes[None])[0]


def _lone_limit(problem: Problem) -> tuple[Objective, float, float] | None:
    """The function, side and bound of a lone plain inequality, whose number needs no array."""
    if len(problem.constraints) != 1:
        return None
    (only,) = problem.constraints
    limit, lower, upper = only.function, np.ravel(only.lower), np.ravel(only.upper)
    is_plain = not limit.layers and not (limit.vectorized and problem.space.names)
    if not is_plain or len(lower) * len(upper) != 1 or np.isinf(lower) == np.isinf(upper):
        return None
    return (limit, 1.0, float(upper[0])) if np.isinf(lower) else (limit, -1.0, float(lower[0]))


@per_callbacks
def _returns_a_number(function: Any, dtype: Any) -> bool:
    import numba

    returned = return_type(function, numba.from_dtype(np.dtype(dtype))[::1])
    return isinstance(returned, numba.types.Float | numba.types.Integer)


@per_callbacks
def _compiled_sweep(neighbour: Function, function: Function, dtype: Any) -> Function:
    return compiled_full_sweep(
        neighbour, lambda genes, _: (float(function(genes.astype(dtype))), 0.0), accepts_next
    )


@jitable(forceinline=True, allocates=False)
def _call_objective(genes: Array, callee: Any) -> tuple[float, float]:
    """`_directly` from a kernel. `shown` is the array of genes that Python holds."""
    shown, addresses = callee
    for i in range(len(genes)):
        shown[i] = genes[i]
    return call_python(addresses)


@functools.cache
def _calling_sweep(neighbour: Function) -> Function | None:
    """One compiled sweep for every Python objective, so that it can stay on disk."""
    teach_call_python()
    sweep = full_sweep(neighbour, _call_objective, accepts_next, halts=False)
    sweep.__qualname__ = f"{neighbour.__name__}_sweep"  # Numba names its files and symbols by this.
    return compiled if is_compiled(compiled := jit(sweep, nogil=False)) else None
