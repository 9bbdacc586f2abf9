"""One pass over the rows, whether they are in memory, on disk or on a Dask cluster.

The blocks depend only on the table's shape, and their results are added pairwise, up a binary
tree. Any aligned run of 2**j blocks is a branch of that tree. So threads and Dask chunks can
share the work as they like, and the total is the same to the last bit.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import toolz

from streamopt.core.arrays import Array, Floats, read_only
from streamopt.core.threads import map_blocks, thread_count, threads
from streamopt.mixtures.inputs import is_dask

ABSENT = read_only(np.empty(0))
"""Stands for weights or labels that were not given."""

_COPIED_UP_TO = 2**22  # Numbers. A larger table stays the user's, and is checked in each pass.
_RESULTS_HELD = 2**25  # Bytes of blocks' results that may wait to be added.
_FAN_IN = 16


class Block(NamedTuple):
    """Consecutive rows, and the index of the first. A row with no label has -1 or NaN."""

    start: int
    rows: Floats
    weights: Floats = ABSENT
    labels: Floats = ABSENT

    def split(self, size: int) -> list["Block"]:
        return [
            Block(self.start + at, *(each[at : at + size] for each in self[1:]))
            for at in range(0, len(self.rows), size)
        ]

    def take(self, indices: Array) -> "Block":
        arrays = (read_only(each.take(indices, axis=0)) if len(each) else each for each in self[1:])
        return Block(self.start, *arrays)

    def clean(self, copy: bool | None = None) -> "Block":
        """The block in the one form that kernels take: read-only, contiguous float64."""
        return Block(self.start, *(_clean(each, copy) for each in self[1:]))


Work: TypeAlias = Callable[[Block], tuple[Any, ...]]


def block_size(columns: int) -> int:
    return min(8192, max(1024, 2**17 >> columns.bit_length()))


class Table:
    """Rows with their weights and labels. Only a small table is copied."""

    def __init__(self, whole: Block) -> None:
        self.shape = whole.rows.shape
        self.size = block_size(self.shape[1])
        self._checksum: int | None = None
        self._owned: list[Block] = []
        self._chunks: list[Any] = []
        if is_dask(whole.rows):
            self._chunks = _dask_chunks(whole, self.size)
        elif sum(each.size for each in whole[1:]) <= _COPIED_UP_TO:
            self._owned = whole.clean(copy=True).split(self.size)
        else:
            self._borrowed = whole

    def total(self, work: Work) -> tuple[Any, ...]:
        """The sum over blocks of the tuples that `work` returns. Lists add by joining."""
        if len(self._owned) == 1:
            return work(self._owned[0])
        if self._owned:
            return _sum_over(self._owned, work)
        checked = functools.partial(_with_checksum, work)
        if self._chunks:
            *total, checksum = _dask_total(self._chunks, self.size, checked)
        else:
            *total, checksum = _sum_over(self._borrowed.split(self.size), checked)
        if self._checksum not in (None, checksum):
            raise RuntimeError(
                "the data changed during the run: a table this large is not copied, "
                "so leave it alone or pass a copy"
            )
        self._checksum = checksum
        return tuple(total)


def _clean(array: Array, copy: bool | None) -> Floats:
    clean = np.array(array, np.float64, order="C", copy=copy)
    return read_only(clean.view() if clean.flags.aligned else clean.copy())


def _with_checksum(work: Work, block: Block) -> tuple[Any, ...]:
    block = block.clean()
    checksum = sum(int(each.view(np.uint64).sum()) for each in block[1:] if len(each))
    return *work(block), checksum * (block.start + 1)


def _sum_over(blocks: list[Block], work: Work) -> tuple[Any, ...]:
    def results() -> Iterable[tuple[Any, ...]]:
        done, batch = 0, 4 * thread_count()
        while done < len(blocks):
            finished = map_blocks(work, blocks[done : done + batch])
            size = sum(getattr(part, "nbytes", 2**10) for part in finished[0])
            done, batch = done + batch, max(thread_count(), _RESULTS_HELD // size)
            yield from finished

    return _pairwise_sum(results())


def _pairwise_sum(terms: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    branches: list[tuple[Any, ...]] = []
    for count, term in enumerate(terms, 1):
        while count % 2 == 0:
            term, count = _add(branches.pop(), term), count // 2
        branches.append(term)
    return functools.reduce(lambda right, left: _add(left, right), reversed(branches))


def _add(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.add, left, right))


def _dask_chunks(whole: Block, size: int) -> list[Any]:
    """Delayed chunks of 2**j blocks, no larger than the user's. A cluster keeps them in memory."""
    import dask
    import dask.array

    size <<= max(0, (max(whole.rows.chunks[0]) // size).bit_length() - 1)  # type: ignore[attr-defined]
    starts = range(0, len(whole.rows), size)
    parts = [
        dask.array.asarray(each).rechunk((size, -1)[: each.ndim]).to_delayed().ravel()
        if len(each)
        else [ABSENT] * len(starts)
        for each in whole[1:]
    ]
    chunks = [dask.delayed(_chunk)(*each) for each in zip(starts, *parts, strict=True)]
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    return list(client.persist(chunks)) if hasattr(client, "persist") else chunks


def _chunk(start: int, rows: Array, weights: Array, labels: Array) -> Block:
    return Block(start, rows, weights, labels)


def _dask_total(chunks: list[Any], size: int, work: Work) -> tuple[Any, ...]:
    import dask

    shared = dask.delayed(work, traverse=False)  # One copy in the graph serves every task.
    level = [dask.delayed(_chunk_total)(chunk, size, shared) for chunk in chunks]
    while len(level) > 1:
        level = [dask.delayed(_pairwise_sum)(each) for each in toolz.partition_all(_FAN_IN, level)]
    return tuple(level[0].compute())


def _chunk_total(chunk: Block, size: int, work: Work) -> tuple[Any, ...]:
    with threads(1):  # Dask already runs a task on each core.
        return _sum_over(chunk.split(size), work)
