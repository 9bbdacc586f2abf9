"""EM for a model that the user writes as two functions."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, Run, Status
from streamopt.core.stream import Stream
from streamopt.mixtures.em import EM, EMSnapshot
from streamopt.mixtures.parameters import flat, frozen, shaped, thawed
from streamopt.support import checks
from streamopt.support.arrays import Floats
from streamopt.support.values import brief


@attrs.frozen(eq=False)
class OwnModel(EM[EMSnapshot]):
    snapshot_type = EMSnapshot
    invalid = Status.NO_VALID_VALUE

    e_step: Callable[[Any], tuple[Any, float]]
    m_step: Callable[[Any], Any]
    start: Any
    valid: Callable[[Any], bool] | None
    tol: float

    def describe(self, seed: int | None) -> Run:
        return Run("expectation_maximization", None, True, f"{len(flat(self.start))} parameters")

    def first(self, seed: Any) -> EMSnapshot:
        return self.opening(self.start, EMSnapshot(run=self.describe(seed)))

    def visit(self, parameters: Any, snapshot: EMSnapshot) -> dict[str, Any]:
        parameters = frozen(parameters)
        result = self.e_step(thawed(parameters))
        if not (isinstance(result, tuple) and len(result) == 2 and _is_number(result[1])):
            raise TypeError(
                f"e_step must return (expectations, log-likelihood), not {brief(result)}"
            )
        value = math.nan if _holds_nan(parameters) else float(result[1])
        proposed = frozen(self.m_step(result[0])) if math.isfinite(value) else parameters
        if len(flat(proposed)) != len(flat(parameters)):
            raise TypeError(f"m_step must return parameters like the start, not {brief(proposed)}")
        return {"current": parameters, "current_value": value, "proposed": proposed}

    def admitted(self, parameters: Any, snapshot: EMSnapshot) -> Any:
        if _holds_nan(parameters):
            return None
        if self.valid is not None:
            return parameters if self.valid(thawed(parameters)) else None
        # Past 0 or 1, a variance or a probability may still give a finite, higher likelihood.
        start, here, there = (
            np.digitize(flat(each), [0, 1]) for each in (self.start, snapshot.current, parameters)
        )
        return None if ((start == here) & (here != there)).any() else parameters

    def flat(self, parameters: Any) -> Floats:
        return flat(parameters)

    def shaped(self, vector: Floats, like: Any) -> Any:
        return shaped(vector, like)

    def separation(self, parameters: Any, other: Any) -> float:
        here, there = flat(parameters), flat(other)
        # The start's size keeps a parameter that tends to zero from never settling.
        size = np.abs([here, there, flat(self.start)]).max(axis=0)
        moved = here != there  # The logarithm of a probability may settle at -inf.
        with np.errstate(invalid="ignore"):
            change = (here[moved] - there[moved]) / size[moved]
        return float(np.linalg.norm(np.where(np.isnan(change), 1.0, change)))

    def verdict(self, snapshot: EMSnapshot) -> Status:
        fall = snapshot.best_value - snapshot.current_value
        return Status.DIVERGED if fall > 1e-9 * abs(snapshot.best_value) + self.tol else CONVERGED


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
