"""How evaluations reach `trials` without passing through snapshots, which stay small and pure.

A step only ever writes here, so a run is the same whether or not it is recorded.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Trial(NamedTuple):
    """One evaluation of a whole candidate."""

    candidate: Any
    value: Any
    violation: float
    extras: Mapping[str, Any]


_LEDGER: ContextVar[list[Trial] | None] = ContextVar("ledger", default=None)

ledger = _LEDGER.get
"""The list that takes each evaluation, or None if nobody has asked for them."""


@contextlib.contextmanager
def recording(trials: list[Trial] | None) -> Iterator[None]:
    """Within this, evaluations go to `trials`, or with None go unrecorded."""
    token = _LEDGER.set(trials)
    try:
        yield
    finally:
        _LEDGER.reset(token)


def with_trials(work: Callable[[], T]) -> tuple[T, list[Trial]]:
    """The result of `work`, and its evaluations, for a worker to send back."""
    trials: list[Trial] = []
    with recording(trials):
        return work(), trials
