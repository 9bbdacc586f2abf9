"""Let a run outlive an objective that sometimes raises."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from streamopt.objectives.calling import Objective, Outcome, as_objective, picked

Exceptions: TypeAlias = type[Exception] | tuple[type[Exception], ...]


def tolerant(function: Callable[[Any], Any], exceptions: Exceptions = Exception) -> Objective:
    """Rank a candidate last if it raises one of `exceptions`, and count it in `failures`.

    The first exception of each type is logged as a warning, with its traceback. Ctrl-C, a
    result that is no number, and a broken executor still end the run.

    Args:
        function: The objective, or a constraint.
        exceptions: An exception class, or a tuple of them.

    Returns:
        The wrapped function.

    >>> tolerant(lambda x: 1 / int(x[0]), ZeroDivisionError)([0])
    nan
    """
    kinds = exceptions if isinstance(exceptions, tuple) else (exceptions,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise TypeError(f"exceptions must be an exception class or a tuple of them: {exceptions!r}")
    return as_objective(function).with_layer(_Tolerance(kinds))


class _Tolerance:
    depth = 3

    def __init__(self, exceptions: Exceptions) -> None:
        self.exceptions = exceptions
        self.reported: set[type] = set()

    def outcomes(self, inner: Objective, candidates: Any) -> Generator[Outcome, None, None]:
        with closing(inner.outcomes(candidates)) as outcomes:
            for indices, values in outcomes:
                if not isinstance(values, self.exceptions):
                    yield indices, values
                elif len(indices) == 1:
                    self._report(values)
                    yield indices, np.array([np.nan])
                else:
                    # Only the candidates at fault may fail, however they were batched.
                    middle = len(indices) // 2
                    for half in (indices[:middle], indices[middle:]):
                        for places, found in self.outcomes(inner, picked(candidates, half)):
                            yield [half[place] for place in places], found

    def _report(self, error: Exception) -> None:
        if type(error) not in self.reported:
            self.reported.add(type(error))
            logging.getLogger("streamopt").warning(
                "a candidate ranks last after %r; more of this type are only counted",
                error,
                exc_info=error,
            )
