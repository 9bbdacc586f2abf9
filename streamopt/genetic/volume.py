"""The hypervolume of a front (Zitzler and Thiele 1998): the size of the region it dominates."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.arrays import Floats, read_only
from streamopt.core.compilation import kernel
from streamopt.core.randomness import drawing

RAYS = 4096
"""How many fixed directions estimate a volume in four or more objectives."""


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
        longest = sides.max(axis=0)
        return float(longest.prod() * _along_rays(sides / longest, _inverse_rays(len(longest))))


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


@functools.cache
def _inverse_rays(objectives: int) -> Floats:
    """Reciprocals of points spread evenly over the far faces of the unit cube, one to a column."""
    with drawing(seed=0, iteration=0) as rng:
        strata = np.tile((np.arange(RAYS) + 0.5) / RAYS, (objectives, 1))
        points = rng.permuted(strata, axis=1)
    return read_only(points.max(axis=0) / points)


@kernel
def _along_rays(sides: Floats, inverse_rays: Floats) -> float:
    """Each ray stands for an equal cone of the cube, filled as far as the ray stays in a box."""
    objectives, rays = inverse_rays.shape
    furthest, reach = np.zeros(rays), np.empty(rays)
    for box in range(len(sides)):
        for ray in range(rays):
            reach[ray] = 1.0
        for j in range(objectives):
            side = sides[box, j]
            for ray in range(rays):
                length = side * inverse_rays[j, ray]
                reach[ray] = length if length < reach[ray] else reach[ray]
        for ray in range(rays):
            furthest[ray] = reach[ray] if reach[ray] > furthest[ray] else furthest[ray]
    total = 0.0
    for ray in range(rays):
        total += furthest[ray] ** objectives
    return float(total / rays)
