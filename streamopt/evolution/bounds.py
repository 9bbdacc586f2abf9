"""Bound handling: how a step stays within the box, and an integer stays whole.

Steps are taken on a line that is folded onto the box: it is the identity inside, bends
quadratically within a margin of each bound, and mirrors beyond. An optimum on a face or in a
corner thus becomes a smooth one. The idea is that of Hansen's box transformation in pycma.
"""

import math
from operator import truediv

import numpy as np

from streamopt.spaces.box import CATEGORICAL, DISCRETE, FAR, HIGH, LOW, Box
from streamopt.support.arrays import Array, Floats
from streamopt.support.compilation import jitable
from streamopt.support.draws import below

LOW_WALL, HIGH_WALL, MARGIN, DEVIATION = range(CATEGORICAL + 1, CATEGORICAL + 5)
"""The rows that `Bounds.limits` adds below those of `Box.limits`. DEVIATION is the first one."""

_MARGINS_IN_A_DEVIATION = 50  # Narrow, so that the bend distorts little of the box.
_RUNAWAY = 1e100  # Far more growth than a badly chosen sigma needs; its square is still finite.


class Bounds:
    """A box, measured by the first deviation of each gene.

    Attributes:
        limits: The table that kernels take, with a column for each gene.
        free: The indices of the genes that steps move: all but choices and fixed coordinates.
        choices: The indices of the choices.
        all_free: Whether all genes are free.
        free_limits: Their columns of `limits`.
        sigma: Their widest first deviation.
        reach: How many times its first deviation a step needs to span half the box.
        endless: Which genes lack a bound.
        runaway: The distance past which a search that still gains has diverged.
    """

    def __init__(self, box: Box, deviations: Floats) -> None:
        self.box = box
        margins = np.where(box.discrete, 0.0, deviations / _MARGINS_IN_A_DEVIATION)
        self.limits = np.vstack([box.limits, box.walls, margins, deviations])
        self.free = free = np.flatnonzero((box.low < box.high) & ~box.categorical)
        self.choices = np.flatnonzero(box.categorical)
        self.all_free = len(free) == box.size
        self.free_limits = self.limits.take(free, axis=1)
        self.sigma = float(deviations[free].max(initial=0)) or 1.0
        widths = (box.walls[1] - box.walls[0])[free].tolist()
        self.reach = max(map(truediv, widths, (2 * deviations[free]).tolist()), default=1.0)
        self.endless = np.isinf(box.low) | np.isinf(box.high)
        self.runaway = math.inf if box.bounded else min(_RUNAWAY * self.sigma, FAR / 100)

    def filled(self, genes: Floats, free: Floats) -> Floats:
        """A copy of one row of genes, with other free ones."""
        genes = genes.copy()
        genes[self.free] = free
        return genes

    def steps_to(self, genes: Floats, mean: Floats, deviations: Floats, draws: Floats) -> Floats:
        """Steps from `mean` that `moved` takes to the free genes, in units of `deviations`.

        A gene is reached directly or through a mirror. Uniform `draws` pick one, by its likelihood.
        """
        low, high, margin = self.free_limits[[LOW_WALL, HIGH_WALL, MARGIN]]
        start, end = self._unfolded(mean), self._unfolded(genes)
        mirror = np.where(end - low < high - end, low - margin, high + margin)
        with np.errstate(all="ignore"):  # An infinite bound's mirror is too far to count.
            direct, mirrored = (end - start) / deviations, (2 * mirror - end - start) / deviations
            return np.where(
                draws < 1 / (1 + np.exp((mirrored**2 - direct**2) / 2)), mirrored, direct
            )

    def _unfolded(self, genes: Floats) -> Floats:
        """Where the free genes lie on the line that `moved` steps along."""
        x, (low, high, margin) = (
            genes[..., self.free],
            self.free_limits[[LOW_WALL, HIGH_WALL, MARGIN]],
        )
        for wall, inward in (low, 1.0), (high, -1.0):
            gap = np.minimum(abs(genes[..., self.free] - wall), margin)
            x = x - inward * (np.sqrt(margin) - np.sqrt(gap)) ** 2
        return x


@jitable(forceinline=True, allocates=False)
def moved(gene: float, step: float, limits: Floats, i: int) -> tuple[float, float]:
    """Gene `i` after a step along the folded line, and -1 if it ends mirrored, else 1."""
    low, high, margin = limits[LOW_WALL, i], limits[HIGH_WALL, i], limits[MARGIN, i]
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
    if limits[DISCRETE, i]:
        gene = np.rint(min(max(gene, limits[LOW, i]), limits[HIGH, i]))
    return gene


@jitable(allocates=False)
def any_option(source: Array, limits: Floats, i: int) -> float:
    """A uniform draw for the choice that gene `i` is."""
    return float(below(source, int(limits[HIGH, i]) + 1))
