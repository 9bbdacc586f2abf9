"""Moves for a function over a space.

In a box each coordinate's step adapts to its acceptance rate (Corana, Marchesi, Martini and
Ridella 1987). Moves along differences of earlier states (ter Braak and Vrugt 2008) follow valleys
and the edges of constraints, and long jumps leave a basin at any temperature.
"""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from streamopt.annealing.chains import Chain, Proposal, Sweep, Swept
from streamopt.annealing.metropolis import AcceptanceRange, Function, full_sweep, generator, inverse
from streamopt.annealing.strain import Gauge, fields_of, strain_of
from streamopt.objectives.problem import Problem
from streamopt.objectives.recording import ledger
from streamopt.objectives.repair import Repair
from streamopt.objectives.results import packed, total_violation
from streamopt.spaces.box import Bits, Box
from streamopt.spaces.permutation import Permutation
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import is_compiled, per_callbacks
from streamopt.support.numba_internals import return_type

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

_FLOATS = np.finfo(float)
_WIDEST = 5e306
"""Half the longest move: any more, and the growth of a step could overflow."""


def _in_box(genes: Floats, context: Any, rng: Any) -> tuple[Floats, int]:
    """Move along a difference of two points of the trail, or else along one coordinate."""
    steps, reach, free, limits, gaps, lows, highs = context
    choice, size = rng.random(), 2 * rng.random() - 1
    if choice < _TRAIL_SHARE and len(gaps):
        moved = genes + gaps[int(rng.random() * len(gaps))] * size
        return np.minimum(np.maximum(moved, lows), highs), _ALONG_TRAIL
    i = free[int(rng.random() * len(free))]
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
    moved = genes.copy()
    moved[i] = value
    return moved, kind


def _in_bits(genes: Floats, context: Any, rng: Any) -> tuple[Floats, int]:
    """Flip a bit, or exchange it with an unlike one, which keeps their sum."""
    i, moved = int(rng.random() * len(genes)), genes.copy()
    if rng.random() < context:
        unlike = (genes != genes[i]).nonzero()[0]
        if len(unlike) == 0:
            return moved, _JUMP
        moved[unlike[int(rng.random() * len(unlike))]] = genes[i]
    moved[i] = 1 - genes[i]
    return moved, _JUMP


def _in_order(genes: Array, context: Any, rng: Any) -> tuple[Array, int]:
    """Swap two items, reverse a stretch, or carry the item at one end of it to the other."""
    count = len(genes)
    first = int(rng.random() * count)
    second = (first + 1 + int(rng.random() * (count - 1))) % count
    begin, end = min(first, second), max(first, second)
    choice, moved = rng.random(), genes.copy()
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

    def __init__(self, problem: Problem) -> None:
        if problem.objective is None:
            raise ValueError("annealing needs an objective")
        self.problem, self.space, self.objective = problem, problem.space, problem.objective
        self.default_moves = max(12 * self.space.size, 80)
        self.constrained = bool(problem.constraints)
        self.dtype = _candidate_dtype(self.space)
        self.direct = self.objective.direct and not problem.guards
        plain = self.direct and self.dtype is not None and not problem.constraints
        self._is_compiled = plain and is_compiled(self.objective.function)

    @property
    def compiled(self) -> bool:  # type: ignore[override]
        """A compiled sweep would leave `trials` no record."""
        return self._is_compiled and ledger() is None

    def chain_at(self, point: Array) -> Chain:
        value, strain = self._evaluator(Gauge())(point)
        return Chain(self.space.solution(point), value, genes=point, **fields_of(strain))

    def context(self, chain: Chain, compiled: bool) -> Any:
        """What `neighbour` needs besides the genes."""
        return 0

    def adapted(self, chain: Chain, tried: Array, taken: Array) -> Chain:
        """`chain`, having learnt how many moves of each kind were tried and taken."""
        return chain

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        if not (self.compiled and _returns_a_number(self.objective.function, self.dtype)):
            return self._swept(chain, sweep, compiled=False)
        try:
            return self._swept(chain, sweep, compiled=True)
        except Exception:
            # Compiled code cannot name the candidate, so meet the same error from Python.
            self._swept(chain, sweep, compiled=False)
            raise

    def _swept(self, chain: Chain, sweep: Sweep, compiled: bool) -> Swept:
        key, count, beta, sign, _, halt = sweep
        kinds = _COORDINATE + self.space.size
        tried, taken = np.zeros((2, kinds), np.int64) if compiled else ([0] * kinds, [0] * kinds)
        gauge, calls = Gauge(chain.weights), count * self.constrained

        def repaired(genes: Array, context: Any, rng: Any) -> tuple[Array, int]:
            """No move would meet an equality of real numbers by chance."""
            nonlocal calls
            moved, kind = self.neighbour(genes, context, rng)
            (moved,), spent = cast(Repair, self.repair)(moved[None], genes)
            calls += spent
            return moved, kind

        if compiled:
            run = _compiled_sweep(self.neighbour, self.objective.function, self.dtype)
        else:
            neighbour = repaired if self.repair else self.neighbour
            run = full_sweep(neighbour, self._evaluator(gauge), compiled=False)
        start = chain.genes.copy(), sign * chain.energy, strain_of(chain, chain.weights)
        context = self.context(chain, compiled)
        penalty = chain.penalty if beta < inverse(0) else math.inf  # A descent ends feasible.
        with generator(key) as rng:
            # These moves draw only uniforms, which Python then gets with no call of ours.
            draws = rng if compiled else SimpleNamespace(random=rng.draws.__next__, draws=rng.draws)
            *points, changes, failures, crossings = run(
                start, context, draws, tried, taken, count, beta, sign, penalty, halt
            )
        end, best = (
            chain.changed(
                state=self.space.solution(genes),
                energy=sign * cost,
                genes=genes,
                **fields_of(strain),
            )
            for genes, cost, strain in points
        )
        end = self.adapted(end, np.asarray(tried), np.asarray(taken))
        if any(crossings) and penalty == chain.penalty:
            share = _OUTSIDE_AMONG_REALS if self.polishes else _OUTSIDE
            weights = gauge.adapted()
            if chain.weights is None and weights is not None:
                # The first weights change the units, in which no penalty has been learnt.
                end = end.changed(penalty=math.inf, weights=weights)
            else:
                end = end.changed(penalty=crossings.adapted(penalty, count, share), weights=weights)
        return Swept(end, best, int(sum(taken)), changes, failures, calls)

    def _evaluator(self, gauge: Gauge) -> Function:
        """The function from genes to a value and a strain, for the run under way."""
        problem, objective, dtype = self.problem, self.objective, self.dtype
        function, is_free, is_real = (
            objective.function,
            not problem.constraints,
            dtype is np.float64,
        )

        def candidate(genes: Array) -> Any:
            return genes.astype(dtype) if dtype else self.space.decode(genes[None])[0]

        def in_general(genes: Array) -> tuple[float, float]:
            found = problem.evaluate(genes[None])
            return found.values.item(), gauge(found.violations.item(), found.excesses[0])

        def directly(genes: Array) -> tuple[float, float]:
            try:
                value = function(genes.copy() if is_real else candidate(genes))
                if is_free and isinstance(value, float):
                    return float(value), 0.0
                result = objective.checked(value)
            except Exception as error:
                objective.blame(error, candidate(genes))
                raise
            if type(result) is float:
                if is_free:
                    return result, 0.0
                excesses = problem.excesses(genes[None])
                return result, gauge(total_violation(excesses).item(), excesses[0])
            found = problem.judged(genes[None], packed([result]))
            return found.values.item(), gauge(found.violations.item(), found.excesses[0])

        return directly if self.direct and ledger() is None else in_general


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
        self._smooth = 1.0 * ~box.discrete
        self.polishes = bool(self._smooth[self._free].any())
        self._leaves_trail = self._smooth[self._free].sum() > 1
        self._least_steps = np.concatenate([[1, 1e-6], np.where(box.discrete, 0.5, _FLOATS.tiny)])
        self._most_steps = np.concatenate([[1, 4], self._widths])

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
        trail, count = chain.trail, len(chain.trail)
        # Each earlier state is paired with the latest and with one half the trail away.
        gaps = np.concatenate(
            [trail[:-1] - trail[-1:], trail[count // 2 : 2 * (count // 2)] - trail[: count // 2]]
        )
        for_trail = gaps * (steps[_ALONG_TRAIL] * self._smooth), *self._bounds
        if compiled:
            return steps.copy(), reach, *self._tables, *for_trail
        # Python reads an item of a list much sooner than one of an array.
        return steps.tolist(), reach.tolist(), *self._lists, *for_trail

    def adapted(self, chain: Chain, tried: Array, taken: Array) -> Chain:
        steps = chain.steps * np.exp(4 * (taken - _TARGET_RATE * tried) / (tried + 2))
        steps = np.minimum(np.maximum(steps, self._least_steps), self._most_steps)
        if not self._leaves_trail or abs(chain.genes).max() > _WIDEST:
            return chain.changed(steps=steps)
        trail = np.concatenate([chain.trail[1 - _TRAIL :], chain.genes[None]])
        return chain.changed(steps=steps, trail=trail)

    def _reach(self, genes: Floats) -> Floats:
        """The longest jump: the width, or for an unbounded coordinate twice its own size."""
        if self.space.bounded:
            return self._widths
        return np.where(
            self._bounded, self._widths, 2 * np.minimum(abs(genes), _WIDEST) + (genes == 0)
        )


def _candidate_dtype(space: Any) -> Any:
    """The type that turns genes into a candidate, or None if they need decoding."""
    if type(space) is Permutation:
        return np.int64
    if type(space) not in (Box, Bits) or not space.literal:
        return None
    return np.int64 if space.discrete.all() else np.float64


@per_callbacks
def _returns_a_number(function: Any, dtype: Any) -> bool:
    import numba

    returned = return_type(function, numba.from_dtype(np.dtype(dtype))[::1])
    return isinstance(returned, numba.types.Float | numba.types.Integer)


@per_callbacks
def _compiled_sweep(neighbour: Function, function: Function, dtype: Any) -> Function:
    return full_sweep(
        neighbour, lambda genes: (float(function(genes.astype(dtype))), 0.0), compiled=True
    )
