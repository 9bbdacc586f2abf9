"""EM for a model that the user writes as two functions."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Stream
from streamopt.mixtures.em import EM, EMSnapshot, Expectation
from streamopt.mixtures.parameters import flat, frozen, shaped, thawed
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.values import brief

_NOISE = 1e-9  # A relative fall that rounding in a user's sums could explain.


@attrs.frozen(eq=False)
class OwnModel(EM[EMSnapshot]):
    """The settings of `expectation_maximization`."""

    snapshot_type = EMSnapshot
    invalid = Status.NO_VALID_VALUE

    expect: Callable[[Any], tuple[Any, float]]
    maximise: Callable[[Any], Any]
    start: Any
    valid: Callable[[Any], bool] | None
    tol: float

    def describe(self, seed: int | None) -> Run:
        return Run("expectation_maximization", None, True, f"{len(flat(self.start))} parameters")

    def first(self, seed: Any) -> EMSnapshot:
        return self.opening(self.start, EMSnapshot(run=self.describe(seed)))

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
        start, here, there = (
            np.digitize(flat(each), [0, 1]) for each in (self.start, snapshot.current, point)
        )
        return None if ((start == here) & (here != there)).any() else point

    def flat(self, point: Any) -> Floats:
        return flat(point)

    def shaped(self, vector: Floats, like: Any) -> Any:
        return shaped(vector, like)

    def separation(self, point: Any, other: Any, snapshot: EMSnapshot) -> float:
        here, there = flat(point), flat(other)
        # The start's size keeps a parameter that tends to zero from never settling.
        size = np.abs([here, there, flat(self.start)]).max(axis=0)
        moved = here != there  # The logarithm of a probability may settle at -inf.
        with np.errstate(invalid="ignore"):
            change = (here[moved] - there[moved]) / size[moved]
        return float(np.linalg.norm(np.where(np.isnan(change), 1.0, change)))

    def verdict(self, snapshot: EMSnapshot) -> Status:
        fall = snapshot.best_value - snapshot.current_value
        return Status.DIVERGED if fall > _NOISE * abs(snapshot.best_value) + self.tol else CONVERGED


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
) -> Stream[EMSnapshot]:
    """EM for your own model. An iteration calls each function once.

    Args:
        e_step: From parameters to a pair: the expectations that `m_step` needs, in any form, and
            the log-likelihood of those parameters (plus the log-prior, if there is one).
        m_step: From those expectations to new parameters.
        start: Numbers and arrays, alone or in tuples, dicts or data classes.
        valid: Whether parameters are allowed. `accelerated` jumps only to those that are. By
            default it takes no number across 0 or 1, unless EM itself has done so.
        tol: Converge when the estimated relative distance to the limit is at most this.

    Returns:
        The stream, which has called neither function yet.
    """
    start = frozen(start)
    if not (len(flat(start)) and np.isfinite(flat(start)).all()):
        raise ValueError(f"start must hold finite numbers, not {brief(start)}")
    return OwnModel(
        checks.function("e_step", e_step),
        checks.function("m_step", m_step),
        start,
        None if valid is None else checks.function("valid", valid),
        checks.number("tol", tol, low=0),
    ).stream(None)
