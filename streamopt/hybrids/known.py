"""Read a table of earlier trials as evaluated points of a space."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from streamopt.core.population import Population
from streamopt.objectives.problem import Problem
from streamopt.objectives.store import stored_form
from streamopt.pipeline.tables import OWN_COLUMNS, column_name
from streamopt.spaces.dimensions import Choice
from streamopt.support.inputs import as_array, as_frame


def known_points(problem: Problem, table: Any) -> Population:
    """The rows of a dict of columns or a data frame, less those that lie outside the space."""
    space: Any = problem.space
    if (frame := as_frame(table)) is not None:
        table = frame.to_dict(as_series=False)
    if not isinstance(table, Mapping):
        raise TypeError(
            f"known must be a dict of columns or a data frame, not {type(table)}: "
            "read a store with so.trials(path)"
        )
    names = space.names or [f"x{i}" for i in range(space.size)]
    headings = {name: column_name(name, OWN_COLUMNS) for name in names}
    # A conditional name has no column if it was never active.
    optional = {headings[names[each.child]] for each in getattr(space, "conditions", ())}
    if missing := [h for h in (*headings.values(), "value") if h not in (*table, *optional)]:
        raise ValueError(f"known lacks the columns {missing}: it has {list(table)}")
    values = as_array("known's values", table["value"]).astype(float)
    violations = as_array("known's violations", table.get("violation", np.zeros(len(values))))
    columns = {name: list(table[heading]) for name, heading in headings.items() if heading in table}
    shapes = {values.shape, violations.shape, *((len(each),) for each in columns.values())}
    if shapes != {(len(values),)}:
        raise ValueError("known's columns must have one length, and one value in each row")
    for name, dimension in zip(names, space.dimensions if space.names else (), strict=False):
        if isinstance(dimension, Choice) and name in columns:
            columns[name] = [_as_option(dimension, cell) for cell in columns[name]]
    genes, refusals = {}, []
    for i, row in enumerate(zip(*columns.values(), strict=True)):
        try:
            candidate = dict(zip(columns, row, strict=True)) if space.names else row
            genes[i] = space.encode(candidate, f"row {i} of known")
        except (ValueError, TypeError) as error:
            refusals.append(error)
    if refusals and not genes:
        raise refusals[0]
    if refusals:
        warnings.warn(
            f"{len(refusals)} of {len(values)} rows are left out: {refusals[0]}", stacklevel=2
        )
    kept, violations = list(genes), np.fmin(np.maximum(violations, 0.0), np.inf)
    rows = np.reshape(list(genes.values()), (len(kept), space.size))
    return Population(rows, values[kept], violations[kept], problem.maximize)


def _as_option(choice: Choice, cell: Any) -> Any:
    """The one option that a store or a text file would give back as `cell`, or else `cell`."""
    if choice.index(cell) is not None:
        return cell
    # A column of whole numbers with gaps is read as floats.
    texts = {str(cell), str(cell).removesuffix(".0"), str(stored_form(cell))}
    if isinstance(cell, float) and cell != cell:
        texts = {"", "None", "NA", "null", "nan"}
    found = [each for each in choice.options if texts & {str(each), str(stored_form(each))}]
    return found[0] if len(found) == 1 else cell
