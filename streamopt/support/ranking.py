"""One order for every optimiser: valid values first, then less violation, then lower cost.

A cost is a value times the problem's sign. NaN and +inf are not valid costs, and rank last.
"""

import math

import numpy as np

from streamopt.support.arrays import Array, Floats, Ints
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
            if middle < end:
                i, j = order[middle], order[middle - 1]
                if not outranks(sign * values[i], violations[i], sign * values[j], violations[j]):
                    middle = right = end  # In order already, as survivors are: only copy them.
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
def best_of_both(
    genes: Array,
    values: Floats,
    violations: Floats,
    rival_genes: Array,
    rival_values: Floats,
    rival_violations: Floats,
    sign: float,
    count: int,
) -> tuple[Array, Floats, Floats]:
    """The best `count` of two populations. Only the survivors' genes are copied."""
    ours, total = len(values), len(values) + len(rival_values)
    all_values, all_violations = np.empty(total), np.empty(total)
    for i in range(total):
        all_values[i] = values[i] if i < ours else rival_values[i - ours]
        all_violations[i] = violations[i] if i < ours else rival_violations[i - ours]
    order, count = best_first(all_values, all_violations, sign), min(count, total)
    kept = np.empty((count, genes.shape[1]), genes.dtype)
    kept_values, kept_violations = np.empty(count), np.empty(count)
    for place in range(count):
        i = order[place]
        kept_values[place], kept_violations[place] = all_values[i], all_violations[i]
        row = genes[i] if i < ours else rival_genes[i - ours]
        for j in range(len(row)):
            kept[place, j] = row[j]
    return kept, kept_values, kept_violations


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
