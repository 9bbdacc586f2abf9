"""A first look at a problem: a few points that tell its kind, or all of a small space."""

import math
from itertools import count
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.randomness import drawing
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.local.sqp import extents
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats

_ROUNDING = 1e-11
"""Values that differ by less than this share of their size are taken as equal."""

_BATCH = 64


def origin(space: Space, x0: Any, seed: int | None) -> Array:
    """The genes to start from: `x0`, or else the centre, which is nearest to all the rest."""
    if x0 is not None:
        return space.encode(x0)
    if isinstance(space, Box):
        return space.snapped(space.low / 2 + space.high / 2)
    return anywhere(space, None, seed)


def anywhere(space: Space, x0: Any, seed: int | None) -> Array:
    """Random genes: uniform over the space, or around `x0` if it has no bounds."""
    with drawing(seed, -1, lane=2) as rng:
        if not isinstance(space, Box) or space.bounded:
            genes: Array = space.sample(rng, 1)[0]
            return genes
        centre = space.encode(x0)
        return space.snapped(rng.normal(centre, extents(space, centre)))


def survey(space: Space, x0: Any, seed: int | None) -> Array:
    """The origin twice; then, in a box, a random point and two that mix the halves of both."""
    start = origin(space, x0, seed)
    if not isinstance(space, Box):
        return np.array([start, start])
    other, half = anywhere(space, x0, seed), np.zeros(space.size, bool)
    with drawing(seed, -1, lane=3) as rng:
        half[rng.permutation(np.flatnonzero(start != other))[::2]] = True
    return np.array(
        [start, start, other, np.where(half, start, other), np.where(half, other, start)]
    )


def findings(values: Floats) -> dict[str, bool]:
    """What the values of a `survey` show: whether they repeat, and whether the halves add up."""
    first, again, *others = values.tolist()
    noisy = abs(first - again) > _ROUNDING * abs(first)
    if not others or noisy:
        return {"noisy": noisy}
    interaction = abs(first + others[0] - others[1] - others[2])
    return {"separable": interaction <= _ROUNDING * float(abs(values).max()) < math.inf}


def radices(space: Space) -> list[float]:
    """How many values each gene can take, given those before it."""
    if not isinstance(space, Box):
        return list(range(space.size, 0, -1))
    ranges = zip(space.low.tolist(), space.high.tolist(), space.discrete, strict=True)
    return [high - low + 1 if whole or low == high else math.inf for low, high, whole in ranges]


@attrs.frozen(slots=False, eq=False)
class Enumeration(PopulationMethod[SearchSnapshot]):
    """Every candidate of a finite space, once."""

    name: ClassVar[str] = "enumeration"
    snapshot_type: ClassVar[type[SearchSnapshot]] = SearchSnapshot

    def initial(self, run: Run) -> SearchSnapshot:
        return SearchSnapshot(iteration=-1, run=run)

    def propose(self, snapshot: SearchSnapshot) -> tuple[Array, bool]:
        space, done = self.problem.space, snapshot.evaluations
        bases = np.array(radices(space), np.int64)
        total = int(bases.prod())
        # A long stride spreads every batch over the space, lest it lie where no value is valid.
        stride = next(k for k in count(int(0.618 * total)) if math.gcd(k, total) == 1)
        numbers = np.arange(done, min(done + _BATCH, total)) * stride % total
        digits = numbers[:, None] // (bases.cumprod() // bases) % bases
        last = done + _BATCH >= total
        if isinstance(space, Box):
            return space.low + digits, last
        # Each digit counts the later genes that are smaller: a Lehmer code.
        for i in reversed(range(space.size)):
            digits[:, i + 1 :] += digits[:, i + 1 :] >= digits[:, i, None]
        return digits, last

    def select(
        self, snapshot: SearchSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        return {"status": CONVERGED} if extra else {}
