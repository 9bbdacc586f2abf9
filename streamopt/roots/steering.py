"""What `steer` may do to a search for roots: start it again from a new bracket or estimate."""

from abc import abstractmethod
from typing import Any

import numpy as np

from streamopt.core.snapshot import Run
from streamopt.core.stream import Algorithm
from streamopt.roots.snapshots import RootSnapshot
from streamopt.roots.state import Method, Starts
from streamopt.support.values import brief, same


class RootSearch(Algorithm[RootSnapshot]):
    """What the searches for one root and for a batch share."""

    run: Run
    method: Method
    starts: Starts
    growth: Any
    """If an end is infinite, the search for finite ones."""

    def describe(self, seed: int | None) -> Run:
        return self.run

    def _opening(self) -> tuple[Starts, int]:
        """The starts with finite ends, and the evaluations that it took to find those."""
        grown, (a, b, x0, x1) = self.growth.ended(), self.starts
        is_finite = np.isfinite(a) & np.isfinite(b)
        a = np.where(is_finite, a, np.reshape(grown.lower, np.shape(a)))
        b = np.where(is_finite, b, np.reshape(grown.upper, np.shape(a)))
        starts: Any = a, b, np.clip(x0, np.minimum(a, b), np.maximum(a, b)), x1
        if not a.ndim:
            starts = tuple(map(float, starts))
        return starts, grown.evaluations

    def steered(self, before: RootSnapshot, after: RootSnapshot) -> RootSnapshot:
        names = ("best",) if self.method.is_open else ("lower", "upper")
        for name in ("best", "lower", "upper"):
            if name not in names and not same(getattr(before, name), getattr(after, name)):
                raise ValueError(
                    f"steer cannot set {name!r}: {self.run.algorithm} goes on from "
                    + " and ".join(map(repr, names))
                )
        points, moved = [], np.zeros(np.shape(before.best), bool)
        for name in names:
            old = np.asarray(getattr(before, name))
            points.append(new := self._checked(name, getattr(after, name), old))
            moved |= (new != old) & ~(np.isnan(new) & np.isnan(old))
        if not moved.any():
            return after.changed(**{name: getattr(before, name) for name in names})
        if not all(np.isfinite(each[moved]).all() for each in points):
            raise ValueError(f"steer must keep {' and '.join(names)} finite, not {brief(points)}")
        fresh = self._begun_again(after, self.method.starts_at(*points), moved)
        status = fresh.status if after.status == before.status else after.status
        return fresh.changed(iteration=after.iteration, memory=after.memory, status=status)

    @abstractmethod
    def _begun_again(self, snapshot: Any, starts: Starts, moved: Any) -> RootSnapshot:
        """The snapshot once the elements that have `moved` are evaluated at their new `starts`."""

    @property
    @abstractmethod
    def number(self) -> np.dtype[Any]:
        """The type of the points: real or complex."""

    def _checked(self, name: str, value: Any, old: Any) -> Any:
        try:
            points = np.asarray(value).astype(self.number, casting="same_kind")
            return np.broadcast_to(points, np.shape(old))
        except (TypeError, ValueError):
            raise ValueError(
                f"steer must set {name!r} to {self.number} values of shape {np.shape(old)}, "
                f"not {brief(value)}"
            ) from None
