"""How a population is held: one row of genes for each individual."""

import numpy as np

from streamopt.spaces.box import Bits, Box
from streamopt.spaces.permutation import Permutation
from streamopt.spaces.space import Space
from streamopt.support.arrays import Array, Floats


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
