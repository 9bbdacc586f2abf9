"""Find the distinct rows of an array by hashing, in linear time."""

import numpy as np

from streamopt.support.arrays import Array, Ints
from streamopt.support.compilation import kernel
from streamopt.support.draws import bits, new_source


def distinct_rows(genes: Array, start: int = 0) -> tuple[Ints, Ints]:
    """The rows from `start` on that equal no earlier row; and each row's first equal."""
    whole_words = genes.shape[1] * genes.itemsize % 4 == 0
    return _distinct_rows(genes.view(np.uint32 if whole_words else np.uint8), start)


@kernel
def _distinct_rows(rows: Array, start: int) -> tuple[Ints, Ints]:
    count, width = rows.shape
    source = new_source(0, 0, 0)
    keys = np.empty(width, np.uint32)
    for j in range(width):
        keys[j] = bits(source)
    hashes = np.empty(count, np.uint64)
    for i in range(count):
        total = np.uint64(0)
        for j in range(width):
            total += np.uint64(keys[j]) * np.uint64(rows[i, j])
        source[0] = total
        hashes[i] = bits(source)
    slots = 4
    while slots < 4 * count:
        slots *= 2
    table = np.zeros(slots, np.int32)  # Open addressing. An entry is a row's index plus one.
    firsts, distinct, found = np.empty(count, np.int64), np.empty(count, np.int64), 0
    for i in range(count):
        slot = np.int64(hashes[i]) & (slots - 1)
        while table[slot]:
            other = table[slot] - 1
            if hashes[other] == hashes[i]:
                differs = False
                for j in range(width):
                    differs |= rows[i, j] != rows[other, j]
                if not differs:
                    break
            slot = (slot + 1) & (slots - 1)
        else:
            table[slot], distinct[found] = i + 1, i
            found += i >= start
        firsts[i] = table[slot] - 1
    return distinct[:found], firsts
