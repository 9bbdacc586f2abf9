"""What `Moves` and `Neighbours` share: a user's own state and its energy."""

import functools
import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.annealing.states import copied, size_of
from streamopt.annealing.walker import Chain, Key, Walker
from streamopt.core.randomness import drawing
from streamopt.objectives.calling import Objective, as_objective
from streamopt.support import checks
from streamopt.support.values import brief


def _own_start(start: Any) -> Any:
    return start if callable(start) else copied(start)


@attrs.frozen(slots=False, eq=False, kw_only=True)
class OwnStates(Walker):
    """A walker over states that only the user's functions understand."""

    _start: Any = attrs.field(converter=_own_start)
    energy: Callable[[Any], float]
    copy: Callable[[Any], Any] = copied

    def __attrs_post_init__(self) -> None:
        for field in attrs.fields(type(self)):
            if field.name not in ("_start", "audit"):
                checks.function(field.name, getattr(self, field.name))

    @functools.cached_property
    def moves(self) -> int:  # type: ignore[override]
        return max(50_000 if self.compiled else 1000, 10 * size_of(self._start))

    def checked(self, x0: Any) -> Any:
        return copied(x0)

    def begin(self, x0: Any, key: Key) -> Chain:
        state = self._start if x0 is None else x0
        if x0 is None and callable(state):
            with drawing(*key) as rng:
                state = state(rng)
        if isinstance(self.energy, Objective) and not isinstance(state, np.ndarray | dict):
            raise TypeError(
                "a wrapper such as tolerant or cached takes arrays and dicts, but the state is a "
                f"{type(state).__name__}: use one of those, or give the plain energy"
            )
        state = copied(state)
        return Chain(state, self.energy_of(state))

    def require_own(self, chain: Chain) -> None:
        """Refuse another problem's chain: a user's functions have no digest for `resume`."""
        energy = self.energy_of(chain.state)
        if math.isclose(energy, chain.energy, rel_tol=1e-6):
            return
        if all(self.energy_of(chain.state) == energy for _ in range(20)):  # So it is not noise.
            raise ValueError(
                f"the state had the energy {chain.energy!r}, but now has {energy!r}: a run cannot "
                "go on with another problem. To begin a new one from there, give x0=snapshot.best"
            )

    def energy_of(self, state: Any) -> float:
        return self.as_energy(self.energy(self.copy(state)))

    def as_energy(self, result: Any) -> float:
        energy = as_objective(self.energy, "energy").checked(result)
        if type(energy) is not float:
            raise TypeError(f"energy must return one number, but it returned {brief(result)}")
        return energy
