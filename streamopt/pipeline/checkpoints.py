"""The stage that keeps a run's latest snapshot on disk."""

import atexit
import time
from collections.abc import Iterable, Iterator
from typing import Any

from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Stream
from streamopt.pipeline.encoding import Encoder
from streamopt.pipeline.files import FilePath, load, remove_partial_files, resolved, save
from streamopt.pipeline.flow import Flow, observer
from streamopt.support import checks

_LEAST_SECONDS = 5.0
_SHARE_OF_TIME = 0.01


class checkpoint:
    """Save the first snapshot, one now and then, and the last, however the run ends.

    Args:
        path: The file. An existing one is replaced only if it holds the first snapshot seen,
            as it does after `resume(path)`, or the one from which a started stream carries on.
        every_seconds: The least time between saves. By default 5 seconds, or longer where
            saving would take over 1% of the time.
        overwrite: Replace an existing file, whatever it holds.
        allow_pickle: As for `save`.
    """

    def __init__(
        self,
        path: FilePath,
        every_seconds: float | None = None,
        overwrite: bool = False,
        allow_pickle: bool = False,
    ) -> None:
        if every_seconds is not None:
            every_seconds = checks.number("every_seconds", every_seconds, low=0)
        self.path, self.every_seconds = resolved(path), every_seconds
        self.overwrite, self.allow_pickle = overwrite, allow_pickle

    def __call__(self, snapshots: Iterable[S], /) -> Flow[S]:
        return self._checkpoint(snapshots)  # type: ignore[return-value]

    @observer
    def _checkpoint(self, flow: Flow[S]) -> Iterator[S]:
        unsaved: S | None = None
        clock, due = time.monotonic, None

        def finish() -> None:
            if unsaved is not None and (due is None or not self._is_overtaken(unsaved)):
                save(unsaved, self.path, self.allow_pickle)

        # A generator that is still referenced at exit is closed too late to write a file.
        atexit.register(finish)
        try:
            self._require_savable_choices(flow.stream)
            carried_on_from = getattr(flow.stream, "latest", None)
            for snapshot in flow.snapshots("checkpoint"):
                if due is None:
                    self._claim_file(snapshot, carried_on_from)
                unsaved = snapshot
                if due is None or clock() >= due or snapshot.stopped_by:
                    began = clock()
                    save(snapshot, self.path, self.allow_pickle)
                    unsaved, due = None, clock() + self._pause(clock() - began)
                yield snapshot
        finally:
            atexit.unregister(finish)
            try:
                finish()
            except KeyboardInterrupt:  # The last save outlasts one Ctrl-C.
                finish()
                raise

    def _pause(self, saving_took: float) -> float:
        if self.every_seconds is not None:
            return self.every_seconds
        return max(_LEAST_SECONDS, saving_took / _SHARE_OF_TIME)

    def _claim_file(self, first: Snapshot, carried_on_from: Snapshot | None) -> None:
        if self.path.exists() and not self.overwrite:
            advice = (
                "put so.resume(path) in the pipeline, choose another path, or pass overwrite=True"
            )
            try:
                held = load(self.path, self.allow_pickle)
            except ValueError as error:
                raise FileExistsError(f"{error}. To checkpoint, {advice}") from error
            if held.changed(stopped_by=()) not in (first.changed(stopped_by=()), carried_on_from):
                raise FileExistsError(
                    f"{self.path} holds iteration {held.iteration} of {held.run.algorithm}, "
                    f"which this run did not resume from: {advice}"
                )
        remove_partial_files(self.path)

    def _is_overtaken(self, snapshot: Snapshot) -> bool:
        """A pipeline left unfinished may close long after another has taken its file further."""
        try:
            held = load(self.path, self.allow_pickle)
        except (OSError, ValueError):
            return False
        return bool(held.run != snapshot.run or held.iteration > snapshot.iteration)

    def _require_savable_choices(self, stream: Stream[Any] | None) -> None:
        """Any option of a `Choice` may come to be in `best`, perhaps hours after the first save."""
        problem = stream and stream.algorithm.problem
        if problem and (space := problem.space).names:
            for name, dimension in zip(space.names, space.dimensions, strict=True):
                options = getattr(dimension, "options", ())
                Encoder(self.allow_pickle).encode(options, f"the choice {name!r}")
