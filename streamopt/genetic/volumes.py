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
from streamopt.support.inputs import as_array, as_frame, index_of

_QUICK = {2: math.inf, 3: math.inf, 4: 3000, 5: 60, 6: 30, 7: 20, 8: 15}
_THOROUGH = _QUICK | {4: 50_000, 5: 5000, 6: 600, 7: 250, 8: 110, 9: 65, 10: 50, 11: 30, 12: 25}
_ALWAYS_EXACT = 12
"""By objectives, and for any number: the most points whose exact volume suits a generation, and
the most for `hypervolume`, which may take a second or so."""

_RAYS, _FINE_RAYS = 1024, 2**16
"""Likewise, the rays or samples of an estimate."""

_OVERLAP = 2.0  # Rays are the more precise once the boxes would fill their hull so many times.
_BLOCK = 512  # So many rays stay in the nearest cache.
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
    exact, objectives = _THOROUGH if thorough else _QUICK, len(reference)
    most = exact.get(objectives, _ALWAYS_EXACT) if objectives <= _MOST_OBJECTIVES else 0
    columns = costs.T
    if len(costs) > most:
        columns = columns.copy()  # NumPy is slow along short rows.
        columns = columns.compress((columns < reference[:, None]).all(axis=0), axis=1)
    if (count := columns.shape[1]) <= most:
        return _exact(columns.T, reference, rescaled=thorough) if count else 0.0
    rays = max(_RAYS, _FINE_RAYS * 5000 // max(columns.size, 5000)) if thorough else _RAYS
    with np.errstate(all="ignore"):
        # Each point dominates a box. Halves and logarithms keep the sizes finite.
        sides = reference[:, None] / 2 - columns / 2
        hull = sides.max(axis=1)
        sides /= hull[:, None]
        logs = np.log(sides).sum(axis=0)
        volumes, sides = np.exp(logs - logs.max()), sides.astype(np.float32)
        if np.exp(logs).sum() > _OVERLAP:
            log_union = np.log(_cast(sides, _points(objectives, rays, as_rays=True)))
        else:
            union = _sampled_union(sides, volumes, _points(objectives, rays, as_rays=False))
            log_union = np.log(union) + logs.max()
        return float(np.exp(log_union + np.log(hull).sum() + objectives * math.log(2)))


def _exact(costs: Floats, reference: Floats, rescaled: bool) -> float:
    """By moocore. In some units a partial product leaves the floats, though the volume does not."""
    import moocore

    if not rescaled and 0 < (volume := moocore.hypervolume(costs, ref=reference)) < math.inf:
        return float(volume)
    with np.errstate(all="ignore"):
        # Powers of two, which round nothing, bring the sides of the largest box near 1.
        sides = np.maximum(reference / 2 - costs / 2, 0.0)
        _, powers = np.frexp(sides[np.log(sides).sum(axis=1).argmax()])
        volume = moocore.hypervolume(np.ldexp(costs, -powers), ref=np.ldexp(reference, -powers))
        # Overflow can leave inf - inf.
        return math.inf if math.isnan(volume) else float(np.ldexp(volume, powers.sum()))


@functools.lru_cache(maxsize=4)
def _points(objectives: int, count: int, as_rays: bool) -> Array:
    """Evenly spread columns in the unit cube, in blocks; or their reciprocals on its far faces."""
    primes = (n for n in itertools.count(2) if all(n % d for d in range(2, math.isqrt(n) + 1)))
    numbers = np.arange(1, count // _BLOCK * _BLOCK + 1).reshape(-1, 1, _BLOCK)
    points = numbers * np.sqrt(np.fromiter(primes, float, objectives))[:, None] % 1
    points = points.max(axis=1, keepdims=True) / points if as_rays else points
    return read_only(points.astype(np.float32))


@kernel(fastmath=True)
def _cast(sides: Array, rays: Array) -> float:
    """The volume of a union of boxes in the unit cube, whose `sides` have a column for each box.

    A ray that is covered for a share r of its length stands for a cone that is r^m covered.
    """
    last, total = len(sides) - 1, 0.0
    reach, farthest = np.empty(_BLOCK, np.float32), np.empty(_BLOCK, np.float32)
    for n in range(len(rays)):
        block, farthest[:], reach[:] = rays[n], 0.0, 1.0
        for i in range(sides.shape[1]):
            # Four objectives in a pass spare loads and stores. The last may be repeated.
            for j in range(0, last + 1, 4):
                b, c, d = min(j + 1, last), min(j + 2, last), min(j + 3, last)
                p, q, r, s = sides[j, i], sides[b, i], sides[c, i], sides[d, i]
                for k in range(_BLOCK):
                    reach[k] = min(
                        reach[k], p * block[j, k], q * block[b, k], r * block[c, k], s * block[d, k]
                    )
            for k in range(_BLOCK):
                farthest[k], reach[k] = max(farthest[k], reach[k]), 1.0
        for k in range(_BLOCK):
            total += float(farthest[k]) ** (last + 1)
    return total / (len(rays) * _BLOCK)


@kernel
def _sampled_union(sides: Array, volumes: Floats, points: Array) -> float:
    """The same for thin boxes, which rays would miss, in the unit of their `volumes`.

    As in Karp and Luby (1983), each box is sampled by its volume, and a sample counts less the more
    boxes hold it.
    """
    last, stride = len(sides) - 1, volumes.sum() / (len(points) * _BLOCK)
    samples, inside = np.empty(points.shape[1:], np.float32), np.ones(_BLOCK, np.int32)
    box, passed, union = 0, -stride / 2, 0.0
    for n in range(len(points)):
        for k in range(_BLOCK):
            passed += stride
            while box < len(volumes) - 1 and passed > volumes[box]:
                box, passed = box + 1, passed - volumes[box]
            for j in range(last + 1):
                samples[j, k] = points[n, j, k] * sides[j, box]
        holders = np.zeros(_BLOCK, np.int32)
        for i in range(len(volumes)):
            for j in range(0, last + 1, 2):
                b = min(j + 1, last)
                p, q = sides[j, i], sides[b, i]
                for k in range(_BLOCK):
                    inside[k] &= (samples[j, k] <= p) & (samples[b, k] <= q)
            for k in range(_BLOCK):
                holders[k], inside[k] = holders[k] + inside[k], 1
        for k in range(_BLOCK):
            union += stride / holders[k]
    return union
