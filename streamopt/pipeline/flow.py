"""What flows between observing stages, and `@observer`, which makes a generator function one."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Protocol, TypeVar, overload

from streamopt.core.snapshot import Snapshot
from streamopt.core.stream import Stream
from streamopt.pipeline.rules import Rule
from streamopt.support import checks

T = TypeVar("T")


class Flow(Iterator[T]):
    """The iterator that an observing stage takes and gives. When it ends it closes its upstream.

    A stage of `toolz` or `itertools` hands on the items alone, so a new flow begins after it.

    Attributes:
        items: The bare iterator, which is a little quicker to loop over.
        upstream: Given to the constructor: the flow that `items` are made from, if any.
        stream: The `Stream` at the head of the flow, if that is known.
        rules: The flow's stop rules, each added as its stage begins. So a stage that is beginning
            sees those after it, and one that has had an item sees all.
    """

    def __init__(self, items: Iterable[T], upstream: "Flow[Any] | None" = None) -> None:
        self.items = iter(items)
        self._to_close: tuple[object, ...] = (items, upstream)
        self.stream: Stream[Any] | None = items if isinstance(items, Stream) else None
        self.rules: list[Rule] = []
        if upstream is not None:
            self.stream, self.rules = upstream.stream, upstream.rules
        elif self.stream is not None:
            self.stream.algorithm.anticipate(self.rules)

    @classmethod
    def of(cls, items: Iterable[T], stage: str) -> "Flow[T]":
        """`items` as a flow. `stage` names what asks, for an error."""
        if type(items) is Flow:
            return items
        if isinstance(items, Snapshot | Rule | dict):
            raise TypeError(
                f"{stage} needs snapshots, not a {type(items).__name__}: a pipeline has a stream "
                "first, stop rules inside so.until(...), and last, solve or history at its end"
            )
        return cls(items)

    def __next__(self) -> T:
        try:
            return next(self.items)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Let every stage up to here finish now. A `Stream` has no `close`, so it stays open."""
        if self._to_close:
            # Letting go also ends the stages behind a foreign one, which cannot be closed.
            (items, upstream), self._to_close, self.items = self._to_close, (), iter(())
            if isinstance(items, Stream):
                items.algorithm.anticipate(())
            try:
                close(items)
            finally:
                close(upstream)

    def snapshots(self, stage: str) -> Iterator[T]:
        """`items`, for a stage that takes nothing but snapshots. Reads and checks the first."""
        for first in self.items:
            if not isinstance(first, Snapshot):
                raise TypeError(
                    f"{stage} needs snapshots, but got a {type(first).__name__}: "
                    "move it before the stage that makes those"
                )
            return chain(iter([first]), self.items)  # Unlike a list, this lets go of it.
        return self.items


def close(items: object) -> None:
    """Close an iterator, if it can be."""
    if (closer := getattr(items, "close", None)) is not None:
        closer()


class Stage(Protocol):
    """An observing stage that passes on items of the type that it takes."""

    def __call__(self, items: Iterable[T], /) -> Flow[T]: ...


class Observer(Protocol):
    """A generator function under `@observer`: a stage, or with arguments a way to make one."""

    @overload
    def __call__(self, items: Iterator[T], /) -> Flow[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, *args: object, **kwargs: object) -> Stage: ...


def observer(function: Callable[..., Iterable[Any]]) -> Observer:
    """Make a generator function a stage that closes what is upstream, however it ends.

    Args:
        function: Takes the snapshots as its last required positional argument, as in `toolz`.

    Returns:
        The stage. Called without the snapshots, it returns a stage with the other arguments set.

    >>> import streamopt as so
    >>> @so.observer
    ... def within(width, snapshots):
    ...     return (s for s in snapshots if s.error < width)
    >>> next(so.pipe(so.bisection(lambda x: x - 1, 0, 3), within(0.5))).iteration
    3
    """
    required = checks.required_positionals(checks.function("an observer", function))
    name = getattr(function, "__name__", "this stage").lstrip("_")

    @functools.wraps(function)
    def stage(*args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs.keys() & required) < len(required):
            return functools.partial(stage, *args, **kwargs)
        upstream = Flow.of(args[-1], name)
        return Flow(function(*args[:-1], upstream, **kwargs), upstream)

    return stage
