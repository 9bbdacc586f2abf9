"""Coordinates whose genes count rungs: those with a step, and integers on a log scale.

Such a gene is whole, so every algorithm already knows how to search it.
"""

import math
from decimal import Decimal

import numpy as np

from streamopt.spaces.dimensions import Choice, Dimension, Integer
from streamopt.support.arrays import Bools, Floats

_NEAR = 1e-3  # The share of a step by which a value, such as a float32, may miss it.
_RUNGS = 8  # For the largest integer on a log scale, so that neighbours get nearly equal shares.


class Steps:
    """The values `low`, `low + step` and so on, as far as `high`."""

    def __init__(self, low: float, high: float, step: float) -> None:
        self.low, self.high, self.step = low, high, step
        self.top = math.floor((high - low) / step + 1e-9)  # 0.3 / 0.1 is just under 3.
        places = max(-int(Decimal(repr(each)).as_tuple().exponent) for each in (low, step))
        # Rounding gives 0.3 for three steps of 0.1, if the numbers are short decimals.
        self.places = places if places < 15 - math.log10(max(-low, high, 1)) else None

    def unrounded(self, genes: Floats) -> Floats:
        return self.low + self.step * genes

    def values(self, genes: Floats) -> Floats:
        values = self.unrounded(genes)
        if self.places is not None:
            values = values.round(self.places) + 0.0
        return np.minimum(values, self.high)

    def genes(self, values: Floats) -> Floats:
        genes: Floats = np.rint((values - self.low) / self.step).clip(0, self.top)
        return genes + 0.0

    def holds(self, values: Floats) -> Bools:
        return abs(self.values(self.genes(values)) - values) <= _NEAR * self.step


class LogIntegers:
    """Rungs that are even in the logarithm, and so close that each integer has several."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high, self.density = low, high, _RUNGS * (high + 0.5)
        # From half below to half above, so that the end integers get their full share.
        self.top = math.floor(self.density * math.log((high + 0.5) / (low - 0.5))) * (low < high)

    def unrounded(self, genes: Floats) -> Floats:
        return (self.low - 0.5) * np.exp(genes / self.density)

    def values(self, genes: Floats) -> Floats:
        return np.minimum(np.maximum(np.rint(self.unrounded(genes)), self.low), self.high)

    def genes(self, values: Floats) -> Floats:
        return np.rint(self.density * np.log(values / (self.low - 0.5))).clip(0, self.top)

    def holds(self, values: Floats) -> Bools:
        return np.equal(values, np.rint(values))


def ladder_of(dimension: Dimension) -> Steps | LogIntegers | None:
    if isinstance(dimension, Choice):
        return None
    if dimension.step is not None:
        return Steps(dimension.low, dimension.high, dimension.step)
    is_log_integer = dimension.log and isinstance(dimension, Integer)
    return LogIntegers(dimension.low, dimension.high) if is_log_integer else None
