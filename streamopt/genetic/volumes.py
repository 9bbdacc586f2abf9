"""The hypervolume (Zitzler and Thiele 1998): the size of the region that a front dominates."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.compilation import kernel
from streamopt.support.draws import new_source, uniform
from streamopt.support.inputs import as_array, as_frame, index_of

_QUICK = {2: math.inf, 3: math.inf, 4: 3000, 5: 250, 6: 50, 7: 35, 8: 20}
_THOROUGH = _QUICK | {4: 50_000, 5: 5000, 6: 600, 7: 250, 8: 110, 9: 65, 10: 50, 11: 30, 12: 25}
_ALWAYS_EXACT = 12
"""By objectives, and for any number: the most points whose exact volume suits a generation, and
the most for `hypervolume`, which may take a second or so."""

_RAYS, _FINE_RAYS = 2048, 2**16
"""Likewise, the rays of an estimate. Four samples cost as much as a ray, and tell as much."""

_MOST_OBJECTIVES = 31  # moocore's limit.


def by_objective(name: str, given: Any, labels: Sequence[Any] = ()) -> Any:
    """`given` in the order of the objectives. A series must have their `labels`, or positions."""
    if (index := index_of(given)) is None:
        return given
    for wanted in (list(labels), list(range(len(index)))):
        if len(wanted) == len(index) == len(set(index)) and set(wanted) == set(index):
            return given.loc[wanted]
    raise ValueError(
        f"{name} has the labels {list(index)}, but the objectives have {list(labels) or 'none'}: "
        "pass .to_numpy() to match them by position"
    )


def checked_reference(reference: ArrayLike | None) -> Floats | None:
    if reference is None:
        return None
    point = as_array("reference", by_objective("reference", reference)).astype(float)
    if point.ndim != 1 or len(point) < 2 or not np.isfinite(point).all():
        raise ValueError(
            f"reference must be a finite value for each of several objectives, not {point}"
        )
    return read_only(point)


def hypervolume(
    values: ArrayLike, reference: ArrayLike, maximize: bool | Sequence[bool] = False
) -> float:
    """The volume that rows of objective values dominate, up to a reference point.

    It is exact for up to three objectives, and for more while that takes about a second. Beyond,
    it is a repeatable estimate. Rows that do not beat the reference everywhere add nothing.

    Args:
        values: A row for each point and a column for each objective.
        reference: The worst value of each objective that counts. A series, here or as
            `maximize`, is matched by its labels to the columns of a frame.
        maximize: Whether higher is better: one flag, or one for each objective.

    Returns:
        The volume.

    >>> hypervolume([[1, 3], [2, 2], [3, 1]], reference=[4, 4])
    6.0
    """
    labels = [] if (frame := as_frame(values)) is None else frame.columns
    reference = as_array("reference", by_objective("reference", reference, labels))
    maximize = by_objective("maximize", maximize, labels)
    values, point = as_array("values", values), np.asarray(checked_reference(reference))
    if values.size == 0:
        return 0.0
    if values.shape[1:] != point.shape:
        raise ValueError(f"values has shape {values.shape}, but reference has {len(point)}")
    if np.shape(maximize) not in ((), point.shape):
        raise ValueError(f"maximize must be one flag, or one for each objective, not {maximize!r}")
    flags = [checks.flag("maximize", each) for each in np.atleast_1d(maximize).tolist()]
    signs = np.where(flags, -1.0, 1.0)
    costs, point = signs * values, signs * point
    costs = costs[(costs < point).all(axis=1)]
    return math.inf if np.isinf(costs).any() else dominated_volume(costs, point, thorough=True)


def dominated_volume(costs: Floats, reference: Floats, thorough: bool = False) -> float:
    """The hypervolume of finite costs."""
    import moocore

    exact, objectives = _THOROUGH if thorough else _QUICK, len(reference)
    most = exact.get(objectives, _ALWAYS_EXACT) if objectives <= _MOST_OBJECTIVES else 0
    if len(costs) > most:
        costs = costs[(costs < reference).all(axis=1)]
    if len(costs) <= most:
        volume = float(moocore.hypervolume(costs, ref=reference)) if len(costs) else 0.0
        return math.inf if math.isnan(volume) else volume  # Overflow can leave inf - inf.
    rays = max(_RAYS, _FINE_RAYS * 5000 // max(costs.size, 5000)) if thorough else _RAYS
    with np.errstate(all="ignore"):
        # Each point dominates a box. Halves and logarithms keep the sizes finite.
        sides = reference / 2 - costs / 2
        hull = sides.max(axis=0)
        sides /= hull
        logs = np.log(sides).sum(axis=1)
        largest = logs.max()
        if np.exp(logs).sum() >= 1:  # Then rays are the more precise.
            union = _cast(sides.T.astype(np.float32, order="C"), _rays(objectives, rays)) / np.exp(
                largest
            )
        else:
            union = _sampled_union(sides.T.copy(), np.exp(logs - largest), 4 * rays)
        return float(
            np.exp(
                np.log(max(union, 1.0)) + largest + np.log(hull).sum() + objectives * math.log(2)
            )
        )


@functools.lru_cache(maxsize=4)
def _rays(objectives: int, count: int) -> Array:
    """The reciprocals of evenly spread points on the far faces of the unit cube, one to a row."""
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    points = np.outer(np.arange(1, count + 1), np.sqrt(np.fromiter(primes, float, objectives))) % 1
    return read_only((points.max(axis=1, keepdims=True) / points).astype(np.float32))


@kernel(fastmath=True)
def _cast(sides: Array, rays: Array) -> float:
    """The volume of a union of boxes in the unit cube, whose `sides` have a column for each box.

    A ray that is covered for a share r of its length stands for a cone that is r^m covered.
    """
    (objectives, count), total = sides.shape, 0.0
    reaches = np.empty(count, np.float32)
    # Floats that are not negative are in the order of their bits, and integer maxima vectorise.
    as_bits = reaches.view(np.int32)
    for k in range(len(rays)):
        reaches[:] = 1.0
        for j in range(objectives):
            stretch = rays[k, j]
            for i in range(count):
                reaches[i] = min(reaches[i], sides[j, i] * stretch)
        farthest = as_bits[0]
        for i in range(count):
            farthest = max(farthest, as_bits[i])
        as_bits[0] = farthest
        total += float(reaches[0]) ** objectives
    return total / len(rays)


@kernel
def _sampled_union(sides: Floats, volumes: Floats, samples: int) -> float:
    """The same for thin boxes, which rays would miss, in the unit of their `volumes`.

    As in Karp and Luby (1983), each box is sampled by its volume, and a sample counts less the more
    boxes hold it.
    """
    (objectives, count), source = sides.shape, new_source(0, 0, 0)
    stride, inside = volumes.sum() / samples, np.empty(count, np.bool_)
    box, passed, union = 0, 0.0, 0.0
    for k in range(samples):
        while box < count - 1 and passed + volumes[box] < (k + 0.5) * stride:
            box, passed = box + 1, passed + volumes[box]
        inside[:] = True
        for j in range(objectives):
            x = uniform(source) * sides[j, box]
            for i in range(count):
                inside[i] &= x <= sides[j, i]
        holders = 0
        for i in range(count):
            holders += inside[i]
        union += stride / holders
    return union
