"""A run inside a run: the one mechanism under `then`, `race`, `restarts`, `polished` and `islands`.

Each of those is a policy for which inner run takes the next step. `absorb` then tells the whole.
"""

from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.search import SearchSnapshot, record_best
from streamopt.core.snapshot import COMPLETE, S, Snapshot, Status
from streamopt.core.stream import Stream
from streamopt.pipeline.rules import Predicate, Rule
from streamopt.pipeline.stopping import DefaultRule
from streamopt.support.inputs import index_of

SHARED = ("iteration", "evaluations", "best", "best_value", "violation", "best_iteration")
"""The fields that cover the whole."""

TALLIES = ("failures", "constraint_calls")
"""Those that only a search has."""


def absorb(parent: S, before: Snapshot | None, after: Snapshot, /, **changes: Any) -> S:
    """Tell the whole that one of its runs has moved on: `record_best`, for a run inside a run.

    Args:
        parent: The snapshot of the whole.
        before: The inner run's previous snapshot, or None if it has only just begun.
        after: Its snapshot now.
        **changes: Other fields of the whole to set, as for `record_best`.

    Returns:
        The next snapshot of the whole, with the run's new evaluations and any better best.
    """
    spent = after.evaluations if before is None else after.evaluations - before.evaluations
    for name in TALLIES:
        if count := getattr(after, name, 0):
            changes[name] = count - getattr(before, name, 0)
    return record_best(
        parent, after.best, after.best_value, after.violation, evaluations=spent, **changes
    )


def overlaid(run: S, whole: Snapshot, /, **changes: Any) -> S:
    """An inner run's snapshot, showing the counts and the best of the whole."""
    names = SHARED + TALLIES if isinstance(run, SearchSnapshot) else SHARED
    return run.changed(**{name: getattr(whole, name, 0) for name in names} | changes)


@attrs.frozen(slots=False, kw_only=True)
class NestedSnapshot(SearchSnapshot):
    """A whole made of runs of any family. Values mean what they do in its `lead` run."""

    saved_as: ClassVar[str] = "nested"

    @property
    def lead(self) -> Any:
        """The snapshot of the inner run that matters most now."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        """Whatever the whole lacks, such as `population`, is the lead's."""
        if name.startswith("_") or name == "lead" or not vars(self):
            raise AttributeError(name)
        return getattr(self.lead, name)

    def __getstate__(self) -> dict[str, Any]:
        """Like a batch of roots, a whole that holds its estimates is saved with no labels."""
        fields = super().__getstate__()
        names = [name for name in ("best", "best_value") if index_of(fields[name]) is not None]
        return fields | {name: np.asarray(fields[name]) for name in names}

    @property
    def keeps_best(self) -> bool:  # type: ignore[override]
        return bool(self.lead.keeps_best)

    def cost_of(self, value: Any) -> float:
        return self.lead.cost_of(value)  # type: ignore[no-any-return]

    def has_reached(self, target: float) -> bool:
        return self.cost_of(self.best_value) <= self.run.sign * target and self.violation == 0

    def failure(self, at_default_limit: bool) -> str | None:
        lead: Snapshot = overlaid(self.lead, self, status=self.status)
        return lead.failure(at_default_limit)


def end_of_run(stage: str, when: Predicate | None) -> Rule:
    """The rule by which `stage` ends an inner run: `when`, completed as `solve` would."""
    if isinstance(when, Stream):
        raise TypeError(f"call {stage} to make the stage: so.{stage}(...)")
    if when is None:
        return DefaultRule()
    rule = Rule.of(when)
    if not rule.replayable:
        raise ValueError(f"{stage} must be replayable: use max_evaluations, not {rule}")
    return rule | DefaultRule() if rule.may_never_fire else rule


def can_hand_over(run: Snapshot) -> bool:
    """Whether a run has ended in a way that another method may build on."""
    return run.status in (*COMPLETE, Status.INFEASIBLE)
