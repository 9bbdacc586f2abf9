"""The hypervolume of a front (Zitzler and Thiele 1998): the size of the region it dominates."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from streamopt.support.arrays import Floats, read_only
from streamopt.support.compilation import kernel

RAYS = 4096
"""How many rays estimate a volume in four or more objectives."""


def hypervolume(values: ArrayLike, reference: ArrayLike, maximize: ArrayLike = False) -> float:
    """The volume that rows of objective values dominate, up to a reference point.

    It is exact for up to three objectives. For more it is a repeatable estimate, typically
    within 1%. Rows that do not beat the reference in every objective add nothing.

    Args:
        values: A row for each point and a column for each objective.
        reference: The worst value of each objective that counts.
        maximize: Whether higher is better: one flag, or one for each objective.

    >>> hypervolume([[1, 3], [2, 2], [3, 1]], reference=[4, 4])
    6.0
    """
    values, reference = np.asarray(values, float), np.asarray(reference, float)
    if reference.ndim != 1 or len(reference) < 2 or not np.isfinite(reference).all():
        raise ValueError(
            f"reference must be a finite value for each of several objectives, not {reference}"
        )
    if values.size == 0:
        return 0.0
    if values.shape[1:] != reference.shape:
        raise ValueError(f"values has shape {values.shape}, but reference has {len(reference)}")
    if np.shape(maximize) not in ((), reference.shape):
        raise ValueError(f"maximize must be one flag, or one for each objective, not {maximize!r}")
    return dominated_volume(values, reference, np.where(maximize, -1.0, 1.0))


def dominated_volume(values: Floats, reference: Floats, signs: Floats | float) -> float:
    """`hypervolume` with no checks. `signs` turn values into costs."""
    with np.errstate(over="ignore"):
        sides = signs * (reference - values)  # Each point spans a box with the reference.
        sides = sides.take((-sides[:, -1]).argsort(kind="stable"), axis=0)
        if len(reference) == 2:
            return _area(sides)
        sides = sides[(sides > 0).all(axis=1)]
        if sides.size == 0 or sides.max() == math.inf:
            return math.inf if sides.size else 0.0
        if len(reference) == 3:
            return _swept(sides)
        return _estimated(sides)


@kernel
def _area(sides: Floats) -> float:
    """From the tallest rectangle down, add what each has beyond the widest before it."""
    area = widest = 0.0
    for box in range(len(sides)):
        if sides[box, 0] > widest and sides[box, 1] > 0:
            area += (sides[box, 0] - widest) * sides[box, 1]
            widest = sides[box, 0]
    return area


@kernel
def _swept(sides: Floats) -> float:
    """Sweep down from the tallest box, keeping the staircase that outlines the section."""
    count = len(sides)
    stairs, merged = np.empty((count, 2)), np.empty((count, 2))
    steps, volume = 0, 0.0
    for box in range(count):
        kept, old, waiting = 0, 0, True
        area = depth = 0.0
        while waiting or old < steps:
            if waiting and (old == steps or sides[box, 0] > stairs[old, 0]):
                x, y, waiting = sides[box, 0], sides[box, 1], False
            else:
                x, y, old = stairs[old, 0], stairs[old, 1], old + 1
            if y > depth:
                area += x * (y - depth)
                merged[kept, 0], merged[kept, 1] = x, y
                kept, depth = kept + 1, y
        stairs, merged, steps = merged, stairs, kept
        volume += area * (sides[box, 2] - (sides[box + 1, 2] if box + 1 < count else 0.0))
    return volume


def _estimated(sides: Floats) -> float:
    """The sum of the boxes' volumes, times the share of it that is not counted twice.

    Rays go through each box in proportion to its volume, so that thin
    boxes, which rays spread evenly would miss, get their share.
    """
    volumes = np.cumsum(sides.prod(axis=1))
    if not 0 < volumes[-1] < math.inf:
        return float(volumes[-1])
    owners = volumes.searchsorted((np.arange(RAYS) + 0.5) / RAYS * volumes[-1])
    inverse_rays = _inverse_rays(sides.shape[1]) / sides.T.take(owners, axis=1)
    # Few rays at a time stay in the processor's nearest cache.
    unshared = sum(_unshared(sides, block.copy()) for block in np.hsplit(inverse_rays, 8))
    return float(volumes[-1] * (unshared / RAYS))


@functools.cache
def _inverse_rays(objectives: int) -> Floats:
    """Reciprocals of points on the far faces of the unit cube, one to a column.

    They come from a Kronecker sequence, any stretch of which is evenly spread.
    """
    ratio = 2.0
    for _ in range(50):
        ratio = (1 + ratio) ** (1 / (objectives + 1))
    points = 1 - np.outer(ratio ** -np.arange(1.0, objectives + 1), np.arange(1, RAYS + 1)) % 1
    return read_only(points.max(axis=0) / points)


@kernel
def _unshared(sides: Floats, inverse_rays: Floats) -> float:
    """The sum over rays of the volume of the longest cone that a box holds, over that of all."""
    objectives, rays = inverse_rays.shape
    largest, summed = np.zeros(rays), np.zeros(rays)
    reach, cone = np.empty(rays), np.empty(rays)
    for box in range(len(sides)):
        for ray in range(rays):
            reach[ray], cone[ray] = math.inf, 1.0
        for j in range(objectives):
            side = sides[box, j]
            for ray in range(rays):
                length = side * inverse_rays[j, ray]
                reach[ray] = length if length < reach[ray] else reach[ray]
        for _ in range(objectives):
            for ray in range(rays):
                cone[ray] *= reach[ray]
        for ray in range(rays):
            largest[ray] = cone[ray] if cone[ray] > largest[ray] else largest[ray]
            summed[ray] += cone[ray]
    total = 0.0
    for ray in range(rays):
        total += largest[ray] / summed[ray]
    return total
