"""Where a Gaussian search starts, how wide, and how its steps stay within bounds.

Steps are taken on a line that is folded onto the box: it is the identity inside, bends
quadratically within a margin of each bound, and mirrors beyond. An optimum on a face or in a
corner thus becomes a smooth one. The idea is that of Hansen's box transformation in pycma.
"""

import math
from collections.abc import Mapping
from operator import truediv
from typing import Any

import numpy as np

from streamopt.core.randomness import drawing
from streamopt.objectives.problem import Problem
from streamopt.spaces.box import Box
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import jitable
from streamopt.support.draws import below

LOW, HIGH, MARGIN, DEVIATION, WHOLE, CHOICE = range(6)
"""The columns of `Frame.limits`. DEVIATION is the initial one. WHOLE marks integers and choices."""

_FAR = 1e307
"""Stands in for an infinite bound, so that no step overflows."""


class Frame:
    """A box with a start and a step size, in the form that kernels take.

    Attributes:
        origin: The genes of `x0`, or None for a random start.
        limits: A row for each gene.
        free: The indices of the genes that steps move: all but choices and fixed coordinates.
        complete: Whether that is all of them.
        free_limits: Their rows of `limits`.
        sigma: Their widest initial deviation.
        reach: How many times its initial deviation a step needs to span half the box.
        runaway: The deviation past which a search has diverged.
    """

    def __init__(self, name: str, problem: Problem, x0: Any, sigma: Any) -> None:
        self.box = box = require_box(name, problem)
        self.origin = None if x0 is None else box.encode(x0)
        if x0 is None or sigma is None:
            box.require_bounds("give finite bounds, or x0 and sigma")
        low, high = np.clip(box.padded, -_FAR, _FAR)
        deviations = (high - low) / 4 if sigma is None else _deviations(box, sigma)
        deviations = np.minimum(deviations, high - low)
        margins = np.where(box.discrete, 0.0, deviations / 50)
        self.free = np.flatnonzero((box.low < box.high) & ~box.categorical)
        self.complete = len(self.free) == box.size
        columns = [low, high, margins, deviations, box.discrete, box.categorical]
        self.limits = np.column_stack(columns)
        self.free_limits = self.limits[self.free]
        self.sigma = float(deviations[self.free].max(initial=0)) or 1.0
        widths = (high - low)[self.free].tolist()
        self.reach = max(map(truediv, widths, (2 * deviations[self.free]).tolist()), default=1.0)
        self.runaway = math.inf if box.bounded else min(1e40 * self.sigma, _FAR / 100)

    @property
    def restart_point(self) -> Any:
        """The `x0` for a later run: None, unless there is no box to draw a start from."""
        return None if self.box.bounded or self.origin is None else self.box.solution(self.origin)

    def deviations(self, times: float) -> Floats:
        """A `sigma` that is `times` the initial one."""
        return self.filled(np.ones(self.box.size), times * self.free_limits[:, DEVIATION])

    def filled(self, genes: Floats, free: Floats) -> Floats:
        """`genes`, with its free genes overwritten."""
        genes[..., self.free] = free
        return genes

    def starts(self, seed: int | None, count: int) -> Floats:
        """Rows of genes: `x0` and then uniform ones, or `x0` throughout if there are no bounds."""
        if self.origin is not None and not self.box.bounded:
            return np.tile(self.origin, (count, 1))
        with drawing(seed, -1, lane=1) as rng:
            genes = self.box.sample(rng, count).clip(-_FAR, _FAR)
        if self.origin is not None:
            genes[0] = self.origin
        return genes


def require_box(name: str, problem: Problem) -> Box:
    if not isinstance(problem.space, Box):
        raise TypeError(
            f"{name} cannot search {problem.space}: use genetic_algorithm or simulated_annealing"
        )
    return problem.space


def _deviations(box: Box, sigma: Any) -> Floats:
    if isinstance(sigma, Mapping):
        if box.names is None or set(sigma) != set(box.names):
            raise ValueError(f"sigma has the keys {list(sigma)}, but the space has {box.names}")
        sigma = [sigma[name] for name in box.names]
    if np.ndim(sigma) == 0:
        return np.full(box.size, checks.positive("sigma", np.asarray(sigma).item()))
    if np.shape(sigma) != (box.size,):
        raise ValueError(f"sigma has shape {np.shape(sigma)}, but the space has {box.size}")
    return np.array([checks.positive(f"sigma of {box.label(i)}", s) for i, s in enumerate(sigma)])


@jitable(forceinline=True, allocates=False)
def moved(gene: float, step: float, limits: Floats, i: int) -> tuple[float, float]:
    """Gene `i` after a step along the folded line, and -1 if it ends mirrored, else 1."""
    low, high, margin = limits[i, LOW], limits[i, HIGH], limits[i, MARGIN]
    end = gene + step
    if (low + margin <= min(gene, end) and max(gene, end) <= high - margin) or step == 0:
        return end, 1.0
    return _folded(gene, step, low, high, margin)


@jitable
def _folded(
    gene: float, step: float, low: float, high: float, margin: float
) -> tuple[float, float]:
    # Depths are measured from the nearer mirror, so that genes next to a bound keep their digits.
    span, from_low = high - low + 2 * margin, gene - low <= high - gene
    gap = abs(gene - low if from_low else high - gene)
    depth = 2 * margin * math.sqrt(gap / margin) if gap < margin else gap + margin
    depth += step if from_low else -step
    direction, depth = math.copysign(1.0, depth), abs(depth) % (2 * span)
    if depth > span:
        direction, depth = -direction, 2 * span - depth
    if depth > span / 2:
        from_low, depth = not from_low, span - depth
    gap = depth * (depth / (4 * margin)) if depth < 2 * margin else depth - margin
    gene = low + gap if from_low else high - gap
    return (gene if low <= gene <= high else low), direction


@jitable(forceinline=True, allocates=False)
def rounded(gene: float, limits: Floats, i: int) -> float:
    """Gene `i` as the objective sees it."""
    if limits[i, WHOLE]:
        gene = np.rint(min(max(gene, limits[i, LOW] + 0.5), limits[i, HIGH] - 0.5))
    return gene


@jitable(allocates=False)
def any_option(source: Array, limits: Floats, i: int) -> float:
    """A uniform draw for the choice that gene `i` is."""
    return float(below(source, int(limits[i, HIGH]) + 1))
