"""How every check runs under Hypothesis, and how it fails."""

import random
from collections.abc import Callable
from typing import Any

import hypothesis
import numpy as np
from hypothesis.strategies import SearchStrategy, just

from streamopt.support import checks
from streamopt.support.values import same


def settings(examples: int, **others: Any) -> hypothesis.settings:
    """The same examples in every run, however slow, with no files left behind."""
    return hypothesis.settings(
        max_examples=checks.whole("examples", examples, least=1),
        deadline=None,
        derandomize=True,
        database=None,
        report_multiple_bugs=False,
        phases=set(hypothesis.Phase) - {hypothesis.Phase.explain},  # It traces each line run.
        suppress_health_check=list(hypothesis.HealthCheck),
        **others,
    )


def for_all(examples: int, **strategies: SearchStrategy[Any]) -> Callable[[Any], None]:
    """A decorator that runs a property at once, on arguments drawn from `strategies`."""

    def run(holds: Any) -> None:
        settings(examples)(hypothesis.given(**strategies)(holds))()

    return run


def as_strategy(given: Any) -> SearchStrategy[Any]:
    return given if isinstance(given, SearchStrategy) else just(given)


def global_random_state() -> Any:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


def require(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def require_equal(one: Any, other: Any, message: str) -> None:
    """Fail with the fields in which two snapshots differ."""
    if one != other:
        left, right = one.__getstate__(), other.__getstate__()
        fields = [name for name in left if not same(left[name], right.get(name))]
        raise AssertionError(f"{message}: {', '.join(fields)}, at iteration {one.iteration}")
