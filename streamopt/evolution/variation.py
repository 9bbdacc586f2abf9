"""Recombination and self-adaptive mutation, as in Beyer and Schwefel (2002).

Each member has a row of strategy parameters: its step sizes, then its angles or skews. They
mutate first, and the genes then mutate with the new values, so selection judges both.
"""

import math

import numpy as np

from streamopt.evolution.cholesky import dot
from streamopt.evolution.frame import CHOICE, DEVIATION, WHOLE, any_option, moved, rounded
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below, new_source, normal, uniform

MUTATIONS = (
    "fixed",
    "one_step",
    "coordinate_independent",
    "per_coordinate",
    "correlated",
    "directed",
)
FIXED, ONE_STEP, INDEPENDENT, PER_COORDINATE, CORRELATED, DIRECTED = range(len(MUTATIONS))

RECOMBINATIONS = ("none", "discrete", "intermediate", "global_discrete", "global_intermediate")
NONE, DISCRETE, INTERMEDIATE, GLOBAL_DISCRETE, GLOBAL_INTERMEDIATE = range(len(RECOMBINATIONS))

_ANGLE_RATE = math.radians(5)
_SKEW_RATE = 0.1
_LEAST_STEP = 1e-60


@jitable
def strategy_shape(mutation: int, size: int) -> tuple[int, int]:
    """The number of step sizes that a member has, and the number of its angles or skews."""
    others = size * (size - 1) // 2 if mutation == CORRELATED else size * (mutation == DIRECTED)
    return (size if mutation >= PER_COORDINATE else 1), others


@kernel
def bred(
    seed: int,
    iteration: int,
    count: int,
    parents: Floats,
    strategies: Floats,
    scale: float,
    reach: float,
    factor: Floats,
    limits: Floats,
    mutation: int,
    gene_mixing: int,
    strategy_mixing: int,
) -> tuple[Floats, Floats, Floats]:
    """The genes, strategy parameters and standard draws of `count` children.

    A step size of 1 stands for `scale` times the gene's initial deviation, and evolves up to
    `reach` times that deviation.
    """
    size, source = parents.shape[1], new_source(seed, iteration, 0)
    steps, others = strategy_shape(mutation, size)
    genes, draws = np.empty((count, size)), np.empty((count, size))
    own, move = np.empty((count, steps + others)), np.empty(size)
    # Without this much noise, an integer would freeze once its step size is small.
    least_whole = 0.5 / math.sqrt(2 * math.log(size + 1))

    for k in range(count):
        one, other = below(source, len(parents)), below(source, len(parents))
        for i in range(steps + others):
            left, right = _pair(source, strategies, i, one, other, strategy_mixing)
            gap = _wrapped(right - left) if mutation == CORRELATED and i >= steps else right - left
            own[k, i] = left + gap / 2
        _mutate_strategy(source, own, k, mutation, size, _LEAST_STEP / scale, reach / scale)

        for i in range(size):
            skewed = mutation == DIRECTED
            draws[k, i] = directed(source, own[k, size + i]) if skewed else normal(source)
            move[i] = dot(factor, i, draws, k, i + 1) if len(factor) else draws[k, i]
            move[i] *= own[k, min(i, steps - 1)]
        if mutation == CORRELATED:
            _rotate(move, own, k)

        for i in range(size):
            left, right = _pair(source, parents, i, one, other, gene_mixing)
            if limits[i, CHOICE]:
                genes[k, i] = left if uniform(source) < 0.5 else right
                if uniform(source) * size < 0.3:
                    genes[k, i] = any_option(source, limits, i)
                continue
            step = scale * limits[i, DEVIATION] * move[i]
            if limits[i, WHOLE]:
                step += least_whole * normal(source)
            genes[k, i] = rounded(moved(left + (right - left) / 2, step, limits, i)[0], limits, i)
    return genes, own, draws


@jitable(allocates=False)
def _pair(
    source: Array, rows: Floats, i: int, one: int, other: int, mixing: int
) -> tuple[float, float]:
    """The two values whose mean a child inherits in column `i`."""
    if mixing >= GLOBAL_DISCRETE:
        one, other = below(source, len(rows)), below(source, len(rows))
    if mixing == DISCRETE and uniform(source) < 0.5:
        one = other
    if mixing not in (INTERMEDIATE, GLOBAL_INTERMEDIATE):
        other = one
    return rows[one, i], rows[other, i]


@jitable(allocates=False)
def _mutate_strategy(
    source: Array, own: Floats, k: int, mutation: int, size: int, least: float, most: float
) -> None:
    if mutation == FIXED:
        return
    steps, others = strategy_shape(mutation, size)
    shared = normal(source) / math.sqrt(size if mutation == ONE_STEP else 2 * size)
    for i in range(steps):
        apart = normal(source) / math.sqrt(2 * math.sqrt(size)) if steps > 1 else 0.0
        own[k, i] = min(max(own[k, i] * math.exp(shared + apart), least), most)
    for i in range(steps, steps + others):
        if mutation == CORRELATED:
            own[k, i] = _wrapped(own[k, i] + _ANGLE_RATE * normal(source))
        else:
            own[k, i] += _SKEW_RATE * normal(source)


@jitable
def _wrapped(angle: float) -> float:
    return angle - math.copysign(2 * math.pi, angle) if abs(angle) > math.pi else angle


@jitable(allocates=False)
def _rotate(move: Floats, own: Floats, k: int) -> None:
    """Turn `move` in each plane of two coordinates by the child's angle for that plane."""
    size, column = len(move), own.shape[1]
    for i in range(size - 2, -1, -1):
        for j in range(size - 1, i, -1):
            column -= 1
            cos, sin = math.cos(own[k, column]), math.sin(own[k, column])
            move[i], move[j] = move[i] * cos - move[j] * sin, move[i] * sin + move[j] * cos


@jitable(allocates=False)
def directed(source: Array, skew: float) -> float:
    """Hildebrand's density: two half normals, with the side of `skew` sqrt(1 + |skew|) as wide.

    It is scaled to a second moment of 1, so that skewing does not lengthen the step.
    """
    ratio = math.sqrt(1 + abs(skew))
    side = ratio if uniform(source) * (1 + ratio) < ratio else -1.0
    length = abs(normal(source)) / math.sqrt(1 - ratio + ratio * ratio)
    return side * math.copysign(length, skew)
