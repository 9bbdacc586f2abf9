"""EM for a model that the user writes as two functions."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.randomness import Seed, drawing, resolve_seed
from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Measures, Stream
from streamopt.mixtures.em import EM, EMSnapshot, Expectation
from streamopt.mixtures.parameters import flat, frozen, is_data_class, shaped, thawed
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.values import brief

_NOISE = 1e-9  # A relative fall that rounding in a user's sums could explain.


@attrs.frozen(eq=False)
class OwnModel(EM[EMSnapshot]):
    """The settings of `expectation_maximization`. With no `start`, each run calls `draw`."""

    snapshot_type = EMSnapshot
    invalid = Status.NO_VALID_VALUE

    expect: Callable[[Any], tuple[Any, float]]
    maximise: Callable[[Any], Any]
    start: Any
    draw: Callable[[np.random.Generator], Any] | None
    valid: Callable[[Any], bool] | None
    tol: float

    def describe(self, seed: int | None) -> Run:
        space = "" if self.draw else f"{len(flat(self.start))} parameters"
        return Run("expectation_maximization", seed if self.draw else None, True, space)

    def first(self, seed: Any) -> EMSnapshot:
        if self.draw is None:
            return self.opening(self.start, EMSnapshot(run=self.describe(seed)))
        with drawing(seed, 0) as rng:
            start = _checked("start(rng)", self.draw(rng))
        return self.opening(start, EMSnapshot(run=self.describe(seed), start=start))

    def remeasured(self, saved: EMSnapshot, nudge: float) -> Measures:
        nudged = shaped(flat(saved.best) * (1 - nudge), saved.best)
        return saved.best_value, self.e_step(nudged, saved).log_likelihood

    def e_step(self, parameters: Any, snapshot: EMSnapshot) -> Expectation:
        parameters = frozen(parameters)
        result = self.expect(thawed(parameters))
        if not (isinstance(result, tuple) and len(result) == 2 and _is_number(result[1])):
            raise TypeError(
                f"e_step must return (expectations, log-likelihood), not {brief(result)}"
            )
        value = math.nan if _holds_nan(parameters) else float(result[1])
        return Expectation(parameters, value, statistics=result[0])

    def m_step(self, expectation: Expectation) -> Any:
        proposed = frozen(self.maximise(expectation.statistics))
        if len(flat(proposed)) != len(flat(expectation.parameters)):
            raise TypeError(f"m_step must return parameters like the start, not {brief(proposed)}")
        return proposed

    def admitted(self, point: Any, snapshot: EMSnapshot) -> Any:
        if _holds_nan(point):
            return None
        if self.valid is not None:
            return point if self.valid(thawed(point)) else None
        # Past 0 or 1, a variance or a probability may still give a finite, higher likelihood.
        points = self._start_of(snapshot), snapshot.current, point
        start, here, there = (np.digitize(flat(each), [0, 1]) for each in points)
        return None if ((start == here) & (here != there)).any() else point

    def flat(self, point: Any) -> Floats:
        return flat(point)

    def shaped(self, vector: Floats, like: Any) -> Any:
        return shaped(vector, like)

    def separation(self, point: Any, other: Any, snapshot: EMSnapshot) -> float:
        here, there = flat(point), flat(other)
        # The start's size keeps a parameter that tends to zero from never settling.
        size = np.abs([here, there, flat(self._start_of(snapshot))]).max(axis=0)
        moved = here != there  # The logarithm of a probability may settle at -inf.
        with np.errstate(invalid="ignore"):
            change = (here[moved] - there[moved]) / size[moved]
        return float(np.linalg.norm(np.where(np.isnan(change), 1.0, change)))

    def verdict(self, snapshot: EMSnapshot) -> Status:
        fall = snapshot.best_value - snapshot.current_value
        return Status.DIVERGED if fall > _NOISE * abs(snapshot.best_value) + self.tol else CONVERGED

    def _start_of(self, snapshot: EMSnapshot) -> Any:
        return self.start if snapshot.start is None else snapshot.start


def _checked(name: str, start: Any) -> Any:
    start = frozen(start)
    if not (len(flat(start)) and np.isfinite(flat(start)).all()):
        raise ValueError(f"{name} must hold finite numbers, not {brief(start)}")
    return start


def _holds_nan(parameters: Any) -> bool:
    return bool(np.isnan(flat(parameters)).any())


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()


def expectation_maximization(
    e_step: Callable[[Any], tuple[Any, float]],
    m_step: Callable[[Any], Any],
    start: Any,
    *,
    valid: Callable[[Any], bool] | None = None,
    tol: float = 1e-7,
    seed: Seed = None,
) -> Stream[EMSnapshot]:
    """EM for your own model. An iteration calls each function once.

    Args:
        e_step: From parameters to a pair: the expectations that `m_step` needs, in any form, and
            the log-likelihood of those parameters (plus the log-prior, if there is one).
        m_step: From those expectations to new parameters.
        start: Numbers and arrays, alone or in tuples, dicts or data classes. Or a function that
            draws them from a NumPy generator, so that `restarts` and `race` can vary the start.
        valid: Whether parameters are allowed. `accelerated` jumps only to those that are. By
            default it takes no number across 0 or 1, unless EM itself has done so.
        tol: Converge when the estimated relative distance to the limit is at most this.
        seed: Fixes the draws of a `start` that is a function.

    Returns:
        The stream, which has called none of the functions yet.
    """
    is_drawn = callable(start) and not is_data_class(start)
    return OwnModel(
        expect=checks.function("e_step", e_step),
        maximise=checks.function("m_step", m_step),
        start=None if is_drawn else _checked("start", start),
        draw=start if is_drawn else None,
        valid=None if valid is None else checks.function("valid", valid),
        tol=checks.number("tol", tol, low=0),
    ).stream(resolve_seed(seed) if is_drawn else None)
