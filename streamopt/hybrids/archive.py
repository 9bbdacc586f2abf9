"""What a portfolio remembers of its evaluations, so that it can model them and repeat none."""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.population import Population
from streamopt.core.record import Record
from streamopt.objectives.results import Evaluation
from streamopt.spaces.box import FAR, Box
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Bools, Floats, Ints, read_only
from streamopt.support.compilation import kernel
from streamopt.support.ranking import new_best

REMEMBERED = 2**13
"""The most results to keep. Each step copies their keys, and each checkpoint holds them."""

_MOST_NEWER = 256
"""A step copies only the newer results, until there are so many."""

_KEPT, _MOST_GENES = 128, 2**14
"""The best points whose genes are kept too: enough for a model, but fewer if they are long."""

_LEADING_BITS = 14
"""Of a key: enough to tell nearly all from those of a batch, by a table that is quick to clear."""

_LOG_DIGITS = 12
"""A logarithm keeps these decimals on its way to a candidate and back."""


@attrs.frozen(slots=False)
class Archive(Record):
    """Evaluated points, in tables whose size is fixed from the start.

    Attributes:
        keys: A hash of each of the latest, after a 0 for each vacant place.
        older: The first of their `results`.
        newer: The rest, which may have more columns.
        rows: The genes, value and violation of the best, from the best down. NaN if vacant.
    """

    saved_as: ClassVar[str] = "archive"

    keys: Array = attrs.field(factory=lambda: np.empty(0, np.uint64))
    older: Floats = attrs.field(factory=lambda: np.empty((0, 2)))
    newer: Floats = attrs.field(factory=lambda: np.empty((0, 2)))
    rows: Floats = attrs.field(factory=lambda: np.empty((0, 2)))

    @classmethod
    def migrated(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return {"older" if name == "results" else name: each for name, each in fields.items()}

    @property
    def results(self) -> Floats:
        """The value, the violation and then any constraints' excesses, for each key."""
        return _stacked(self.older, self.newer)

    @property
    def count(self) -> int:
        """How many results it holds."""
        return int(np.count_nonzero(self.keys))

    @property
    def has_excesses(self) -> bool:
        """Whether any point came with constraints."""
        return bool(max(self.older.shape[1], self.newer.shape[1]) > 2)

    def enlarged(self, space: Space, capacity: int) -> "Archive":
        """This archive with room for so many results."""
        if (more := capacity - len(self.keys)) <= 0:
            return self
        shape = max(1, min(_KEPT, _MOST_GENES // space.size)), space.size + 2
        return self.changed(
            keys=np.pad(self.keys, (more, 0)),
            older=np.pad(self.older, [(more, 0), (0, 0)], constant_values=np.nan),
            rows=self.rows if len(self.rows) else np.full(shape, np.nan),
        )

    def population(self, space: Space, maximize: bool) -> Population:
        """The points whose genes are kept, from the best down."""
        rows = self.rows[~np.isnan(self.rows[:, 0])]
        genes = rows[:, :-2].astype(float if isinstance(space, Box) else np.int64)
        return Population(genes, rows[:, -2], rows[:, -1], maximize)

    def added(self, keys: Array, points: Population, excesses: Floats | None = None) -> "Archive":
        """This archive with more points, whose `keys` are given, in place of the oldest."""
        count, size = len(keys), len(self.keys)
        older, newer = self.older[count:], _stacked(self.newer, _results(points, excesses))
        if len(newer) > _MOST_NEWER or not len(older) or newer.shape[1] > older.shape[1]:
            older, newer = read_only(_stacked(older, newer))[-size:], newer[:0].copy()
        keys = read_only(np.concatenate((self.keys, keys)))[-size:]
        return self.changed(keys=keys, older=older, newer=newer, rows=self._best_rows(points))

    def without(self, dropped: Bools) -> "Archive":
        """This archive with these members of its `population` no longer among the best."""
        kept = self.rows[: len(dropped)][~dropped]
        vacant = np.full((len(self.rows) - len(kept), self.rows.shape[1]), np.nan)
        return self.changed(rows=np.concatenate([kept, vacant]))

    def _best_rows(self, points: Population) -> Floats:
        rows, values, violations = self.rows, points.values, points.violations
        sign, worst = -1.0 if points.maximize else 1.0, (rows.item(-1, -2), rows.item(-1, -1))
        is_full = not math.isnan(rows.item(-1, 0))
        # Copies, or Numba would compile for each mix of locked and writable arrays.
        if (
            is_full
            and new_best(values.astype(float), violations.astype(float), sign, *worst)[0] < 0
        ):
            return rows
        rows = np.concatenate([rows, np.concatenate((points.genes, _results(points)), axis=1)])
        violations = np.where(np.isnan(rows[:, 0]), np.inf, np.minimum(rows[:, -1], FAR))
        order = Population(rows, rows[:, -2], violations, points.maximize).order()
        return rows.take(order[: len(self.rows)], axis=0)

    def recalled(self, places: Ints, points: Population, excesses: Floats | None) -> Evaluation:
        """The results at the `places` that `look_up` gave, given those of its new `points`."""
        are_all_new = len(places) == len(points)
        if are_all_new and excesses is not None and (excesses.size or not self.has_excesses):
            return Evaluation(points.values.copy(), points.violations.copy(), excesses)
        results = self._at(places, _results(points, excesses))
        return Evaluation(results[:, 0].copy(), results[:, 1].copy(), results[:, 2:].copy())

    def look_up(self, keys: Array, with_excesses: bool = False) -> tuple[Ints, Ints]:
        """Which of `keys` are new, each once; and where each is in `results` once those join.

        `with_excesses` counts a valid point as new if it came without them.
        """
        new, places = _look_up(self.keys, keys)
        if with_excesses and len(new) < len(keys):
            old = places[places < len(self.keys)]
            found = self._at(old, self.newer[:0])
            is_bare = np.isnan(found[:, 2:]).all(axis=1) & ~np.isnan(found[:, 0])
            known = self.keys.copy()
            known[np.isin(known, known[old[is_bare]])] = 0
            return _look_up(read_only(known), keys)
        return new, places

    def _at(self, places: Ints, joining: Floats) -> Floats:
        """The rows of `results` and then of `joining`, without a copy of them all."""
        is_old = places < len(self.older)
        rows = np.where(is_old, is_old.cumsum() - 1, places - len(self.older) + is_old.sum())
        latest = _stacked(self.newer, joining)
        found: Floats = _stacked(self.older[places[is_old]], latest)[rows]
        return found


def keys_of(space: Space, genes: Array) -> Array:
    """A hash for each row, which is the same for all genes that stand for one candidate."""
    if isinstance(space, Box) and not space.plain:
        genes = space.canonical(genes)
        genes[:, space.log] = genes[:, space.log].round(_LOG_DIGITS)
    hashes = np.empty(len(genes), np.uint64)
    _hash(np.add(genes, 0.0, dtype=float, order="C").view(np.uint64), hashes)
    return hashes


def _results(points: Population, excesses: Floats | None = None) -> Floats:
    columns = points.values[:, None], points.violations[:, None]
    return np.concatenate(
        columns if excesses is None else (*columns, excesses), axis=1, dtype=float
    )


def _stacked(upper: Floats, lower: Floats) -> Floats:
    """The rows of both. An excess that either lacks is NaN."""
    if upper.shape[1] == lower.shape[1]:
        return np.concatenate((upper, lower))
    both = np.full((len(upper) + len(lower), max(upper.shape[1], lower.shape[1])), np.nan)
    both[: len(upper), : upper.shape[1]], both[len(upper) :, : lower.shape[1]] = upper, lower
    return both


@kernel(allocates=False)
def _hash(words: Array, hashes: Array) -> None:
    for i in range(len(words)):
        state = np.uint64(1)
        for word in words[i]:
            state ^= word
            for _ in range(2):
                state = (state ^ state >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        hashes[i] = state


def _look_up(known: Array, keys: Array) -> tuple[Ints, Ints]:
    new, places = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    return new[: _place(known, keys, np.zeros(2**_LEADING_BITS, np.bool_), new, places)], places


@kernel(allocates=False)
def _place(known: Array, keys: Array, wanted: Bools, new: Ints, places: Ints) -> int:
    # One pass over the many known keys, of which a table of leading bits rules most out at once.
    shift, count = np.uint64(64 - _LEADING_BITS), 0
    for i in range(len(keys)):
        wanted[keys[i] >> shift], places[i] = True, -1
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
    return count
