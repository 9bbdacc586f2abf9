"""One pass over the rows, whether they are in memory, on disk or on a Dask cluster.

The blocks depend only on the table's shape, and their results are added pairwise, up a binary
tree. Any aligned run of 2**j blocks is a branch of that tree. So threads and Dask chunks can
share the work as they like, and the total is the same to the last bit.
"""

import functools
import operator
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import toolz

from streamopt.mixtures.inputs import is_dask
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.threads import map_blocks, thread_count, threads

ABSENT = read_only(np.empty(0))
"""Stands for weights or labels that were not given."""

LARGEST_BLOCK = 8192  # Rows. Wide tables have fewer, so that a block stays in the cache.

_COPIED_UP_TO = 2**22  # Numbers, which take 32 MiB.
_RESULTS_HELD = 2**25  # Bytes of blocks' results that may wait to be added.
_FAN_IN = 16  # Results that one Dask task adds. A power of two keeps the tree's shape.
_CHECKED_EVERY = 127  # Rows between those in the CRC. A prime falls in step with few patterns.


class RowBlock(NamedTuple):
    """Consecutive rows, and the index of the first. A row with no label has -1 or NaN.

    `rows` holds the numeric columns, and `codes` any categorical ones.
    """

    start: int
    rows: Floats
    weights: Floats = ABSENT
    labels: Floats = ABSENT
    codes: Array = ABSENT

    def split(self, size: int) -> list["RowBlock"]:
        return [
            RowBlock(self.start + at, *(each[at : at + size] for each in self[1:]))
            for at in range(0, len(self.rows), size)
        ]

    def take(self, indices: Array) -> "RowBlock":
        arrays = (read_only(each.take(indices, axis=0)) if len(each) else each for each in self[1:])
        return RowBlock(self.start, *arrays)

    def weighty(self) -> "RowBlock":
        """The rows whose weight is above zero. The others may hold anything."""
        if not len(self.weights) or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def clean(self, copy: bool | None = None) -> "RowBlock":
        """The block in the one form that kernels take: read-only, contiguous float64."""
        rows, weights, labels = (_clean(each, copy) for each in self[1:4])
        return RowBlock(self.start, rows, weights, labels, read_only(self.codes.view()))


Work: TypeAlias = Callable[[RowBlock], tuple[Any, ...]]


def block_size(columns: int) -> int:
    return min(LARGEST_BLOCK, max(1024, 2**17 >> columns.bit_length()))


class Table:
    """Rows in memory, which are `clean` and which no one else will change."""

    def __init__(self, all_rows: RowBlock) -> None:
        self.blocks = all_rows.split(block_size(all_rows.rows.shape[1]))

    def total(self, work: Work) -> tuple[Any, ...]:
        """The sum over blocks of the tuples that `work` returns. Lists add by joining."""
        if len(self.blocks) > 2:  # With fewer, waking a thread costs more than it saves.
            return _sum_over(self.blocks, work)
        return functools.reduce(_add, map(work, self.blocks))


class BorrowedTable(Table):
    """A table too large to copy. Each pass checks that its owner has not changed it."""

    _checksum: int | None = None

    def total(self, work: Work) -> tuple[Any, ...]:
        *total, checksum = self._summed(functools.partial(_with_checksum, work))
        if self._checksum not in (None, checksum):
            raise RuntimeError(
                "the data changed during the run: a table this large is not copied, "
                "so leave it alone or pass a copy"
            )
        self._checksum = checksum
        return tuple(total)

    def _summed(self, work: Work) -> tuple[Any, ...]:
        return _sum_over(self.blocks, work)


class DaskTable(BorrowedTable):
    """Chunks of 2**j blocks, no larger than the user's. A cluster keeps them on its workers."""

    def __init__(self, all_rows: RowBlock) -> None:
        import dask.array

        rows: Any = all_rows.rows
        size = block_size(rows.shape[1])
        size <<= max(0, (max(rows.chunks[0]) // size).bit_length() - 1)
        starts = range(0, len(rows), size)
        parts = [
            dask.array.asarray(each).rechunk((size, -1)[: each.ndim]).to_delayed().ravel()
            if len(each)
            else [ABSENT] * len(starts)
            for each in all_rows[1:]
        ]
        self._chunks = [dask.delayed(RowBlock)(*each) for each in zip(starts, *parts, strict=True)]
        self._scheduler = dask.base.get_scheduler()
        client: Any = getattr(self._scheduler, "__self__", None)
        if hasattr(client, "persist"):
            self._chunks = client.persist(self._chunks)

    def _summed(self, work: Work) -> tuple[Any, ...]:
        from dask import delayed

        shared = delayed(work, traverse=False)  # One copy in the graph serves every task.
        level = [delayed(_chunk_total)(chunk, shared) for chunk in self._chunks]
        while len(level) > 1:
            level = [delayed(_pairwise_sum)(each) for each in toolz.partition_all(_FAN_IN, level)]
        return tuple(level[0].compute(scheduler=self._scheduler))


def table_of(all_rows: RowBlock) -> Table:
    if is_dask(all_rows.rows):
        return DaskTable(all_rows)
    all_rows = RowBlock(all_rows.start, *map(np.asarray, all_rows[1:]))
    is_small = sum(each.size for each in all_rows[1:4]) <= _COPIED_UP_TO
    return Table(all_rows.clean(copy=True)) if is_small else BorrowedTable(all_rows)


def _clean(array: Array, copy: bool | None) -> Floats:
    clean = np.array(array, np.float64, order="C", copy=copy)
    return read_only(clean.view() if clean.flags.aligned else clean.copy())


def _with_checksum(work: Work, block: RowBlock) -> tuple[Any, ...]:
    block = block.clean()
    # A sum sees an edit anywhere, but not a shuffle or a change of signs. A few rows' CRC does.
    checksum = sum(
        int(each.view(np.uint64).sum()) + zlib.crc32(each[::_CHECKED_EVERY].tobytes())
        for each in block[1:4]  # The codes are our own.
        if len(each)
    )
    return *work(block), checksum * (block.start + 1)


def _sum_over(blocks: list[RowBlock], work: Work) -> tuple[Any, ...]:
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


def _chunk_total(chunk: RowBlock, work: Work) -> tuple[Any, ...]:
    with threads(1):  # Dask already runs a task on each core.
        return _sum_over(chunk.split(block_size(chunk.rows.shape[1])), work)
