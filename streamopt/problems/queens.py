"""The n-queens problem: by annealing, and exactly by a search over bitmasks (Richards 1997).

A solution gives the row of the queen in each column.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from streamopt.annealing.metropolis import AcceptanceRange
from streamopt.annealing.proposals.built_in import BuiltIn, BuiltInProposal, compiled_sweep
from streamopt.objectives.calling import vectorized
from streamopt.spaces.box import Box
from streamopt.spaces.dimensions import Integer
from streamopt.spaces.permutation import Permutation
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints, digest
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below
from streamopt.support.threads import map_blocks

_MOST_TO_COUNT = 20

_SOLUTIONS_IN_ROUND = 2**16
"""Counting returns to Python after this many, a small part of a second, to let Ctrl-C in."""


@jitable(forceinline=True, allocates=False)
def _place(lines: Array, n: int, column: int, row: int, count: int) -> Any:
    """Add `count` queens (1 or -1) on a square, and return how many were on its lines.

    `lines` counts the queens on the n rows, the 2n rising diagonals and the 2n falling ones.
    """
    rising, falling = n + column + row, 4 * n + column - row
    met = lines[row] + lines[rising] + lines[falling]
    lines[row] += count
    lines[rising] += count
    lines[falling] += count
    return met


@jitable(forceinline=True, allocates=False)
def _propose(state: Any, source: Array) -> tuple[int, int, int, int]:
    """Two columns and their new rows. The textbook move names one column twice."""
    rows, _, swapping = state
    n = len(rows)
    column = below(source, n)
    if not swapping:
        row = below(source, n)
        return column, row, column, row
    other = column + 1 + below(source, n - 1)
    other -= n * (other >= n)
    return column, rows[other], other, rows[column]


@jitable(forceinline=True, allocates=False)
def _gain(lines: Array, n: int, column: int, old: int, new: int) -> Any:
    """The change in pairs on the diagonals, if one queen alone went from row `old` to `new`."""
    rising, falling = n + column, 4 * n + column
    met = lines[rising + new] + lines[falling - new]
    return met - (lines[rising + old] + lines[falling - old] - 2)


@jitable(forceinline=True, allocates=False)
def _delta(state: Any, move: Any) -> Any:
    rows, lines, swapping = state
    column, new, other, _ = move
    n, old = len(rows), rows[column]
    if new == old:
        return 0
    if not swapping:
        return _gain(lines, n, column, old, new) + lines[new] - (lines[old] - 1)
    # Two queens that share a diagonal before a swap share one after it too.
    shared = abs(new - old) == abs(other - column)
    return _gain(lines, n, column, old, new) + _gain(lines, n, other, new, old) + 2 * shared


@jitable(forceinline=True, allocates=False)
def _apply(state: Any, move: Any) -> None:
    rows, lines, _ = state
    for column, row in (move[:2], move[2:]):
        _place(lines, len(rows), column, rows[column], -1)
        rows[column] = row
        _place(lines, len(rows), column, row, 1)


@kernel
def _fill(rows: Ints, lines: Array) -> int:
    """Put the queens on empty `lines`, and return the number of attacking pairs."""
    pairs = 0
    for column in range(len(rows)):
        pairs += _place(lines, len(rows), column, rows[column], 1)
    return pairs


class _QueenMoves(BuiltInProposal):
    kernel = compiled_sweep("queens", _propose, _delta, _apply)
    changing = 2

    def __init__(self, n: int, swapping: bool) -> None:
        self.space = Permutation(n) if swapping else Box([Integer(0, n - 1)] * n)
        self.values, self.swapping = (0, n - 1), swapping
        self.default_moves = max(10 * n, 1000)
        self.acceptance_range = AcceptanceRange(0.3 / n, 0.003 / n)

    def opened(self, solution: Ints) -> tuple[Any, ...]:
        rows, lines = solution.copy(), np.zeros(5 * len(solution), np.int32)
        _fill(rows, lines)
        return rows, lines, self.swapping

    def energies(self, rows: Ints) -> Floats:
        return np.array([_fill(row, np.zeros(5 * len(row), np.int32)) for row in rows], float)


@attrs.frozen(slots=False, eq=False)
class Queens(BuiltIn):
    """The problem that `queens` returns."""


def queens(n: int, move: str = "swap") -> Queens:
    """Place `n` queens, one in each column. The value is the number of attacking pairs.

    Args:
        n: The side of the board.
        move: "swap" exchanges the rows of two queens, so that the space is `Permutation(n)`.
            "textbook" sends a random queen to a random row.

    Returns:
        The problem, for any optimiser.
    """
    n = checks.whole("n", n, least=1)
    checks.one_of("move", move, ("swap", "textbook"))
    checks.fits_in_memory(f"queens({n})", 100 * n, "use a smaller board")
    moves = _QueenMoves(n, move == "swap")
    return Queens(vectorized(moves.objective), moves.space, data=digest("queens"), proposal=moves)


def board(rows: Sequence[int] | Ints) -> str:
    """A text board with a queen at `rows[column]` in each column.

    Args:
        rows: A solution.

    Returns:
        A line of text for each row.

    >>> print(board([1, 3, 0, 2]))
    . . Q .
    Q . . .
    . . . Q
    . Q . .
    """
    n = len(rows)
    if not all(row in range(n) for row in np.asarray(rows).tolist()):
        raise ValueError(f"each of the {n} rows must be a whole number from 0 to {n - 1}")
    checks.fits_in_memory(f"a board of side {n}", 4 * n * n, "print the rows themselves")
    return "\n".join(" ".join("Q" if row == line else "." for row in rows) for line in range(n))


@jitable(forceinline=True, allocates=False)
def _advance(stack: Any, n: int, column: int) -> int:
    """Search on from `column` to the next solution. Return its last column, or -1 at the end.

    For each column `stack` has four masks of rows: those still to try, those taken by earlier
    queens, and those that they attack along each kind of diagonal.
    """
    while column >= 0:
        at = 4 * column
        untried = stack[at]
        if untried == 0:
            column -= 1
            continue
        queen = untried & -untried
        stack[at] = untried ^ queen
        taken, up, down = (
            stack[at + 1] | queen,
            (stack[at + 2] | queen) << 1,
            (stack[at + 3] | queen) >> 1,
        )
        stack[at + 5], stack[at + 6], stack[at + 7] = taken, up, down
        if column == n - 1:
            break
        stack[at + 4] = ~(taken | up | down) & ((1 << n) - 1)
        column += stack[at + 4] != 0
    return column


def queens_solutions(n: int) -> Iterator[tuple[int, ...]]:
    """Every solution for `n` queens, lazily and in lexicographic order.

    Args:
        n: The side of the board.

    Returns:
        An iterator of solutions.

    >>> list(queens_solutions(4))
    [(1, 3, 0, 2), (2, 0, 3, 1)]
    """
    n = checks.whole("n", n, least=1)

    def solutions() -> Iterator[tuple[int, ...]]:
        stack, column = [(1 << n) - 1] + [0] * (4 * n + 3), 0
        while (column := _advance(stack, n, column)) >= 0:
            taken = stack[1::4]
            yield tuple((taken[i + 1] ^ taken[i]).bit_length() - 1 for i in range(n))

    return solutions()


@kernel
def _count_on(stack: Ints, n: int) -> int:
    """Count a round of solutions. The last entry of `stack` is the column to go on from."""
    count = 0
    while stack[-1] >= 0 and count < _SOLUTIONS_IN_ROUND:
        stack[-1] = _advance(stack, n, stack[-1])
        count += stack[-1] >= 0
    return count


def count_queens(n: int) -> int:
    """Count the solutions for `n` queens, up to 20. Each further one costs 7 times more.

    Args:
        n: The side of the board.

    Returns:
        The number of solutions, with mirror images and rotations.
    """
    n = checks.whole("n", n, least=1)
    if n > _MOST_TO_COUNT:
        raise ValueError(
            f"counting for more than {_MOST_TO_COUNT} queens would take days: "
            "to find one solution, use simulated_annealing(queens(n))"
        )
    stacks = [np.array([1 << row] + [0] * (4 * n + 4), np.int64) for row in range((n + 1) // 2)]
    counts = np.zeros(len(stacks), np.int64)
    while any(stack[-1] >= 0 for stack in stacks):
        counts += map_blocks(lambda stack: _count_on(stack, n), stacks)
    # Each solution has a mirror image, whose first queen is in the other half or the middle.
    return int(2 * counts.sum() - counts[-1] * (n % 2))
