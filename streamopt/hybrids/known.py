"""Read a table of earlier trials as evaluated points of a space."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamopt.core.population import Population
from streamopt.objectives.problem import Problem
from streamopt.support.inputs import as_array, as_frame


def known_points(problem: Problem, table: Any) -> Population:
    """The rows of a dict of columns or a data frame, less those that lie outside the space."""
    space = problem.space
    if (frame := as_frame(table)) is not None:
        table = frame.to_dict(as_series=False)
    names = space.names or [f"x{i}" for i in range(space.size)]
    if not isinstance(table, Mapping):
        raise TypeError(f"known must be a dict of columns or a data frame, not {type(table)}")
    # A conditional name has no column if it was never active.
    optional = {names[each.child] for each in getattr(space, "conditions", ())}
    if missing := [name for name in (*names, "value") if name not in (*table, *optional)]:
        raise ValueError(f"known lacks the columns {missing}: it has {list(table)}")
    values = as_array("known's values", table["value"]).astype(float)
    violations = as_array("known's violations", table.get("violation", np.zeros(len(values))))
    names = [name for name in names if name in table]
    columns = [list(table[name]) for name in names]
    if {values.shape, violations.shape, *((len(each),) for each in columns)} != {(len(values),)}:
        raise ValueError("known's columns must have one length, and one value in each row")
    genes, kept, refusal = [], [], None
    for i, row in enumerate(zip(*columns, strict=True)):
        try:
            candidate = dict(zip(names, row, strict=True)) if space.names else row
            genes.append(space.encode(candidate, f"row {i} of known"))
            kept.append(i)
        except (ValueError, TypeError) as error:
            refusal = error
    if refusal and not kept:
        raise refusal
    violations = np.fmin(np.maximum(violations, 0.0), np.inf)
    rows = np.reshape(genes, (len(kept), space.size))
    return Population(rows, values[kept], violations[kept], problem.maximize)
