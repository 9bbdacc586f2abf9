"""One order for every optimiser: valid values first, then less violation, then lower cost.

A cost is a value times the problem's sign. NaN and +inf are not valid costs, and rank last.
"""

import math

import numpy as np

from streamopt.support.arrays import Floats, Ints
from streamopt.support.compilation import jitable, kernel


@jitable
def outranks(cost: float, violation: float, other_cost: float, other_violation: float) -> bool:
    """Whether the first candidate is strictly better than the other."""
    valid, other_valid = cost < math.inf, other_cost < math.inf
    if valid != other_valid:
        return valid
    if violation != other_violation:
        return violation < other_violation
    return cost < other_cost


@jitable
def best_first(values: Floats, violations: Floats, sign: float) -> Ints:
    """Indices from the best to the worst. Ties keep their order."""
    count = len(values)
    order, merged = np.empty(count, np.int64), np.empty(count, np.int64)
    for place in range(count):
        order[place] = place
    # A merge sort of its own, since Numba's takes no comparison and is slow to compile.
    width = 1
    while width < count:
        for begin in range(0, count, 2 * width):
            middle, end = min(begin + width, count), min(begin + 2 * width, count)
            left, right = begin, middle
            for place in range(begin, end):
                take_right = left == middle
                if not take_right and right < end:
                    i, j = order[right], order[left]
                    take_right = outranks(
                        sign * values[i], violations[i], sign * values[j], violations[j]
                    )
                merged[place] = order[right if take_right else left]
                right += take_right
                left += not take_right
        order, merged = merged, order
        width *= 2
    return order


ranked = kernel(best_first)
"""`best_first`, to call from Python."""


@kernel
def new_best(
    values: Floats, violations: Floats, sign: float, best_value: float, best_violation: float
) -> tuple[int, int]:
    """The index of the best value if it outranks the one given, else -1; and the count of NaN."""
    best, cost, violation = -1, sign * best_value, best_violation
    failures = 0
    for i in range(len(values)):
        failures += values[i] != values[i]
        if outranks(sign * values[i], violations[i], cost, violation):
            best, cost, violation = i, sign * values[i], violations[i]
    return best, failures
