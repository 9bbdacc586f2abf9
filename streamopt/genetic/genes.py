"""How a population is held: one row of genes for each individual."""

from typing import Any

import numpy as np

from streamopt.core.arrays import Array, Floats, Ints, read_only
from streamopt.core.compilation import kernel, rule
from streamopt.core.draws import bits, new_source
from streamopt.core.spaces import Bits, Box, Permutation, Space

LOW, HIGH, DISCRETE, CATEGORICAL = range(4)
"""The rows of `Box.limits`."""


def gene_type(space: Space) -> type:
    """Breeding is mostly copying, so genes are held in a narrow type where the space allows."""
    if type(space) is Permutation:
        return np.uint16 if space.size <= 2**16 else np.uint32
    return np.uint8 if type(space) is Bits else np.float64


def widened(genes: Array) -> Array:
    """A copy on which a user's arithmetic does not overflow."""
    return genes.astype(np.result_type(genes, np.int64))


def encoding(space: Space) -> str:
    """The kind of space, which decides the operators that fit it."""
    if not isinstance(space, Box):
        return "permutations"
    if space.discrete.all() and (space.low == 0).all() and (space.high == 1).all():
        return "bits"
    return "choices" if space.categorical.all() else "numbers"


@rule(forceinline=True, _nrt=False)
def snapped(gene: float, limits: Floats, j: int) -> float:
    """`Box.snapped` for gene `j`, in a kernel."""
    whole, low, high = np.rint(gene) + 0.0, limits[LOW, j], limits[HIGH, j]
    gene = whole if limits[DISCRETE, j] else gene
    gene = low if gene < low else gene
    return float(high if gene > high else gene)


def given_genes(x0: Any, space: Space) -> Array:
    """The genes of no candidate, of one, or of several."""
    if x0 is None:
        x0 = []
    elif hasattr(x0, "columns"):
        named = isinstance(space, Box) and space.names is not None
        columns = {name: list(x0[name]) for name in x0.columns}
        rows = zip(*columns.values(), strict=True)
        x0 = [dict(zip(columns, row, strict=True)) if named else row for row in rows]
    if hasattr(x0, "keys") or not np.iterable(x0) or any(map(np.isscalar, x0 := list(x0))):
        genes = [space.encode(x0)]
    else:
        genes = [space.encode(each, f"x0[{i}]") for i, each in enumerate(x0)]
    return read_only(np.array(genes, gene_type(space)).reshape(-1, space.size))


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


def gene_radii(space: Space) -> Floats:
    """Half the range of each gene, or 0 where genes are only equal or unequal."""
    if not isinstance(space, Box):
        return np.zeros(space.size)
    return np.where(space.categorical, 0.0, space.high / 2 - space.low / 2)


def mean_distance(genes: Array, radii: Floats) -> float:
    """Gower's distance, from 0 to 1, averaged over all pairs of rows in n log n time."""
    count = len(genes)
    if count < 2:
        return 0.0
    columns = np.sort(genes, axis=0) / 2
    gaps, ordered = np.diff(columns, axis=0), radii > 0
    below = np.arange(1, count)
    # A gap between sorted neighbours lies within every pair that has a member on each side.
    total = ((below * (count - below)) @ (gaps[:, ordered] / radii[ordered])).sum()
    # Each member differs from all those before its own run of equals.
    total += np.maximum.accumulate(below[:, None] * (gaps[:, ~ordered] > 0), axis=0).sum()
    return float(total / (count * (count - 1) / 2 * len(radii)))
