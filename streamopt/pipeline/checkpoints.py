"""The stage that keeps a run's latest snapshot on disk."""

import atexit
import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Stream
from streamopt.pipeline.encoding import Encoder
from streamopt.pipeline.files import (
    FilePath,
    load,
    remove_partial_files,
    resolved,
    save,
    sole_writer,
)
from streamopt.pipeline.flow import Flow, observer
from streamopt.pipeline.observers import noted
from streamopt.pipeline.rules import any_of
from streamopt.support import checks
from streamopt.support.values import same

_LEAST_SECONDS = 5.0  # What a kill loses, at most, of a run with small snapshots.
_SHARE_OF_TIME = 0.01


class checkpoint:
    """Save the first snapshot, one now and then, and the last, however the run ends.

    While it runs, a second job that checkpoints to the same path is refused.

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
        self._require_savable_choices(flow.stream)
        carried_on_from = flow.stream.latest if flow.stream else None
        clock, due = time.monotonic, None
        later = any_of(flow.rules)  # What these remember must be saved too.
        with sole_writer(self.path), _Writer(self.path, self.allow_pickle) as writer:
            for snapshot in noted(later, flow.snapshots("checkpoint")):
                if due is None:
                    self._claim_file(snapshot, carried_on_from)
                writer.unsaved = snapshot
                if due is None or clock() >= due or snapshot.stopped_by:
                    began = clock()
                    writer.save()
                    due = clock() + self._pause(clock() - began)
                yield snapshot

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
            if not any(same(_place(held), _place(s)) for s in (first, carried_on_from or first)):
                raise FileExistsError(
                    f"{self.path} holds iteration {held.iteration} of {held.run.algorithm}, "
                    f"which this run did not resume from: {advice}"
                )
        remove_partial_files(self.path)

    def _require_savable_choices(self, stream: Stream[Any] | None) -> None:
        """Any option of a `Choice` may come to be in `best`, perhaps hours after the first save."""
        problem = stream and stream.algorithm.problem
        if problem and (space := problem.space).names:
            for name, dimension in zip(space.names, space.dimensions, strict=True):
                options = getattr(dimension, "options", ())
                Encoder(self.allow_pickle).encode(options, f"the choice {name!r}")


def _place(snapshot: Snapshot) -> tuple[object, ...]:
    """Which run, and where in it. Resuming may change other fields, such as a budget."""
    return snapshot.run, snapshot.iteration, snapshot.evaluations, snapshot.best


class _Writer:
    """Saves `unsaved` when told to, and once more on leaving its block or at exit.

    The lock lets one thread begin a second pipeline and abandon the first, as a notebook does.
    The first must then never undo the second's progress.
    """

    def __init__(self, path: Path, allow_pickle: bool) -> None:
        self.path, self.allow_pickle = path, allow_pickle
        self.unsaved: Snapshot | None = None
        self._has_saved = False
        self._stamp: object = None

    def __enter__(self) -> Self:
        # A generator that is still referenced at exit is closed too late to write a file.
        atexit.register(self._finish)
        return self

    def __exit__(self, *exception: object) -> None:
        atexit.unregister(self._finish)
        try:
            self._finish()
        except KeyboardInterrupt:  # The last save outlasts one Ctrl-C.
            self._finish()
            raise

    def save(self) -> None:
        if self._is_overtaken():
            raise FileExistsError(f"another pipeline has taken over {self.path}")
        try:
            self._write()
        except PermissionError:
            # On Windows a reader may hold the file for long. The next save will try again.
            if not self._has_saved:
                raise

    def _finish(self) -> None:
        if not self._is_overtaken():
            self._write()

    def _write(self) -> None:
        if self.unsaved is not None:
            save(self.unsaved, self.path, self.allow_pickle)
            self.unsaved, self._has_saved, self._stamp = None, True, _stamp(self.path)

    def _is_overtaken(self) -> bool:
        if self.unsaved is None or not self._has_saved or _stamp(self.path) == self._stamp:
            return False
        try:
            held = load(self.path, self.allow_pickle)
        except (OSError, ValueError):
            return False
        return bool(held.run != self.unsaved.run or held.iteration > self.unsaved.iteration)


def _stamp(path: Path) -> object:
    """Changes whenever the file is replaced."""
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_ctime_ns, status.st_size
    return None
