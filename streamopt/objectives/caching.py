"""Never evaluate the same candidate twice, even across a kill, and never serve a stale value.

Two things guard a stored value. Its key holds the function's fingerprint, which covers the code
and data in reach. Fresh evaluation covers the rest, such as files and the environment: each
earlier run is a *source* of values, and is checked before any of them is served.
"""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from streamopt.objectives import fingerprints
from streamopt.objectives.calling import Objective, Outcome, as_objective, picked
from streamopt.objectives.results import packed
from streamopt.objectives.store import Entry, Memory, Store
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Floats

_CHECKS = 2  # The first candidate is often a start, such as 0, at which many functions agree.
_WEAK_CHECK = 0.25  # What a match counts for if the value is 0, infinite or NaN.
_ROUNDING = 1e-12  # Relative. Another machine's sums differ by less.
_NOISE_MARGIN = 1000  # Normal noise gives so uneven a pair of differences once in 1,500 checks.
_SMALL_FUNCTION = 2**18  # Bytes. So few are quick to fingerprint again.
_COSTLY_BATCH = 10  # So many times the cost of a fingerprint pays for another.


def cached(
    function: Callable[[Any], Any],
    size: int = 100_000,
    store: str | os.PathLike[str] | None = None,
    verify: bool = True,
) -> Objective:
    """Remember the values of a function. Exceptions are not remembered.

    A cache hit still counts in `evaluations`, so the run is the same with or without the cache.

    Args:
        function: The objective.
        size: The most values to keep.
        store: An SQLite file that takes each value as it arrives, so that a killed generation's
            finished evaluations are kept. Entries belong to the function's code and to your
            code and data that it reaches.
        verify: Whether to evaluate two of an earlier run's candidates again, uncounted, before
            serving its values. That exposes a changed file, program, library or environment.

    Returns:
        The wrapped objective.
    """
    objective, size = as_objective(function), checks.whole("size", size, least=1)
    kept = Memory(size) if store is None else Store(size, Path(store).expanduser().resolve())
    return objective.with_layer(_Cache(kept, checks.flag("verify", verify)))


@attrs.define
class _Trust:
    """What one run has learnt of the sources of values."""

    source: int = attrs.field(factory=lambda: int.from_bytes(os.urandom(7)) + 1)
    matches: dict[int, float] = attrs.field(factory=dict)
    refuted: set[int] = attrs.field(factory=set)

    def confirms(self, source: int) -> bool:
        return source == self.source or self.matches.get(source, 0) >= _CHECKS

    def match(self, source: int, value: Floats) -> None:
        weight = 1 if np.any(np.isfinite(value) & (value != 0)) else _WEAK_CHECK
        self.matches[source] = self.matches.get(source, 0) + weight
        if self.confirms(source):
            # Carry that source on, so that a run that is often killed leaves only one to check.
            self.matches[self.source], self.source = _CHECKS, source


class _Cache:
    depth = 2

    def __init__(
        self,
        kept: Memory | Store,
        verify: bool,
        trust: _Trust | None = None,
        iteration: int | None = None,
    ) -> None:
        self.kept, self.verify, self.trust = kept, verify, trust or _Trust()
        self._lock = threading.RLock()
        self._owners: tuple[bytes, ...] = ()
        self._glance: fingerprints.Glance | None = None
        self._batches_under_way = 0
        self._violations: dict[bytes, float] = {}
        self.iteration: Callable[[], int | None] = lambda: iteration
        self.space: Space | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self.kept, self.verify, self.trust, self.iteration())

    def begin_run(self) -> None:
        """Take nothing as known of the function, nor of the values kept so far."""
        with self._lock:
            self.trust, self._glance = _Trust(), None
            if isinstance(self.kept, Store):
                self.kept.close()  # The file may have been deleted.

    @property
    def lists_trials(self) -> bool:
        return isinstance(self.kept, Store)

    @contextlib.contextmanager
    def knowing(self, candidates: Any, violations: Floats) -> Iterator[None]:
        """Within this, the entries of these candidates carry these violations."""
        known = dict(
            zip(map(fingerprints.of_candidate, candidates), violations.tolist(), strict=True)
        )
        self._violations.update(known)
        try:
            yield
        finally:
            for name in known:
                self._violations.pop(name, None)

    def _entry(self, candidate: Any, result: Any) -> Entry:
        known = self._violations
        violation = known.get(fingerprints.of_candidate(candidate), 0.0) if known else 0.0
        return Entry.of(candidate, result, self.trust.source, violation, self.iteration())

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        with self._watching(inner.function) as owners:
            places: dict[bytes, list[int]] = {}
            for index, candidate in enumerate(candidates):
                places.setdefault(fingerprints.of_candidate(candidate), []).append(index)
            missing: list[tuple[bytes, list[int]]] = []
            for name, indices in places.items():
                keys = _keys(owners, name)
                value = self._recall(keys, inner, candidates, indices[0])
                if value is None:
                    missing.append((keys[0], indices))
                elif isinstance(value, Exception):
                    yield indices, value
                else:
                    yield indices, packed([value.result] * len(indices))
            if missing:
                yield from self._evaluated(missing, inner, candidates)

    def _evaluated(
        self, missing: list[tuple[bytes, list[int]]], inner: Objective, candidates: Any
    ) -> Iterator[Outcome]:
        fresh = inner.outcomes(picked(candidates, [indices[0] for _, indices in missing]))
        with contextlib.closing(fresh):
            for positions, values in fresh:
                keys, places = zip(*(missing[position] for position in positions), strict=True)
                indices = [index for alike in places for index in alike]
                if isinstance(values, Exception):
                    yield indices, values
                    continue
                rows = list(zip(places, values, strict=True))
                self.kept.add(keys, [self._entry(candidates[at[0]], row) for at, row in rows])
                yield indices, packed([row for alike, row in rows for _ in alike])

    def _check_extremes(self, source: int, inner: Objective) -> None:
        """Spend a new source's checks on its extremes: a run that repeats it would return one."""
        store, space, trust = self.kept, self.space, self.trust
        if space and isinstance(store, Store) and source not in trust.matches:
            trust.matches[source] = 0
            for stored in store.extremes(source):
                try:
                    extreme = space.decode(space.encode(stored)[None])
                except (TypeError, ValueError):  # It is outside this run's space.
                    continue
                keys = _keys(self._owners, fingerprints.of_candidate(extreme[0]))
                self._recall(keys, inner, extreme, 0)

    def _recall(
        self, keys: list[bytes], inner: Objective, candidates: Any, index: int
    ) -> Entry | Exception | None:
        """A kept entry that can be trusted, or what its check gave. None if nothing is kept."""
        trust, candidate = self.trust, candidates[index]
        found = [each for key in keys for each in self.kept.find(key, candidate)]
        for each in found:
            if self.verify and not trust.confirms(each.source):
                self._check_extremes(each.source, inner)
        found = [each for each in found if each.source not in trust.refuted]
        for each in found:
            if not self.verify or trust.confirms(each.source):
                return each
        if not found:
            return None
        fresh: list[Entry] = []
        while len(fresh) < 2:  # A second evaluation tells noise from change.
            [(_, outcome)] = inner.outcomes(picked(candidates, [index]))
            if isinstance(outcome, Exception):
                return outcome
            fresh.append(self._entry(candidate, outcome[0]))
            for each in found:
                if _agrees(each.numbers, fresh[0].numbers, fresh[-1].numbers):
                    trust.match(each.source, each.value)
                    return each
        trust.refuted.update(each.source for each in found)
        self.kept.add(keys[:1], fresh[:1])
        return fresh[0]

    @contextlib.contextmanager
    def _watching(self, function: Any) -> Iterator[tuple[bytes, ...]]:
        """The fingerprints that the function's values are kept under, the present one first.

        They are taken once in a run. A change to the function between two batches begins a new
        run. One within a batch is its own doing, such as a counter or a log, and does not.
        """
        if not isinstance(store := self.kept, Store):
            yield (b"",)
            return
        with self._lock:
            before = fingerprints.Glance(function)
            if self._glance is not None and self._glance != before and not self._batches_under_way:
                self.begin_run()
            if self._glance is None:
                self._whole = whole = fingerprints.of_function(function)
                whole.warn_if_blind()
                self._owners = store.owner(whole.state) or whole.digests[0], *whole.digests[1:]
                self._glance = before
            self._batches_under_way += 1
            owners, whole, began = self._owners, self._whole, time.perf_counter()
        try:
            yield owners
        finally:
            is_costly = time.perf_counter() - began > _COSTLY_BATCH * whole.seconds
            with self._lock:
                self._batches_under_way -= 1
                after = fingerprints.Glance(function)
                if self._glance is not None:
                    self._glance = after
                # So that the next run in this process knows the function by its new state.
                if after != before and (is_costly or whole.size < _SMALL_FUNCTION):
                    self._whole = fingerprints.of_function(function, whole)
                    store.follow(owners[0], self._whole.state)


def _keys(owners: tuple[bytes, ...], name: bytes) -> list[bytes]:
    return [hashlib.sha256(owner + name).digest() for owner in owners]


def _agrees(kept: Floats, first: Floats, second: Floats) -> bool:
    """Whether two fresh values match a kept one, to within rounding and their own difference."""
    if not kept.shape == first.shape == second.shape:
        return False
    with np.errstate(all="ignore"):
        noise = np.nan_to_num(_NOISE_MARGIN * abs(first - second), nan=0, posinf=0)
        close = np.isclose([first, second], kept, _ROUNDING, noise, equal_nan=True)
    return bool(close.all(axis=1).any())
