"""Carry a run on from one of its snapshots."""

import os
from typing import Any

from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Stream, require_stream
from streamopt.pipeline.files import FilePath, load


class resume:
    """Open the stream with a saved snapshot in place of its own start, at any steering position.

    With the same stages the rest of the run is bit-identical, and with others it forks.
    The saved seed wins. Another algorithm, space, data set or direction is refused.

    Args:
        saved: A snapshot, or the path of a checkpoint.
        missing_ok: Start afresh if there is no such file.
        allow_pickle: As for `load`.
    """

    def __init__(
        self, saved: Snapshot | FilePath, missing_ok: bool = False, allow_pickle: bool = False
    ) -> None:
        if not isinstance(saved, Snapshot | str | os.PathLike):
            raise TypeError(f"resume needs a snapshot or a path, not {saved!r}")
        self.saved, self.missing_ok, self.allow_pickle = saved, missing_ok, allow_pickle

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
        _require_same_run(stream, saved)
        return Stream.of(stream.algorithm, stream.seed, stream.stages, saved.changed(stopped_by=()))


def _require_same_run(stream: Stream[Any], saved: Snapshot) -> None:
    expected = stream.describe()
    if expected is None:
        return
    for field, label in [
        ("algorithm", "algorithm"),
        ("space", "space"),
        ("data", "data set"),
        ("maximize", "direction (maximize)"),
    ]:
        was, now = getattr(saved.run, field), getattr(expected, field)
        if was != now:
            raise ValueError(
                f"cannot resume with another {label}: the snapshot has {was!r}, the stream {now!r}"
            )
