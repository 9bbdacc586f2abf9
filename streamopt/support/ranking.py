"""One order for every optimiser: valid values first, then less violation, then lower cost.

A cost is a value times the problem's sign. NaN and +inf are not valid costs, and rank last.
"""

import math

import numpy as np

from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.compilation import jitable, kernel

_FEW = 128  # Up to here, counting each one's betters, which vectorises, is quicker than merging.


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
    by_cost_alone = count <= _FEW
    for place in range(count):
        order[place] = place
        by_cost_alone &= violations[place] == 0 and sign * values[place] < math.inf
    if by_cost_alone:
        for i in range(count):
            cost, place = sign * values[i], 0
            for j in range(count):
                place += (sign * values[j] < cost) | ((sign * values[j] == cost) & (j < i))
            order[place] = i
        return order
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


@kernel
def ranked(values: Floats, violations: Floats, sign: float) -> Ints:
    """`best_first`, to call from Python. It shares the compiled jitable with other kernels."""
    return best_first(values, violations, sign)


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
) -> tuple[Array, Floats, Floats] | None:
    """The best `count` of two populations, of which the rivals lose ties.

    Rivals that survived before are in order already. If these are not, it gives None.
    """
    for k in range(1, len(rival_genes)):
        cost, earlier = sign * rival_values[k], sign * rival_values[k - 1]
        if outranks(cost, rival_violations[k], earlier, rival_violations[k - 1]):
            return None
    order, count = best_first(values, violations, sign), min(count, len(genes) + len(rival_genes))
    kept = np.empty((count, genes.shape[1]), genes.dtype)
    kept_values, kept_violations = np.empty(count), np.empty(count)
    k = 0  # The next rival.
    for place in range(count):
        i = order[place - k] if place - k < len(order) else -1
        if i < 0 or (
            k < len(rival_genes)
            and outranks(
                sign * rival_values[k], rival_violations[k], sign * values[i], violations[i]
            )
        ):
            kept_values[place], kept_violations[place] = rival_values[k], rival_violations[k]
            _copy_row(rival_genes, k, kept, place)
            k += 1
        else:
            kept_values[place], kept_violations[place] = values[i], violations[i]
            _copy_row(genes, i, kept, place)
    return kept, kept_values, kept_violations


@jitable(forceinline=True, allocates=False)
def _copy_row(source: Array, row: int, target: Array, place: int) -> None:
    """A slice would cost more than a short row's copy."""
    for j in range(source.shape[1]):
        target[place, j] = source[row, j]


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
