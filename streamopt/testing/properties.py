"""How every check runs under Hypothesis, and how it fails."""

import random
from collections.abc import Callable
from functools import wraps
from typing import Any

import hypothesis
import numpy as np
from hypothesis.strategies import SearchStrategy, just

from streamopt.support import checks
from streamopt.support.values import same
from streamopt.testing.report import Gaps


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


def for_all(
    examples: int, law: Callable[..., Gaps], /, **strategies: SearchStrategy[Any]
) -> dict[str, str]:
    """Run `law` on arguments drawn from `strategies`, and give the gaps that every draw left."""
    gaps: list[dict[str, str]] = []

    @wraps(law)
    def holds(**drawn: Any) -> None:
        gaps.append(law(**drawn) or {})

    settings(examples)(hypothesis.given(**strategies)(holds))()
    return {part: why for part, why in gaps[0].items() if all(part in each for each in gaps)}


def as_strategy(given: Any) -> SearchStrategy[Any]:
    return given if isinstance(given, SearchStrategy) else just(given)


def global_random_state() -> Any:
    return random.getstate(), np.random.get_state()  # noqa: NPY002


def require(condition: Any, finding: str, cause: str = "") -> None:
    if not condition:
        raise AssertionError(f"{finding}; most likely {cause}" if cause else finding)


def require_equal(one: Any, other: Any, finding: str, cause: str = "") -> None:
    """Fail with the fields in which two snapshots differ."""
    if one != other:
        left, right = one.__getstate__(), other.__getstate__()
        fields = [name for name in left if not same(left[name], right.get(name))]
        require(False, f"{finding} in {', '.join(fields)}, at iteration {one.iteration}", cause)
