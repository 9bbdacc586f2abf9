"""Carry a run on from one of its snapshots, if its problem and its settings are still the same."""

import os
from typing import Any

import attrs
import numpy as np

from streamopt.core.randomness import DrawnSeed
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Algorithm, StageRecord, Stream, require_stream
from streamopt.pipeline.files import FilePath, load
from streamopt.support import checks
from streamopt.support.arrays import Array
from streamopt.support.values import FrozenDict, brief

_AGREEMENT = 1e-9
"""Values this close, relatively, differ only as the order of a sum can make them."""

_NUDGES = (2.0**-50, -(2.0**-50), 2.0**-49, -(2.0**-49), 2.0**-23, -(2.0**-23), 2.0**-22)
"""Later looks are a few bits away, of a double and then of a single, to show rounding as noise.

One is nearly always enough to see noise. The others come only before a refusal, since two noisy
values may tie by chance.
"""

_NOISE_MARGIN = 300
"""A change must exceed the spread of the fresh values this many times: the best was a lucky one."""


class resume:
    """Open the stream with a saved snapshot in place of its own start, at any steering position.

    With the same stages the rest of the run is bit-identical, and with others it forks. Another
    problem is refused, and so is a change to a setting that could only shape the first snapshot.

    Args:
        saved: A snapshot, whose seed wins; or the path of a checkpoint, whose seed must be the
            stream's if that was given one.
        missing_ok: Start afresh if there is no such file.
        allow_pickle: As for `load`.
        verify: Evaluate the saved best again, uncounted, and refuse if it has another value now.
            If so, further evaluations first rule out noise.
    """

    def __init__(
        self,
        saved: Snapshot | FilePath,
        missing_ok: bool = False,
        allow_pickle: bool = False,
        verify: bool = True,
    ) -> None:
        if not isinstance(saved, Snapshot | str | os.PathLike):
            raise TypeError(f"resume needs a snapshot or a path, not {saved!r}")
        self.saved, self.missing_ok, self.allow_pickle = saved, missing_ok, allow_pickle
        self.verify = checks.flag("verify", verify)

    def __call__(self, stream: Stream[S], /) -> Stream[S]:
        require_stream("resume", stream)
        saved: Any = self.saved
        if not isinstance(saved, Snapshot):
            try:
                saved = load(saved, allow_pickle=self.allow_pickle)
            except FileNotFoundError:
                if self.missing_ok:
                    return stream
                raise
        if (suited := stream.algorithm.suited_to(saved)) is not stream.algorithm:
            stream = Stream.of(suited, stream.seed, stream.stages)
        if (expected := stream.describe()) is not None:
            expected.require_like(saved.run, "resume")
        if saved is not self.saved:
            _require_seed(stream.seed, saved.run.seed)
        opening = _Opening(saved.changed(stopped_by=()), self.verify)
        return Stream.of(stream.algorithm, stream.seed, stream.stages, opening)


def reopened(stream: Stream[S], run: S) -> S:
    """An inner run's snapshot, as its own stream would resume it. The whole verifies the best."""
    return resume(run, verify=False)(stream).first()


@attrs.frozen
class _Opening:
    """Waits for the first `next`, when all the stages are known and evaluating is allowed."""

    saved: Snapshot
    verify: bool

    def __call__(self, stream: Stream[Any]) -> Any:
        # A fork must not stop by the record of a stage that it lacks, which would never change.
        names, memory = {stage.name for stage in stream.stages}, self.saved.memory.items()
        kept = {k: v for k, v in memory if k in names or not isinstance(v, StageRecord)}
        first = stream.algorithm.resumed(self.saved.changed(memory=FrozenDict(kept)))
        if self.verify and (change := change_at_best(stream.algorithm, first)[0]):
            raise ValueError(
                f"cannot resume with another objective or constraints: {change}. Start afresh, "
                "with x0= if you like. If that is only noise, pass verify=False"
            )
        return first


def _require_seed(given: int | None, saved: int | None) -> None:
    if given is not None and saved not in (None, given) and not isinstance(given, DrawnSeed):
        raise ValueError(
            f"cannot resume with another seed: the file has {saved}, the stream {given}. "
            "Leave the seed out to carry on, or choose another path to start afresh"
        )


def change_at_best(algorithm: Algorithm[Any], saved: Snapshot) -> tuple[str | None, int]:
    """How the algorithm's problem disagrees with a snapshot, if it does; and the looks taken."""
    if (measured := algorithm.remeasured(saved, 0.0)) is None:
        return None, 0
    was, now = (np.atleast_1d(each) for each in measured)
    change = f"at the best they gave {brief(was)}, and now give {brief(now)}"
    if was.shape != now.shape:
        return change, 1
    with np.errstate(invalid="ignore", over="ignore"):
        differs = np.isfinite(was) & ~_agree(was, now)  # A value that had failed proves nothing.
        for looks, nudge in enumerate(_NUDGES, 1):
            if not differs.any():
                return None, looks
            again = np.atleast_1d((algorithm.remeasured(saved, nudge) or measured)[1])
            is_noise = abs(now - was) <= _NOISE_MARGIN * abs(again - now)
            differs &= ~(is_noise | (np.isfinite(now) != np.isfinite(again)))
    return change if differs.any() else None, len(_NUDGES) + 1


def _agree(was: Array, now: Array) -> Array:
    """Whether values are equal but for rounding, in single precision where both have no more."""
    is_single = (abs(was).astype(np.float32) == abs(was)) & (
        abs(now).astype(np.float32) == abs(now)
    )
    return abs(now - was) <= np.where(is_single, 2.0**-22, _AGREEMENT) * abs(was)  # type: ignore[no-any-return]
