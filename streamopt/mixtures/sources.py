"""Reading batches, so that a source that is fed again after a resume counts only once.

A source is known by a fingerprint of its first rows, and a place in it by a count of rows. So it
may come in other chunks, or have grown, since the checkpoint.
"""

import contextlib
import copy
import functools
import zlib
from collections.abc import Iterator
from operator import length_hint
from typing import Any, TypeAlias

import attrs
import numpy as np

_KNOWN_BY = 256  # Rows. So many answers to yes-or-no questions do not recur by chance.
_END: Any = object()

Sources: TypeAlias = tuple[tuple[int, bytes], ...]
"""For a run's first source and its latest: the rows that came before it, and its fingerprint."""


@attrs.define(eq=False)
class Reader:
    """A place in a source.

    Attributes:
        source: The batches.
        ahead: Those that were read to recognise it.
        sources: The run's sources with this one, or nothing until it has been opened.
        repeated: How many of its rows are still to be skipped.
        batches: How many have been given out since a snapshot last counted them.
        rows: How many rows those had.
    """

    source: Iterator[Any]
    ahead: list[Any] = attrs.Factory(list)
    sources: Sources = ()
    repeated: int = 0
    batches: int = 0
    rows: int = 0

    def unseen(self, known: Sources, drawn: int) -> Iterator[Any]:
        """The next batches, for a run that has drawn so many rows from the `known` sources."""
        if not self.sources:
            before = self._recognised(known)
            self.sources = (*known[:1], (drawn, b"")) if before is None else known
            self.repeated = 0 if before is None else drawn - before
        while (batch := self.ahead.pop(0) if self.ahead else next(self.source, _END)) is not _END:
            if skipped := self.repeated:
                self.repeated = max(skipped - length_hint(batch), 0)
                if skipped >= length_hint(batch):
                    continue
                batch = batch[skipped:]
            self.batches, self.rows = self.batches + 1, self.rows + length_hint(batch)
            self.sources = tuple((at, _extended(mark, batch)) for at, mark in self.sources)
            yield batch

    def _recognised(self, known: Sources) -> int | None:
        """The rows that came before this source, if it is `known`. It reads on while it may be."""
        telling = [(before, mark) for before, mark in known if len(set(mark)) > 1]
        seen = functools.reduce(_extended, self.ahead, b"")
        while any(mark.startswith(seen) and mark != seen for _, mark in telling):
            if (batch := next(self.source, _END)) is _END:
                break
            self.ahead.append(copy.deepcopy(batch))  # A source may fill one buffer each time.
            seen = _extended(seen, batch)
        return next((before for before, mark in telling if seen.startswith(mark)), None)


def _extended(fingerprint: bytes, batch: Any) -> bytes:
    """`fingerprint` with a byte for each row of `batch`, as far as there is room."""
    if room := _KNOWN_BY - len(fingerprint):
        with contextlib.suppress(
            TypeError, ValueError, LookupError
        ):  # The step says what is wrong.
            rows = np.asarray(batch[:room], object).tolist()[:room]
            fingerprint += bytes(zlib.crc32(repr(row).encode()) % 256 for row in rows)
    return fingerprint
