"""Try given candidates, or every candidate of a finite space, once."""

import math
from functools import cached_property
from itertools import count
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import PopulationMethod
from streamopt.core.search import SearchSnapshot
from streamopt.core.snapshot import CONVERGED, Run
from streamopt.spaces.box import Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.distinct import distinct_rows

_MOST_CANDIDATES = 2**31
"""A candidate's number times the stride must fit in 64 bits."""

_MOST_SIFTED = 2**17
"""The most rows of genes to sift for distinct candidates: it takes a tenth of a second."""

_BATCH = 64
"""Enough to keep workers busy, and few enough for a stop rule to act soon."""

_GOLDEN = 0.618
"""A stride of this share spreads each batch over the space, lest it lie where nothing is valid."""


@attrs.frozen(slots=False, eq=False)
class Enumeration(PopulationMethod[SearchSnapshot]):
    """Candidates are numbered, and the digits of a number are the genes."""

    name: ClassVar[str] = "enumeration"
    snapshot_type: ClassVar[type[SearchSnapshot]] = SearchSnapshot

    def initial(self, run: Run) -> SearchSnapshot:
        return SearchSnapshot(iteration=-1, run=run)

    def propose(self, snapshot: SearchSnapshot) -> tuple[Array, bool]:
        space, done = self.problem.space, snapshot.evaluations
        if _has_aliases(space):
            return self._distinct[done : done + _BATCH], done + _BATCH >= len(self._distinct)
        total = int(_size(space))
        return _numbered(space, np.arange(done, min(done + _BATCH, total))), done + _BATCH >= total

    @cached_property
    def _distinct(self) -> Array:
        return _sifted(self.problem.space)

    def select(
        self, snapshot: SearchSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        return {"status": CONVERGED} if extra else {}


@attrs.frozen(slots=False, kw_only=True)
class BatchSnapshot(SearchSnapshot):
    """The state of a run of one step, which evaluates the genes in `batch`."""

    saved_as: ClassVar[str] = "batch"

    batch: Array = attrs.field(repr=False)


@attrs.frozen(slots=False, eq=False)
class Batch(PopulationMethod[BatchSnapshot]):
    """Evaluate the rows of `genes`, and end."""

    name: ClassVar[str] = "batch"
    snapshot_type: ClassVar[type[BatchSnapshot]] = BatchSnapshot

    genes: Any = attrs.field(default=None, kw_only=True)

    def initial(self, run: Run) -> BatchSnapshot:
        return BatchSnapshot(iteration=-1, run=run, batch=self.genes)

    def propose(self, snapshot: BatchSnapshot) -> tuple[Array, Any]:
        return snapshot.batch, None

    def select(
        self, snapshot: BatchSnapshot, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        return {"status": CONVERGED}


def is_within(space: Space, budget: int) -> bool:
    """Whether the space can be enumerated in so many evaluations."""
    if _has_aliases(space):
        return _size(space) <= _MOST_SIFTED and len(_sifted(space)) <= budget
    return _size(space) <= min(budget, _MOST_CANDIDATES)


def _size(space: Space) -> float:
    return math.prod(map(float, radices(space)))


def _has_aliases(space: Space) -> bool:
    """Whether different genes may stand for one candidate."""
    if not isinstance(space, Box):
        return False
    logs = (getattr(space.dimensions[i], "log", False) for i in np.flatnonzero(space.discrete))
    return bool(space.conditions) or any(logs)


def _sifted(space: Space) -> Array:
    """One row of genes for each candidate."""
    genes = space.canonical(_numbered(space, np.arange(int(_size(space)))))
    return genes[distinct_rows(genes)[0]]


def _numbered(space: Space, places: Ints) -> Array:
    """The genes that come at these places in the order of enumeration."""
    bases = np.array(radices(space), np.int64)
    total = int(bases.prod())
    stride = next(k for k in count(int(_GOLDEN * total)) if math.gcd(k, total) == 1)
    digits: Array = (places * stride % total)[:, None] // (bases.cumprod() // bases) % bases
    if isinstance(space, Box):
        return space.low + digits
    # Each digit counts the later genes that are smaller: a Lehmer code.
    for i in reversed(range(space.size)):
        digits[:, i + 1 :] += digits[:, i + 1 :] >= digits[:, i, None]
    return digits


def radices(space: Space) -> list[float]:
    """How many values each gene can take, given those before it."""
    if not isinstance(space, Box):
        return list(range(space.size, 0, -1))
    finite = space.discrete | (space.low == space.high)
    ranges = zip(space.low.tolist(), space.high.tolist(), finite, strict=True)
    return [high - low + 1 if is_finite else math.inf for low, high, is_finite in ranges]


def has_ordered_genes(space: Space) -> bool:
    """Whether some gene has near and far values, as bits, choices and permutations do not."""
    return isinstance(space, Box) and bool(
        ((np.array(radices(space)) > 2) & ~space.categorical).any()
    )
