"""Check that the two halves of an EM model agree."""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

from streamopt.core.snapshot import RUNNING
from streamopt.core.stream import Stream
from streamopt.mixtures import EMSnapshot
from streamopt.support import checks
from streamopt.testing.invariants import never_loses_likelihood
from streamopt.testing.laws import HIDDEN_STATE
from streamopt.testing.properties import for_all, require, require_equal
from streamopt.testing.report import Report, naming
from streamopt.testing.strategies import seeds
from streamopt.testing.subjects import Factory


def check_em(
    stream: Stream[Any] | Factory,
    log_likelihood: Callable[[Any], float] | None = None,
    examples: int = 8,
    steps: int = 200,
) -> Report:
    """Check that each step of EM is pure, and loses no likelihood.

    Args:
        stream: An EM stream, which is left unstarted, or a function from a seed to one.
        log_likelihood: An independent function of the parameters. The E-step must agree with it.
        examples: How many seeds to give a function.
        steps: The most steps to take.

    Returns:
        The report.
    """
    steps = checks.whole("steps", steps, least=1)
    if isinstance(stream, Stream):
        _climbs(stream.with_stages(stream.stages), log_likelihood, steps)
    else:
        make = checks.function("check_em's argument, if it is not a Stream,", stream)
        for_all(examples, lambda seed: _climbs(make(seed), log_likelihood, steps), seed=seeds())
    if log_likelihood is None:
        return Report(("pure", "climbs"), {"honest": "it needs log_likelihood="})
    return Report(("pure", "climbs", "honest"))


@naming("climbs")
def _climbs(stream: Stream[Any], log_likelihood: Callable[[Any], float] | None, steps: int) -> None:
    before = None
    for after in islice(stream, steps + 1):
        if not isinstance(after, EMSnapshot):
            raise TypeError(f"check_em needs a stream of EM, not of {after.run.algorithm}")
        where, value = f"at iteration {after.iteration}", after.current_value
        cause = "a density underflows, or the M-step leaves the valid parameters"
        require(math.isfinite(value), f"{where}, the log-likelihood is {value}", cause)
        if log_likelihood is not None:
            truth = log_likelihood(after.current)
            with naming("honest"):
                require(
                    math.isclose(value, truth, rel_tol=1e-8, abs_tol=1e-8),
                    f"{where}, the E-step's log-likelihood is {value}, not {truth}",
                    "it drops a term, or is taken after the responsibilities are normalised",
                )
        if before is not None:
            with naming("pure"):
                finding = "a second call of the step gave another result"
                require_equal(stream.step(before), after, finding, HIDDEN_STATE)
            require(
                never_loses_likelihood(before, after),
                f"{where}, the log-likelihood fell from {before.current_value} to {value}",
                "the M-step does not maximise what the E-step measures",
            )
        if after.status != RUNNING:
            return
        before = after
