"""How a stream is described to the laws."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.annealing.proposals.own import OwnProposal
from streamopt.core.snapshot import Snapshot
from streamopt.core.stream import Stream
from streamopt.genetic import ParetoSnapshot
from streamopt.roots import RootSnapshot
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.values import brief
from streamopt.testing.invariants import never_widens, never_worsens as never_worsens

Factory: TypeAlias = Callable[[Any], Stream[Any]]
"""A function from a seed to a new stream."""


@attrs.define
class Trial:
    """One draw of Hypothesis, from which a subject builds its stream.

    Attributes:
        seed: The seed to pass on. None asks for an unseeded run.
        x_scale: A power of two by which to multiply the space, or the data.
        f_scale: A power of two by which to multiply the objective.
        seen: The points that `spy` has recorded.
        spoils: Whether `spy` overwrites its argument.
    """

    seed: int | None
    x_scale: float = 1.0
    f_scale: float = 1.0
    seen: list[Any] = attrs.field(factory=list, repr=False)
    spoils: bool = attrs.field(default=True, repr=False)

    def spy(self, function: Callable[..., Any], rows: bool = False) -> Callable[..., Any]:
        """`function`, made to record its first argument and then spoil it, as a careless one may.

        With `rows`, each row or element of the argument counts as a point.
        """

        def spied(x: Any, *args: Any) -> Any:
            private = x.copy() if isinstance(x, np.ndarray | dict) else x
            self.seen.extend(private if rows else [private])
            value = function(private, *args)
            if self.spoils and isinstance(x, np.ndarray) and x.flags.writeable:
                x[...] = 77
            elif self.spoils and isinstance(x, dict):
                x.clear()
            return value

        return spied


@attrs.frozen
class Subject:
    """A stream factory, with what the laws must know to judge it. None skips a check.

    Attributes:
        build: Makes a new stream from a `Trial`. Wrap the objective in `trial.spy`, and the
            laws check the count of evaluations too.
        value_of: The true value of a `best`, worked out independently.
        inside: Whether a point that the objective saw is in the space.
        invariant: What holds between each snapshot and the next.
        unscaled: Turns the `best` of a rescaled trial into numbers in the original units.
        seeded: Whether the stream is random.
        counts_points: Whether `evaluations` is the number of points that `spy` records.
        steps: The most steps that a law takes, but for `bounded` and `lasting`.
    """

    build: Callable[[Trial], Stream[Any]]
    value_of: Callable[[Any], Any] | None = None
    inside: Callable[[Any], bool] | None = None
    invariant: Callable[[Any, Any], bool] | None = never_worsens
    unscaled: Callable[[Any, Trial], Any] | None = None
    seeded: bool = True
    counts_points: bool = True
    steps: int = 12


def as_subject(given: Subject | Factory, **known: Any) -> Subject:
    """A `Subject` from `known` fields, and from what a factory's stream tells of itself."""
    if isinstance(given, Subject):
        return attrs.evolve(given, **known)
    if isinstance(given, Stream):
        raise TypeError("give a function from a seed to a new stream: lambda seed: ...")
    stream = checks.function("the stream factory", given)(1)
    if not isinstance(stream, Stream):
        raise TypeError(
            f"the factory must return a Stream, not {brief(stream)}: "
            "leave out until and every other stage that only observes"
        )
    return Subject(lambda trial: given(trial.seed), **_inferred(stream) | known)


def _inferred(stream: Stream[Any]) -> dict[str, Any]:
    first = stream.first()
    fields: dict[str, Any] = {"seeded": first.run.seed == 1}
    if type(first).has_reached is not Snapshot.has_reached:  # It has its own idea of "better".
        fields["invariant"] = never_widens if isinstance(first, RootSnapshot) else None
    problem, proposal = (getattr(stream.algorithm, name, None) for name in ("problem", "proposal"))
    best_is_a_front = isinstance(getattr(first, "pooled", None) or first, ParetoSnapshot)
    if isinstance(proposal, OwnProposal):
        fields["value_of"] = proposal.energy_of
    elif problem is not None and not best_is_a_front:
        fields.update(value_of=problem.objective, inside=partial(contains, problem.space))
    return fields


def contains(space: Space, candidate: Any) -> bool:
    try:
        space.encode(candidate)
    except ValueError:
        return False
    return True
