"""Name the twelve numbers that a version 1 checkpoint holds as a root finder's state."""

from typing import Any

import numpy as np

from streamopt.core.record import assembled
from streamopt.roots.state import INF, NAN, Bracket, Growth, OpenState, State, record_type

_SHARED = ("code", "x", "best", "f_best", "other", "f_other", "moved", "count", "improved")
_STATES: dict[str, type[State]] = {
    **dict.fromkeys(("bisection", "brent", "chandrupatla", "newton in a bracket"), Bracket),
    **dict.fromkeys(("newton", "secant"), OpenState),
    "grow_bracket": Growth,
}


def named_state(algorithm: str, saved: Any) -> Any:
    """Today's `state`, from a tuple for one equation or a table with a row for each."""
    if (kind := _STATES.get(algorithm)) is None or not len(saved):
        return saved  # A user's own, or that of a batch which has ended.
    table = np.atleast_2d(saved)
    states = np.zeros(len(table), record_type(kind, table.dtype))
    for name, column in _columns(kind, table).items():
        states[name] = column if states[name].dtype.kind == "c" else np.real(column)
    if isinstance(saved, tuple):
        return assembled(kind, dict(zip(states.dtype.names or (), states.item(), strict=True)))
    return states.view(np.uint8)


def _columns(kind: type[State], table: Any) -> dict[str, Any]:
    shared = dict(zip(_SHARED, table.T, strict=False))
    first, second, third = table.real.T[len(_SHARED) :]
    if kind is Bracket:
        return shared | {"height": first, "level": second, "hole": third, "slope": INF}
    if kind is Growth:
        own = {"guess": first, "stride": shared["moved"], "limit": second, "other_limit": third}
        return shared | own
    enclosed = first < 0  # A negated height marked a stall, after which the slots were a bracket's.
    return shared | {
        "enclosed": enclosed,
        "slope": INF,
        "height": abs(first),
        "f_other": np.where(enclosed, shared["f_other"], NAN),
        "level": np.where(enclosed, second, NAN),
        "hole": np.where(enclosed, third, NAN),
        "anchor": np.where(enclosed, NAN, shared["f_other"]),
        "outward": np.where(enclosed, 0, second),
        "setbacks": np.where(enclosed, 0, third),
    }
