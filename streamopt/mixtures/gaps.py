"""Conditional moments of missing values under a full covariance (Ghahramani and Jordan 1994)."""

import math

import numpy as np

from streamopt.mixtures.tiles import LOG_ROOT_TWO_PI
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel


def grouped(rows: Floats) -> tuple[Ints, Ints]:
    """An order that brings together rows with the same gaps, and their patterns in that order."""
    patterns = np.empty(len(rows), np.int64)
    _hash_gaps(patterns, rows)
    order = (patterns >> 48).astype(np.int16).argsort(kind="stable")  # A radix sort.
    return order, patterns[order]


@kernel
def _hash_gaps(patterns: Ints, rows: Floats) -> None:
    for r in range(len(rows)):
        pattern = 0
        for j in range(rows.shape[1]):
            pattern = ((pattern ^ (pattern >> 29)) + math.isnan(rows[r, j])) * 0x2545F4914F6CDD1D
        patterns[r] = pattern


@jitable(fastmath=True, allocates=False)
def impute(
    x: Floats,
    patterns: Ints,
    start: int,
    size: int,
    precision: Floats,
    absent: Array,
    swept: Floats,
) -> tuple[int, int, float]:
    """Put conditional means in the gaps of the centred rows that share the pattern at `start`.

    Returns where those rows stop, how many columns they lack, and what turns a filled row's
    log-density into that of its observed part. `absent` gets the lacking columns, and those
    columns of `swept` their conditional covariance.
    """
    d, stop, lost = len(absent), start + 1, 0
    while stop < size and patterns[stop] == patterns[start]:
        stop += 1
    for j in range(d):
        if math.isnan(x[j, start]):
            absent[lost] = j
            for t in range(d):
                swept[lost, t] = precision[j, t]
            lost += 1
    gain = lost * LOG_ROOT_TWO_PI
    for a in range(lost):  # Gauss-Jordan elimination, in place.
        pivot, swept[a, absent[a]] = swept[a, absent[a]], 1.0
        gain -= 0.5 * math.log(pivot)
        for t in range(d):
            swept[a, t] /= pivot
        for b in range(lost):
            if b != a:
                factor, swept[b, absent[a]] = swept[b, absent[a]], 0.0
                for t in range(d):
                    swept[b, t] -= factor * swept[a, t]
    low, high = np.uint64(start), np.uint64(stop)  # Unsigned, or the loops would not vectorise.
    for a in range(lost):
        j, skipped = absent[a], 0
        for r in range(low, high):
            x[j, r] = 0.0
        for t in range(d):
            if skipped < lost and t == absent[skipped]:
                skipped += 1
            else:
                slope = swept[a, t]
                for r in range(low, high):
                    x[j, r] -= slope * x[t, r]
    return stop, lost, gain
