"""Check that the two halves of an EM model agree."""

import math
from collections.abc import Callable, Collection
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from streamopt.core.stream import Stream
from streamopt.mixtures import EMSnapshot
from streamopt.mixtures.own_model import OwnModel
from streamopt.support import checks
from streamopt.testing.endurance import limited
from streamopt.testing.invariants import never_loses_likelihood
from streamopt.testing.laws import HIDDEN_STATE
from streamopt.testing.properties import for_all, require, require_equal
from streamopt.testing.report import WHOLE, Gaps, Report, checked, unable
from streamopt.testing.strategies import seeds
from streamopt.testing.subjects import Factory

_SETTLED = 1e-5  # A relative step so short that the run is at its limit.
_ROUNDING = 1e-12  # Of a log-likelihood.
_WRONG_M_STEP = "the M-step does not maximise what the E-step measures"


def check_em(
    stream: Stream[Any] | Factory,
    log_likelihood: Callable[[Any], float] | None = None,
    examples: int = 8,
    steps: int = 200,
    *,
    skip: Collection[str] = (),
) -> Report:
    """Check that EM is pure, loses no likelihood, and settles where the likelihood is level.

    It also catches a parameter that is never updated (`updates`). Generalised EM, which takes
    partial steps, passes. `stationary` needs a run that settles within `steps`, and the report says
    if none did.

    Args:
        stream: An EM stream, which is left unstarted, or a function from a seed to one.
        log_likelihood: An independent function of the parameters. The E-step must agree with it.
        examples: How many seeds to give a function.
        steps: The most steps to take.
        skip: The names of laws to leave out.

    Returns:
        The report.
    """
    steps, reports = checks.whole("steps", steps, least=1), []

    def check(stream: Stream[Any]) -> None:
        run = list(limited(stream, steps))
        if not isinstance(run[0], EMSnapshot):
            raise TypeError(f"check_em needs a stream of EM, not of {run[0].run.algorithm}")
        laws: dict[str, Callable[[], Gaps]] = {
            "pure": partial(_pure, stream, run),
            "honest": partial(_honest, log_likelihood, run)
            if log_likelihood
            else unable("it needs log_likelihood="),
            "climbs": partial(_climbs, run),
            "stationary": partial(_stationary, stream.algorithm, run),
        }
        if isinstance(stream.algorithm, OwnModel):
            laws["updates"] = partial(_updates, stream.algorithm, run[-1])
        reports.append(checked(laws, skip))

    if isinstance(stream, Stream):
        check(stream.with_stages(stream.stages))
    else:
        make = checks.function("check_em's argument, if it is not a Stream,", stream)
        for_all(examples, lambda seed: check(make(seed)), seed=seeds())
    return min(reports, key=lambda report: len(report.skipped))


def _pure(stream: Stream[Any], run: list[EMSnapshot]) -> None:
    finding = "a second call of the step gave another result"
    for before, after in pairwise(run):
        require_equal(stream.step(before), after, finding, HIDDEN_STATE)


def _honest(log_likelihood: Callable[[Any], float], run: list[EMSnapshot]) -> None:
    for s in run:
        if math.isfinite(value := s.current_value):
            require(
                math.isclose(value, truth := log_likelihood(s.current), rel_tol=1e-8, abs_tol=1e-8),
                f"at iteration {s.iteration}, the E-step's log-likelihood is {value}, not {truth}",
                "it drops a term, or is taken after the responsibilities are normalised",
            )


def _climbs(run: list[EMSnapshot]) -> None:
    for before, after in pairwise([run[0], *run]):
        where, value = f"at iteration {after.iteration}, the log-likelihood", after.current_value
        cause = "a density underflows, or the M-step leaves the valid parameters"
        require(math.isfinite(value), f"{where} is {value}", cause)
        finding = f"{where} fell from {before.current_value} to {value}"
        require(never_loses_likelihood(before, after), finding, _WRONG_M_STEP)


def _stationary(model: Any, run: list[EMSnapshot]) -> Gaps:
    """Near a maximum the slope along the path falls as fast as the steps do. Elsewhere it stays."""
    path = np.array([model.flat(s.current) for s in run])
    # A parameter that tends to a limit of 0 or 1 rightly keeps its slope, so it never settles.
    with np.errstate(all="ignore"):
        shares = np.abs(np.diff(path, axis=0)) / np.minimum(abs(path), abs(path - 1))[1:]
    lengths, gains = np.nansum(shares, axis=1), np.diff([s.current_value for s in run])
    if not len(lengths) or lengths[-1] > _SETTLED:
        return {WHOLE: f"the parameters had not settled in {len(lengths)} steps"}
    if lengths[-1] == 0:
        return {WHOLE: "the parameters jumped to their limit, so no slope shows"}
    is_gaining = gains[-1] > _ROUNDING * (1 + abs(run[-1].current_value))
    if is_gaining and len(longer := np.flatnonzero(lengths > 1000 * lengths[-1])):
        require(
            gains[-1] / lengths[-1] < 0.1 * gains[longer[-1]] / lengths[longer[-1]],
            f"it settles at iteration {len(lengths)}, where the log-likelihood still slopes up",
            f"{_WRONG_M_STEP}, as with a wrong divisor or a prior that the E-step leaves out",
        )
    return None


def _updates(model: Any, last: EMSnapshot) -> Gaps:
    """The M-step hands no parameter back as it came, even one that is moved off its limit."""
    nudged = 0.99 * (limit := model.flat(last.current))
    try:
        after = model.flat(model.m_step(model.e_step(model.shaped(nudged, last.current), last)))
    except (ValueError, ArithmeticError, AssertionError) as error:
        return {WHOLE: f"the model refuses parameters that are 1% smaller: {error!r}"}
    idle = np.flatnonzero((after == nudged) & (nudged != limit)).tolist()
    cause = "an update is missing, or is worked out and dropped (if they are fixed, skip this law)"
    require(not idle, f"the M-step never changes the parameters at the places {idle}", cause)
    return None
