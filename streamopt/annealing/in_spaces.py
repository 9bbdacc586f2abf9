"""Moves for a function over a space.

In a box each coordinate's step adapts to its acceptance rate (Corana, Marchesi, Martini and
Ridella 1987). Moves along differences of earlier states (ter Braak and Vrugt 2008) follow valleys
and the edges of constraints, and long jumps leave a basin at any temperature.
"""

import functools
import math
from typing import Any

import numpy as np

from streamopt.annealing.callbacks import generator
from streamopt.annealing.metropolis import Function
from streamopt.annealing.neighbours import whole_sweeper
from streamopt.annealing.walker import Chain, Key, Rates, Swept, Walker
from streamopt.core.randomness import drawing
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Bits, Box
from streamopt.spaces.permutation import Permutation
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import is_compiled

_JUMP, _ALONG_TRAIL, _COORDINATE = range(3)
"""Kinds of move in a box. A short move of coordinate i is of kind `_COORDINATE + i`."""

_TRAIL = 24
_TARGET_RATE = 0.35
_FLOATS = np.finfo(float)
_WIDEST = 5e306
"""Half the longest move: any more, and the growth of a step could overflow."""


def _in_box(genes: Floats, context: Any, rng: Any) -> tuple[Floats, int]:
    """Move along a difference of two points of the trail, or else along one coordinate."""
    steps, free, low, high, widths, discrete, categorical, trail, smooth, limits = context
    choice, size = rng.random(), 2 * rng.random() - 1
    if choice < 0.3 and len(trail) > 1:
        first = int(rng.random() * len(trail))
        second = (first + 1 + int(rng.random() * (len(trail) - 1))) % len(trail)
        moved = genes + (trail[first] - trail[second]) * (size * steps[_ALONG_TRAIL]) * smooth
        return np.minimum(np.maximum(moved, limits[0]), limits[1]), _ALONG_TRAIL
    i = free[int(rng.random() * len(free))]
    if choice >= 0.7 or categorical[i]:
        kind, step = _JUMP, widths[i] * size * (1.0 if categorical[i] else abs(size))
    else:
        kind, step = _COORDINATE + i, steps[_COORDINATE + i] * size
    value = float(genes[i])
    if discrete[i]:
        # A whole step of at least one, round the ends, so that no move is wasted.
        step = math.copysign(min(math.floor(abs(step)) + 1.0, widths[i]), step)
        value = low[i] + (value + step - low[i]) % (widths[i] + 1)
    else:
        value += step
        if not low[i] <= value <= high[i]:
            edge = low[i] if value < low[i] else high[i]
            value = min(max(edge + (edge - value), low[i]), high[i])
    moved = genes.copy()
    moved[i] = value
    return moved, kind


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


class InSpace(Walker):
    """A walker for any `Problem` over permutations, and the base of the one for boxes."""

    start_evaluations = 1
    neighbour: Any = staticmethod(_in_order)

    def __init__(self, problem: Problem) -> None:
        if problem.objective is None:
            raise ValueError("annealing needs an objective")
        self.problem, self.space, self.objective = problem, problem.space, problem.objective
        self.moves = max(12 * self.space.size, 80)
        self.dtype = _candidate_dtype(self.space)
        self.direct = self.objective.direct
        plain = self.direct and self.dtype is not None and not problem.constraints
        self.compiled = plain and is_compiled(self.objective.function)

    def checked(self, x0: Any) -> Array:
        return self.space.encode(x0)

    def begin(self, x0: Any, key: Key) -> Chain:
        with drawing(*key) as rng:
            genes = self.space.sample(rng, 1)[0] if x0 is None else x0
        return Chain(self.space.solution(genes), *self._evaluate(genes), genes)

    def context(self, chain: Chain, compiled: bool) -> Any:
        """What `neighbour` needs besides the genes."""
        return 0

    def adapted(self, chain: Chain, tried: Array, taken: Array) -> Chain:
        return chain

    def sweep(
        self, chain: Chain, key: Key, count: int, temperature: float, sign: float, record: float
    ) -> Swept:
        settings = count, temperature, sign
        if self.compiled and _returns_a_number(self.objective.function, self.dtype):
            try:
                sweeper = _compiled_sweeper(self.neighbour, self.objective.function, self.dtype)
                return self._swept(sweeper, True, chain, key, settings)
            except Exception:
                # Compiled code cannot name the candidate, so meet the same error from Python.
                self._swept(self._python_sweeper(), False, chain, key, settings)
                raise
        return self._swept(self._python_sweeper(), False, chain, key, settings)

    def _swept(
        self, sweeper: Function, compiled: bool, chain: Chain, key: Key, settings: Any
    ) -> Swept:
        sign, kinds = settings[2], _COORDINATE + self.space.size
        tried, taken = np.zeros((2, kinds), np.int64) if compiled else ([0] * kinds, [0] * kinds)
        point = chain.genes.copy(), sign * chain.energy, chain.violation
        context = self.context(chain, compiled)
        with generator(key) as rng:
            *points, changes, failures = sweeper(point, context, rng, tried, taken, settings)
        end, best = (
            chain.changed(
                state=self.space.solution(genes), energy=sign * cost, violation=excess, genes=genes
            )
            for genes, cost, excess in points
        )
        end = self.adapted(end, np.asarray(tried), np.asarray(taken))
        return Swept(end, best, int(sum(taken)), changes, failures)

    def _python_sweeper(self) -> Function:
        return whole_sweeper(self.neighbour, self._evaluate, compiled=False)

    def _evaluate(self, genes: Array) -> tuple[float, float]:
        problem = self.problem
        violation = problem.violations(genes[None]).item() if problem.constraints else 0.0
        if not self.direct:
            return problem.values(genes[None]).item(), violation
        dtype = self.dtype
        try:
            value = self.objective.function(
                genes.astype(dtype) if dtype else self.space.decode(genes[None])[0]
            )
            if isinstance(value, float):
                return float(value), violation
            number = self.objective.checked(value)
            if type(number) is not float:
                raise TypeError(f"{self.objective.name} must return one number, not {value!r}")
        except Exception as error:
            self.objective.blame(error, self.space.decode(genes[None])[0])
            raise
        return number, violation


class InBox(InSpace):
    """A walker for any `Problem` over a box."""

    neighbour = staticmethod(_in_box)
    useful_rates = Rates(0.25, 0.003)
    space: Box

    def __init__(self, problem: Problem, x0: Any) -> None:
        super().__init__(problem)
        box = self.space
        if x0 is None:
            box.require_bounds("give finite bounds, or x0")
        low, high = np.maximum(box.low, _FLOATS.min), np.minimum(box.high, _FLOATS.max)
        self._bounded = np.isfinite(box.low) & np.isfinite(box.high)
        self._widths = 2 * np.minimum(high / 2 - low / 2, _WIDEST)
        free = np.flatnonzero(low < high)
        self._free = free if len(free) else np.zeros(1, np.int64)
        self._limits = low, high
        self._smooth = 1.0 * ~box.discrete
        self._leaves_trail = self._smooth[self._free].sum() > 1
        self._least_steps = np.concatenate([[1, 1e-6], np.where(box.discrete, 0.5, _FLOATS.tiny)])
        self._most_steps = np.concatenate([[1, 4], self._widths])

    def begin(self, x0: Any, key: Key) -> Chain:
        chain = super().begin(x0, key)
        # The first two entries are for the kinds that move no single coordinate.
        steps = np.concatenate([[1.0, 1.0], self._reach(chain.genes) / 4])
        return chain.changed(steps=steps, trail=np.empty((0, self.space.size)))

    def context(self, chain: Chain, compiled: bool) -> Any:
        box, reach = self.space, self._reach(chain.genes)
        columns = chain.steps, self._free, *self._limits, reach, box.discrete, box.categorical
        # Python reads an item of a list much sooner than one of an array.
        readable = (each.copy() if compiled else each.tolist() for each in columns)
        return *readable, chain.trail.copy(), self._smooth, self._limits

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
    if type(space) not in (Box, Bits) or space.names is not None or space.log.any():
        return None
    return np.int64 if space.discrete.all() else np.float64


@functools.lru_cache(maxsize=64)
def _returns_a_number(function: Any, dtype: Any) -> bool:
    import numba

    row = numba.from_dtype(np.dtype(dtype))[::1]
    signature = numba.typeof(function).get_call_type(function.typingctx, (row,), {})
    return isinstance(
        getattr(signature, "return_type", None), numba.types.Float | numba.types.Integer
    )


@functools.lru_cache(maxsize=64)
def _compiled_sweeper(neighbour: Function, function: Function, dtype: Any) -> Function:
    return whole_sweeper(
        neighbour, lambda genes: (float(function(genes.astype(dtype))), 0.0), compiled=True
    )
