"""A method's rules, compiled into loops over a block of states, one in each row."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamopt.roots.state import RUNNING, Method, State, Tolerances, report
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel


class Kernels(NamedTuple):
    """Both loops list the elements that are still running in `where`, and their points in `x`.

    They return how many there are. The block's first row is the element `offset`.
    """

    begin: Callable[..., int]
    advance: Callable[..., int]


@functools.cache
def kernels_of(method: Method) -> Kernels:
    begin, advance, choose = method.begin, method.advance, method.choose

    def begin_all(
        states: Array,
        offset: int,
        where: Ints,
        x: Array,
        starts: tuple[Array, ...],
        fa: Array,
        fb: Array,
        tolerances: Tolerances,
    ) -> int:
        a, b, x0, x1 = starts
        running = 0
        for row in range(len(states)):
            state = begin((a[row], b[row], x0[row], x1[row]), fa[row], fb[row], tolerances)
            _store(states, row, state)
            where[running], x[running] = offset + row, state[1]
            running += state[0] == RUNNING
        return running

    def advance_all(
        states: Array,
        offset: int,
        where: Ints,
        x: Array,
        fx: Array,
        first: Array,
        second: Array,
        tolerances: Tolerances,
    ) -> int:
        running = 0
        for j in range(len(fx)):
            element = where[j]
            row = np.uint64(element - offset)  # Unsigned, an index needs no test for wrapping.
            state = advance(_load(states, row), fx[j], (first[j], second[j]), choose, tolerances)
            _store(states, row, state)
            where[np.uint64(running)], x[np.uint64(running)] = element, state[1]
            running += state[0] == RUNNING
        return running

    return Kernels(kernel(begin_all), kernel(advance_all))


@kernel
def report_all(
    states: Array, offset: int, bracketed: bool, estimates: Array, lengths: Floats, codes: Array
) -> tuple[float, float]:
    """Write a block's `report`s, and return its latest iteration and latest improvement."""
    count = improved = 0.0
    for row in range(len(states)):
        state, i = _load(states, row), np.uint64(offset + row)
        estimates[0, i], estimates[1, i], lower, upper, step, error = report(state, bracketed)
        lengths[0, i], lengths[1, i] = lower.real, upper.real
        lengths[2, i], lengths[3, i] = step.real, error.real
        codes[i] = state[0].real
        count, improved = max(count, state[7].real), max(improved, state[8].real)
    return count, improved


# fmt: off
@jitable(forceinline=True)
def _load(s: Array, i: int | np.uint64) -> State:
    return (s[i, 0], s[i, 1], s[i, 2], s[i, 3], s[i, 4], s[i, 5],
            s[i, 6], s[i, 7], s[i, 8], s[i, 9], s[i, 10], s[i, 11])


@jitable(forceinline=True)
def _store(s: Array, i: int | np.uint64, state: State) -> None:
    (s[i, 0], s[i, 1], s[i, 2], s[i, 3], s[i, 4], s[i, 5],
     s[i, 6], s[i, 7], s[i, 8], s[i, 9], s[i, 10], s[i, 11]) = state
# fmt: on
