"""What holds between each snapshot and the next, as predicates for the `invariant` stage."""

import math

import numpy as np

from streamopt.core.snapshot import Snapshot
from streamopt.mixtures import EMSnapshot
from streamopt.roots import RootSnapshot
from streamopt.support.ranking import outranks


def never_worsens(before: Snapshot, after: Snapshot) -> bool:
    """The invariant of an optimiser: no earlier best outranks a later one.

    Args:
        before: A snapshot.
        after: The next.

    Returns:
        Whether it holds.
    """
    sign = after.run.sign
    return not outranks(
        sign * before.best_value, before.violation, sign * after.best_value, after.violation
    ) and (math.isnan(before.best_value) or not math.isnan(after.best_value))


def never_widens(before: RootSnapshot, after: RootSnapshot) -> bool:
    """The invariant of a root finder: each bracket lies within the one before.

    Args:
        before: A snapshot.
        after: The next.

    Returns:
        Whether it holds.
    """
    return not np.any((after.lower < before.lower) | (after.upper > before.upper))


def never_loses_likelihood(before: EMSnapshot, after: EMSnapshot) -> bool:
    """The invariant of EM: `current_value` falls by no more than rounding.

    A step that reseeds a mixture's component is no EM step, and is excused.

    Args:
        before: A snapshot.
        after: The next.

    Returns:
        Whether it holds.
    """
    if getattr(before, "reseedings", 0) != getattr(after, "reseedings", 0):
        return True
    return after.current_value >= before.current_value - 1e-10 * (1 + abs(before.current_value))
