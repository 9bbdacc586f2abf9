"""The geometric median, or Fermat-Weber point: a small continuous problem."""

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.objectives.problem import Problem
from streamopt.problems.tables import point_rows
from streamopt.support.arrays import Floats, digest, read_only


@attrs.frozen(slots=False, eq=False)
class Median(Problem):
    """The problem that `geometric_median` returns."""

    points: Floats = attrs.field(kw_only=True, repr=False)


class _DistanceSum:
    def __init__(self, points: Floats) -> None:
        self.columns = points.T.copy()

    def __call__(self, centre: ArrayLike) -> float:
        offsets = self.columns - np.asarray(centre)[:, None]
        return float(np.sqrt((offsets * offsets).sum(axis=0)).sum())


def geometric_median(points: ArrayLike) -> Median:
    """Find the point with the least sum of distances to `points`, in their bounding box.

    Args:
        points: One row of coordinates for each.

    Returns:
        The problem, for any optimiser.
    """
    rows = read_only(point_rows(points))
    box = np.column_stack([rows.min(axis=0), rows.max(axis=0)])
    return Median(_DistanceSum(rows), box, data=digest("median", rows), points=rows)
