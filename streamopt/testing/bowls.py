"""A convex problem whose every evaluation is watched, in any units, place and direction."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.core.stream import Stream
from streamopt.support.arrays import Floats
from streamopt.support.values import brief
from streamopt.testing.endurance import limited
from streamopt.testing.laws import NOT_CLIPPED
from streamopt.testing.properties import require
from streamopt.testing.report import naming

Optimiser: TypeAlias = Callable[..., Stream[Any]]
Landscape: TypeAlias = Callable[[Floats], float]
"""A function of a point of the unit cube."""

# In five coordinates any learning beats blind search, and a plain simplex still converges.
LOW, WIDTH = np.array([-2.0, 1.0, -7.0, 0.0, -3.0]), np.array([5.0, 4.0, 6.0, 3.0, 4.0])
SIZE = len(LOW)
BOX = list(zip(LOW.tolist(), (LOW + WIDTH).tolist(), strict=True))

_MOST_STEPS, _MOST_EVALUATIONS = 5000, 30_000  # Enough for tiny steps, and for slow cooling.


@attrs.define
class Bowl:
    """The squared distance from a point of `BOX`, in shares of each coordinate's range.

    Attributes:
        seed: Fixes the run, and the place of the optimum.
        x_scale: Multiplies the box.
        f_scale: Multiplies the values.
        shift: Moves the box by so many widths, and so each coordinate by another length.
        maximize: Whether the bowl is upside down.
        landscape: Stands in for `height`.
        constraints: Each is at most 0 where a point is feasible.
        points: Those evaluated so far, in the unit cube.
    """

    seed: int
    x_scale: float = 1.0
    f_scale: float = 1.0
    shift: float = 0.0
    maximize: bool = False
    landscape: Landscape | None = None
    constraints: tuple[Landscape, ...] = ()
    points: list[Floats] = attrs.field(factory=list, init=False)
    centre: Floats = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        # Away from the middle and the faces, where a method may land by habit.
        rng = np.random.default_rng([self.seed, SIZE])
        self.centre = 0.5 + rng.uniform(0.12, 0.3, SIZE) * rng.choice([-1, 1], SIZE)

    def __str__(self) -> str:
        return f"with seed={self.seed}, on a bowl in the box {BOX}"

    def height(self, point: Floats) -> float:
        gap = point - self.centre
        return float(gap @ gap)

    def in_cube(self, x: Any) -> Floats:
        point: Floats = (np.asarray(x, float) / self.x_scale - LOW) / WIDTH - self.shift
        return point

    def value(self, point: Floats) -> float:
        # The values are negative for every other seed, since some methods cope with one sign only.
        cost = (self.landscape or self.height)(point) + (-3 if self.seed % 2 else 1)
        return self.f_scale * (-cost if self.maximize else cost)

    def objective(self, x: Any) -> float:
        point = self.in_cube(x)
        if not 0 <= min(shares := point.tolist()) <= max(shares) <= 1 or math.isnan(sum(shares)):
            with naming("in_bounds"):
                require(False, f"{brief(x)} is outside the space {self.space}", NOT_CLIPPED)
        self.points.append(point)
        return self.value(point)

    @property
    def space(self) -> list[tuple[float, float]]:
        low, high = (self.x_scale * (LOW + WIDTH * (self.shift + end)) for end in (0, 1))
        return list(zip(low.tolist(), high.tolist(), strict=True))

    def run(
        self, optimiser: Optimiser, steps: int = _MOST_STEPS, seed: int | None = None
    ) -> Iterator[Any]:
        """The snapshots of `optimiser` on this problem, up to a limit."""
        options: dict[str, Any] = {"seed": self.seed if seed is None else seed}
        if self.constraints:
            options["constraints"] = [lambda x, g=g: g(self.in_cube(x)) for g in self.constraints]
        stream = optimiser(self.objective, self.space, maximize=self.maximize, **options)
        return limited(stream, steps, _MOST_EVALUATIONS)

    def chance(self, height: float) -> float:
        """At least the chance that a uniform point is lower than `height`: a ball's volume."""
        return float((math.pi * height) ** (SIZE / 2) / math.gamma(SIZE / 2 + 1))
