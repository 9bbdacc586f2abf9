"""The rows that an online fit holds: a uniform sample of all so far, in their order of arrival."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from streamopt.mixtures.categories import Parsed
from streamopt.mixtures.densities import factorised
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.tables import RowBlock
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.values import FrozenDict

Held: TypeAlias = tuple[Floats, Floats, Mapping[str, Sequence[Any]]]
"""Numeric rows, their weights, and by name the values in the other columns."""

_CHANCE = 2.5  # A Brownian bridge strays so far once in 100,000 times.


def taken(table: Parsed, weights: Floats, places: Array) -> Held:
    """Some rows of a batch, as a checkpoint can hold them: with None for every kind of gap."""
    values = {}
    for name, own in table.layout.categories.items():
        plain, column = dict(zip(own, own, strict=True)), table.values[name]
        values[name] = tuple(plain.get(column[at]) for at in places.tolist())
    weights = weights[places] if len(weights) else np.ones(len(places))
    return read_only(table.rows[places]), read_only(weights), FrozenDict(values)


def joined(parts: Sequence[Held]) -> Held:
    rows, weights, values = zip(*parts, strict=True)
    columns = {name: tuple(itertools.chain(*(each[name] for each in values))) for name in values[0]}
    return read_only(np.concatenate(rows)), read_only(np.concatenate(weights)), FrozenDict(columns)


def is_ordered(held: Held, mixture: Mixture, units: Floats) -> bool:
    """Whether early rows differ from late ones, in a column or in how `mixture` explains them.

    In a random order, a running sum of standard scores is a Brownian bridge: the CUSUM test.
    """
    rows, weights, values = held
    block = RowBlock(0, rows, weights, codes=mixture.layout.codes(values)).weighty()
    has_missing = bool(np.isnan(rows).any())
    series = np.vstack([block.rows.T, *factorised(mixture, units, has_missing)[0].posterior(block)])
    is_known = np.isfinite(series)
    series[~is_known] = 0
    series -= series.sum(axis=1, keepdims=True) / is_known.sum(axis=1, keepdims=True).clip(1)
    series *= is_known
    series -= series.mean(axis=1, keepdims=True)  # Or a constant's rounding would add up.
    reach = abs(series.cumsum(axis=1)).max(axis=1, initial=0)
    return bool((reach > _CHANCE * np.linalg.norm(series, axis=1)).any())
