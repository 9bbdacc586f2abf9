"""What a portfolio remembers of its evaluations, so that it can model them and repeat none."""

from typing import ClassVar

import attrs
import numpy as np

from streamopt.core.population import Population
from streamopt.core.record import Record
from streamopt.objectives.results import Evaluation
from streamopt.spaces.box import FAR, Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats, Ints, read_only
from streamopt.support.compilation import kernel

REMEMBERED = 2**13
"""The most results to keep. Each step copies them, and each checkpoint holds them."""

_KEPT, _MOST_GENES = 128, 2**14
"""The best points whose genes are kept too: enough for a model, but fewer if they are long."""

_LOG_DIGITS = 12
"""A logarithm keeps these decimals on its way to a candidate and back."""


@attrs.frozen(slots=False)
class Archive(Record):
    """Evaluated points, in tables whose size is fixed from the start.

    Attributes:
        keys: A hash of each of the latest, after a 0 for each vacant place.
        results: The value, the violation and then any constraints' excesses of each of those.
        rows: The genes, value and violation of the best, from the best down. NaN if vacant.
    """

    saved_as: ClassVar[str] = "archive"

    keys: Array = attrs.field(factory=lambda: np.empty(0, np.uint64))
    results: Floats = attrs.field(factory=lambda: np.empty((0, 2)))
    rows: Floats = attrs.field(factory=lambda: np.empty((0, 2)))

    @property
    def count(self) -> int:
        """How many results it holds."""
        return int(np.count_nonzero(self.keys))

    @property
    def has_excesses(self) -> bool:
        """Whether any point came with constraints."""
        return bool(self.results.shape[1] > 2)

    def enlarged(self, space: Space, capacity: int) -> "Archive":
        """This archive with room for so many results."""
        if (more := capacity - len(self.keys)) <= 0:
            return self
        shape = max(1, min(_KEPT, _MOST_GENES // space.size)), space.size + 2
        return self.changed(
            keys=np.pad(self.keys, (more, 0)),
            results=np.pad(self.results, [(more, 0), (0, 0)], constant_values=np.nan),
            rows=self.rows if len(self.rows) else np.full(shape, np.nan),
        )

    def population(self, space: Space, maximize: bool) -> Population:
        """The points whose genes are kept, from the best down."""
        rows = self.rows[~np.isnan(self.rows[:, 0])]
        genes = rows[:, :-2].astype(float if isinstance(space, Box) else np.int64)
        return Population(genes, rows[:, -2], rows[:, -1], maximize)

    def added(self, keys: Array, points: Population, excesses: Floats | None = None) -> "Archive":
        """This archive with more points, whose `keys` are given, in place of the oldest."""
        new, size = (
            np.column_stack([points.genes, points.values, points.violations]),
            len(self.keys),
        )
        rows = np.concatenate([self.rows, new])
        violations = np.where(np.isnan(rows[:, 0]), np.inf, np.minimum(rows[:, -1], FAR))
        order = Population(rows, rows[:, -2], violations, points.maximize).order()
        return self.changed(
            keys=np.concatenate([self.keys, keys])[-size:],
            results=_joined(self.results, points, excesses)[-size:],
            rows=rows[order[: len(self.rows)]],
        )

    def recalled(self, places: Ints, points: Population, excesses: Floats | None) -> Evaluation:
        """The results at the `places` that `look_up` gave, given those of its new `points`."""
        is_old = places < len(self.keys)
        rows = np.where(is_old, is_old.cumsum() - 1, places - len(self.keys) + is_old.sum())
        results = _joined(self.results[places[is_old]], points, excesses)[rows]
        return Evaluation(results[:, 0].copy(), results[:, 1].copy(), results[:, 2:].copy())

    def look_up(self, keys: Array, with_excesses: bool = False) -> tuple[Ints, Ints]:
        """Which of `keys` are new, each once; and where each is in `results` once those join.

        `with_excesses` counts a valid point as new if it came without them.
        """
        known = self.keys
        if with_excesses:
            is_bare = np.isnan(self.results[:, 2:]).all(axis=1) & ~np.isnan(self.results[:, 0])
            known = read_only(np.where(is_bare, 0, known))
        return _look_up(known, keys)


def keys_of(space: Space, genes: Array) -> Array:
    """A hash for each row, which is the same for all genes that stand for one candidate."""
    if isinstance(space, Box) and not space.plain:
        genes = space.canonical(genes)
        genes[:, space.log] = genes[:, space.log].round(_LOG_DIGITS)
    return _hashes(np.add(genes, 0.0, dtype=float, order="C").view(np.uint64))


def _joined(results: Floats, points: Population, excesses: Floats | None) -> Floats:
    """`results`, and then those of `points`. An excess that either lacks is NaN."""
    count, (old, width) = 0 if excesses is None else excesses.shape[1], results.shape
    joined = np.empty((old + len(points), max(width, 2 + count)))
    joined[:old, :width], joined[:old, width:], joined[old:, 2:] = results, np.nan, np.nan
    joined[old:, 0], joined[old:, 1] = points.values, points.violations
    joined[old:, 2 : 2 + count] = excesses
    return joined


@kernel
def _hashes(words: Array) -> Array:
    hashes = np.empty(len(words), np.uint64)
    for i in range(len(words)):
        state = np.uint64(1)
        for word in words[i]:
            state ^= word
            for _ in range(2):
                state = (state ^ state >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        hashes[i] = state
    return hashes


@kernel
def _look_up(known: Array, keys: Array) -> tuple[Ints, Ints]:
    # One pass over the many known keys, of which a table of leading bits rules most out at once.
    shift, wanted = np.uint64(52), np.zeros(2**12, np.bool_)
    places, new, count = np.full(len(keys), -1), np.empty(len(keys), np.int64), 0
    for key in keys:
        wanted[key >> shift] = True
    for place in range(len(known)):
        if wanted[known[place] >> shift]:
            for i in range(len(keys)):
                if keys[i] == known[place]:
                    places[i] = place
    for i in range(len(keys)):
        if places[i] < 0:
            for j in range(i, len(keys)):
                if keys[j] == keys[i]:
                    places[j] = len(known) + count
            new[count] = i
            count += 1
    return new[:count], places
