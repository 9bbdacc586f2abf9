"""Schedules that respond to how a run is going."""

import math
from collections.abc import Callable
from typing import Any

from streamopt.annealing.metropolis import AcceptanceRange, acceptance_at, inverse, sizes_of
from streamopt.pipeline.schedules import Schedule, as_schedule
from streamopt.support import checks


class adaptive(Schedule):
    """Hold the share of accepted moves at `target`, by raising and lowering the temperature.

    In a box the share is that of the long jumps, since short steps adapt their own size.

    Args:
        target: A rate between 0 and 1, or a schedule of rates such as `geometric(0.5, 0.99)`.
        start: The first temperature. By default, the size of the first energy.
    """

    saved_as = "adaptive"

    def __init__(self, target: float | Callable[[Any], float], start: float | None = None) -> None:
        if not callable(target):
            checks.number("target", target, 0, 1)
        self.target = as_schedule(target)
        self.start = None if start is None else checks.positive("start", start)

    def advance(self, snapshot: Any, remembered: float | None) -> tuple[float, float]:
        if not hasattr(snapshot, "changes"):
            raise TypeError(f"adaptive needs an annealer, not {snapshot.run.algorithm}")
        target = checks.number("target", self.target.advance(snapshot, None)[0], 0, 1)
        changes, sizes = snapshot.changes, sizes_of(snapshot.changes)
        temperature = remembered or self.start
        temperature = temperature or AcceptanceRange().temperatures(changes, snapshot.energy, 1)[0]
        if remembered and len(sizes):
            # The rate that the latest moves would have now: less noisy than the one they had.
            rate = acceptance_at(inverse(temperature), changes)
            factor = min(
                max(math.sqrt(target * (1 - rate) / (rate * (1 - target) + 1e-300)), 0.25), 4
            )
            # Outside these bounds the temperature has no effect, and would only run away.
            temperature = min(
                max(temperature * factor, sizes.min().item() / 30), sizes.max().item() * 30
            )
        return temperature, temperature


class reheating(Schedule):
    """Follow `schedule`, and begin it again whenever the chain stalls.

    Args:
        schedule: Any schedule. It sees `iteration` counted from the last reheating.
        patience: How many steps may pass in which the energy sets no new low for this cooling.
            A stream with no `energy` is judged by its `best_value`.
    """

    saved_as = "reheating"

    def __init__(self, schedule: Schedule | Callable[[Any], float], patience: int) -> None:
        self.schedule = as_schedule(schedule)
        self.patience = checks.whole("patience", patience, least=1)

    def advance(self, snapshot: Any, remembered: Any) -> tuple[float, Any]:
        now, value = snapshot.iteration, getattr(snapshot, "energy", snapshot.best_value)
        cost = float(-value if snapshot.run.maximize else value)
        afresh = now, math.inf, now, None
        began, low, low_at, inner = remembered or afresh
        if cost < low and now > began:
            low, low_at = cost, now
        elif now - low_at >= self.patience:
            began, low, low_at, inner = afresh
        value, inner = self.schedule.advance(snapshot.changed(iteration=now - began), inner)
        return value, (began, low, low_at, inner)
