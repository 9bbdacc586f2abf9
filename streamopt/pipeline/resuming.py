"""Carry a run on from one of its snapshots."""

from typing import Any

from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Stream, require_stream


class resume:
    """Open the stream with `saved` in place of its own start, at any steering position.

    With the same stages the rest of the run is bit-identical, and with others it forks.
    The saved seed wins.
    """

    def __init__(self, saved: Snapshot) -> None:
        if not isinstance(saved, Snapshot):
            raise TypeError(f"resume needs a snapshot, not {saved!r}")
        self.saved = saved

    def __call__(self, stream: Stream[S], /) -> Stream[S]:
        require_stream("resume", stream)
        saved: Any = self.saved
        _require_same_run(stream, saved)
        return stream.resumed(saved.changed(stopped_by=()))


def _require_same_run(stream: Stream[Any], saved: Snapshot) -> None:
    if stream.algorithm is None:
        return
    expected = stream.algorithm.describe(saved.run.seed)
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
