"""Ising models and QUBO: quadratic energies over variables with two values, by single flips.

Each variable's local field is kept up to date, so a rejected flip costs one multiplication
(Isakov, Zintchenko, Rønnow and Troyer 2015). Where every flip is far uphill, as among the penalties
of a one-hot code, a sweep makes ejection chains (Glover 1996): a flip, and those that best mend it.
"""

import math
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.annealing.chains import Chain, Sweep, Swept
from streamopt.annealing.metropolis import FROZEN_RISE, SAMPLE, AcceptanceRange
from streamopt.annealing.proposals.built_in import (
    ENTRIES,
    PRICED,
    BuiltIn,
    BuiltInProposal,
    compiled_sweep,
    compound_sweep,
)
from streamopt.objectives.calling import vectorized
from streamopt.problems.tables import finite_array, require_square, square_array
from streamopt.spaces.box import Bits
from streamopt.support.arrays import Array, Floats, Ints, digest
from streamopt.support.compilation import jitable, kernel
from streamopt.support.draws import below
from streamopt.support.inputs import aligned

_LONGEST_CHAIN = 8
"""Flips: enough to exchange the places of four items in a one-hot code."""

_MENDED = 0.25
"""A chain ends once it has come down to this share of its first flip's rise."""


class Spins(Bits):
    """Strings of `n` values, each -1 or 1. The genes are bits."""

    def __repr__(self) -> str:
        return f"Spins({self.size})"

    def decode(self, genes: Array) -> Any:
        return 2 * super().decode(genes) - 1

    def encode(self, candidate: Any, name: str = "x0") -> Floats:
        if not np.isin(candidate, (-1, 1)).all():
            raise ValueError(f"{name} must hold only -1 and 1")
        return super().encode(np.greater(candidate, 0), name)


class _Sites(NamedTuple):
    """The values, what a flip would add to each, and their local fields.

    Single flips keep their place in `counters`. Chains list their flips in `journal`.
    """

    values: Ints
    flips: Floats
    local: Floats
    counters: Ints
    journal: Ints
    couplings: Any


@jitable(forceinline=True, allocates=False)
def _add_row(local: Floats, couplings: Any, site: Any, amount: float) -> None:
    """Add `amount` times a row of the couplings to `local`. A dense matrix lists no columns."""
    starts, columns, weights = couplings
    begin, end = starts[site], starts[site + np.uint64(1)]
    if len(columns):
        for entry in range(begin, end):
            local[columns[entry]] += amount * weights[entry]
    else:
        for column in range(end - begin):
            local[column] += amount * weights[begin + column]


@jitable(forceinline=True, allocates=False)
def _propose(state: Any, source: Array) -> Any:
    """The sites in turn. One is skipped now and then, or a chain could cycle for ever."""
    n, cursor = len(state.values), state.counters
    site = cursor[0]
    if site >= cursor[1]:
        site = (site + (site < n or below(source, 8) == 0)) % n
        cursor[1] = min(site + 1 + below(source, min(2 * n, 1024)), n)
    cursor[0] = site + 1
    return np.uint64(site)


@jitable(forceinline=True, allocates=False)
def _delta(state: Any, site: Any) -> Any:
    return state.flips[site] * state.local[site]


@jitable(forceinline=True, allocates=False)
def _apply(state: Any, site: Any) -> None:
    values, flips, local, _, _, couplings = state
    flip = flips[site]
    values[site] += int(flip)
    flips[site] = -flip
    _add_row(local, couplings, site, flip)


@jitable(allocates=False)
def _ejection_chain(state: Any, source: Array, sign: float, limit: int) -> float:
    """Flip a site, and then each time the cheapest that is coupled to one already flipped."""
    counters, journal, (starts, columns, _) = state.counters, state.journal, state.couplings
    first, site = counters[ENTRIES], below(source, len(state.values))
    change, cheapest = 0.0, sign * _delta(state, site)
    rise = cheapest
    counters[PRICED] += 1
    while cheapest < math.inf:
        _apply(state, np.uint64(site))
        journal[counters[ENTRIES]] = site
        counters[ENTRIES] += 1
        change, cheapest, end = change + cheapest, math.inf, counters[ENTRIES]
        if change <= _MENDED * rise or end - first == _LONGEST_CHAIN:
            break
        # A dense matrix couples every site to the first.
        for link in range(first, end if len(columns) else first + 1):
            begin = np.int64(starts[journal[link]])
            count = min(np.int64(starts[journal[link] + 1]) - begin, limit - counters[PRICED])
            counters[PRICED] += count
            for entry in range(count):
                other: Any = np.int64(columns[begin + entry]) if len(columns) else entry
                price = sign * _delta(state, other)
                if price < cheapest:
                    is_new = True
                    for earlier in range(first, end):
                        is_new &= journal[earlier] != other
                    if is_new:
                        site, cheapest = other, price
    return change


@jitable(allocates=False)
def _undo(state: Any, kept: int) -> None:
    for entry in range(kept, state.counters[ENTRIES]):
        _apply(state, np.uint64(state.journal[entry]))
    state.counters[ENTRIES] = kept


_chain_sweep = compound_sweep("flips", _ejection_chain, _undo)


@kernel
def _fill(values: Ints, local: Floats, couplings: Any) -> float:
    """Add the couplings' part to the fields in `local`, and return the energy."""
    twice = 0.0
    for site in range(len(values)):
        twice += values[site] * local[site]
    for site in range(len(values)):
        _add_row(local, couplings, np.uint64(site), float(values[site]))
    for site in range(len(values)):
        twice += values[site] * local[site]
    return twice / 2


class _Flips(BuiltInProposal):
    kernel = compiled_sweep("flips", _propose, _delta, _apply)
    can_maximize, changing = True, 4
    acceptance_range = AcceptanceRange(0.04, 0.0007, by_size=np.inf)

    def __init__(self, couplings: Any, fields: Floats, low: int) -> None:
        n = len(fields)
        self.space, self.values = Spins(n) if low else Bits(n), (low, 1)
        self.default_moves = max(45 * n, 5000)
        self.fields, self.couplings = fields, _by_rows(couplings)
        # Some site always has a flip that costs no more than this.
        self._loosest = (1 - low) * float((abs(couplings).sum(axis=1) + abs(fields)).min())

    def opened(self, solution: Ints) -> _Sites:
        solution, local = solution.copy(), self.fields.copy()
        _fill(solution, local, self.couplings)
        flips: Any = float(sum(self.values)) - 2 * solution
        return _Sites(solution, flips, local, np.zeros(2, np.int64), solution[:0], self.couplings)

    def sweep(self, chain: Chain, sweep: Sweep) -> Swept:
        if sweep.beta * self._loosest < FROZEN_RISE:
            return super().sweep(chain, sweep)
        sites = self.opened(chain.state)
        rises = sweep.sign * sites.flips * sites.local
        if sweep.beta * float(rises.min()) < FROZEN_RISE:
            return super().sweep(chain, sweep)
        sites = sites._replace(journal=np.empty(sweep.moves, np.int64))
        chained = self.compounded(chain, sweep, _chain_sweep, sites)
        # Temperatures should follow the chains only if those find a finer scale than flips have.
        fine = chained.changes[abs(chained.changes) < _MENDED * rises.min()]
        is_finer = len(fine) > _MENDED * len(chained.changes)
        return chained._replace(
            changes=np.resize(fine if is_finer else rises, min(sweep.moves, SAMPLE))
        )

    def energies(self, rows: Ints) -> Floats:
        return np.array([_fill(row, self.fields.copy(), self.couplings) for row in rows])


@attrs.frozen(slots=False, eq=False)
class Quadratic(BuiltIn):
    """The problem that `ising` and `qubo` return."""


def ising(couplings: Any, fields: ArrayLike | None = None) -> Quadratic:
    """Minimise `sum(J[i, j] * s[i] * s[j] for i < j) + h @ s` over spins of -1 and 1.

    Args:
        couplings: J, dense or SciPy sparse, and either symmetric or upper triangular.
            The diagonal is ignored.
        fields: h, one for each spin or one for all. The default is zero.

    Returns:
        The problem, for any optimiser.
    """
    from scipy import sparse

    couplings, fields = aligned(couplings=couplings, fields=fields)
    matrix = _matrix("couplings", couplings)
    upper, lower = sparse.triu(matrix, 1), sparse.tril(matrix, -1)
    if lower.nnz and abs(upper - lower.T).max() > 1e-6 * abs(lower).max():
        raise ValueError(
            "couplings must be symmetric or upper triangular, as each pair counts once: "
            "give J + J.T to use both triangles, or np.triu(J) to drop the lower one"
        )
    n = matrix.shape[0]
    linear = finite_array("fields", 0.0 if fields is None else fields)
    if linear.shape not in ((), (n,)):
        raise ValueError(f"fields has the shape {linear.shape}, but there are {n} spins")
    return _quadratic(upper, np.full(n, linear), low=-1)


def qubo(matrix: Any) -> Quadratic:
    """Minimise `x @ matrix @ x` over zeros and ones.

    Args:
        matrix: Square, and dense or SciPy sparse.

    Returns:
        The problem, for any optimiser.
    """
    from scipy import sparse

    matrix = _matrix("matrix", matrix)
    return _quadratic(sparse.triu(matrix + matrix.T, 1), matrix.diagonal(), low=0)


def _quadratic(upper: Any, fields: Floats, low: int) -> Quadratic:
    moves = _Flips((upper + upper.T).tocsr(), fields, low)
    data = digest(low, fields, *moves.couplings)
    return Quadratic(vectorized(moves.objective), moves.space, data=data, proposal=moves)


def _matrix(name: str, given: Any) -> Any:
    from scipy import sparse

    if not sparse.issparse(given):
        return sparse.csr_array(finite_array(name, square_array(name, given)))
    require_square(name, given.shape)
    matrix = sparse.csr_array(given, copy=True)
    if matrix.nnz:
        matrix.data = finite_array(f"{name}.data", matrix.data)
    matrix.eliminate_zeros()
    return matrix.astype(float)


def _by_rows(matrix: Any) -> tuple[Array, Array, Floats]:
    """Each row's start, then the columns and weights. The density alone decides the form."""
    n = matrix.shape[0]
    if 4 * matrix.nnz > n * n:
        return (
            np.arange(n + 1, dtype=np.uint64) * np.uint64(n),
            np.empty(0, np.uint32),
            matrix.toarray().ravel(),
        )
    matrix.sort_indices()
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data
