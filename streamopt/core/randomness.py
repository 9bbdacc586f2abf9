"""Randomness as a pure function of (seed, iteration, lane), for Python code.

A snapshot therefore needs no generator state, and no global state is read or written. A lane
separates independent uses within one iteration, such as chains or blocks.
"""

import os
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from streamopt.support import checks
from streamopt.support.arrays import digest

if TYPE_CHECKING:
    from numpy.random import Generator, SeedSequence

Seed: TypeAlias = Union[int, "Generator", None]

_SEED_LIMIT = 2**63
_idle: "list[tuple[Generator, _Spawner]]" = []


class DrawnSeed(int):
    """A seed that the user did not choose, so that a checkpoint's may take its place."""


def resolve_seed(seed: Seed) -> int:
    """The seed that a run records.

    Args:
        seed: A whole number, a `Generator` to draw one from, or None for a fresh one.

    Returns:
        A whole number below 2**63.
    """
    if isinstance(seed, DrawnSeed):
        return seed
    if seed is None:
        return DrawnSeed(int.from_bytes(os.urandom(8)) % _SEED_LIMIT)
    if hasattr(seed, "bit_generator") and not isinstance(seed, int):
        return DrawnSeed(seed.integers(_SEED_LIMIT))
    seed = checks.whole("seed", seed)
    return seed if seed < _SEED_LIMIT else child_seed(seed)


def child_seed(seed: int, *labels: int | str) -> int:
    """An unrelated seed for a part of a run, such as a restart or an island."""
    return int(digest(seed, labels), 16) % _SEED_LIMIT


class _Spawner:
    """The seed sequence behind `rng.spawn`, made only if it is asked for, as that is slow."""

    key: tuple[Any, int, int] = (0, 0, 0)
    spawned = 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._sequence().generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> "list[SeedSequence]":
        children = self._sequence().spawn(n_children)
        self.spawned += n_children
        return children

    def _sequence(self) -> "SeedSequence":
        entropy = sum(int(part) % 2**64 << 64 * place for place, part in enumerate(self.key))
        return np.random.SeedSequence(entropy, n_children_spawned=self.spawned)


def _new_generator() -> "tuple[Generator, _Spawner]":
    np.random.bit_generator.ISpawnableSeedSequence.register(_Spawner)
    spawner: Any = _Spawner()
    return np.random.Generator(np.random.Philox(spawner)), spawner


class drawing:
    """A context that lends the NumPy `Generator` for (seed, iteration, lane).

    Setting a pooled generator's state is far cheaper than making one, and lending keeps
    threads and nested runs apart. The generator must not outlive the block, but those
    that it spawns may, and they too depend only on (seed, iteration, lane).

    Args:
        seed: The run's seed, `snapshot.run.seed`.
        iteration: The snapshot's iteration.
        lane: Separates independent uses within one iteration.

    >>> with drawing(seed=1, iteration=7) as rng:
    ...     first = rng.random()
    >>> with drawing(seed=1, iteration=7) as rng:
    ...     rng.random() == first
    True
    """

    __slots__ = ("_lent",)

    def __init__(self, seed: Any, iteration: int, lane: int = 0) -> None:
        try:
            rng, spawner = self._lent = _idle.pop()
        except IndexError:
            rng, spawner = self._lent = _new_generator()
        spawner.key, spawner.spawned = (seed, iteration, lane), 0
        # In the counter's low word, consecutive iterations would replay shifted draws.
        rng.bit_generator.state = {
            "bit_generator": "Philox",
            "state": {"counter": (0, 0, iteration % 2**64, lane), "key": (seed, 0)},
            "buffer": (0, 0, 0, 0),
            "buffer_pos": 4,
            "has_uint32": 0,
            "uinteger": 0,
        }

    def __enter__(self) -> "Generator":
        return self._lent[0]

    def __exit__(self, *exception: object) -> None:
        _idle.append(self._lent)
