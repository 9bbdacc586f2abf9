"""How a user's function is called, and how what it returns is checked."""

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import islice
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from streamopt.objectives.results import Result, packed
from streamopt.spaces.dimensions import as_column
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, stacked
from streamopt.support.compilation import is_compiled, jit, per_callbacks
from streamopt.support.inputs import as_array, in_order
from streamopt.support.numba_internals import return_type
from streamopt.support.values import brief, frozen

Function: TypeAlias = Callable[[Any], Any]
"""A function of one candidate: an array, or a dict for a named space."""

Outcome: TypeAlias = tuple[list[int], Array | Exception]
"""The indices of some candidates, with their results or the exception that they raised."""

_NUMBERS = frozenset({float, int, np.float64, np.float32, np.int64})
"""The usual types of a result, which need no check."""


class BadResult(TypeError):
    """A function returned something other than numbers. No wrapper retries or tolerates it."""


class Layer(Protocol):
    """One change to how an objective is called. Layers apply by `depth`, lowest innermost."""

    @property
    def depth(self) -> int: ...

    def outcomes(self, inner: "Objective", candidates: Any) -> Generator[Outcome, None, None]:
        """Every candidate's outcome, each as soon as it is known."""


@attrs.frozen(slots=False)
class Objective:
    """A function with the wrappers put on it. Their order of writing does not matter."""

    function: Function
    vectorized: bool = False
    layers: tuple[Layer, ...] = ()
    role: str = "objective"

    @property
    def name(self) -> str:
        return f"the {self.role} {getattr(self.function, '__name__', None) or brief(self.function)}"

    @property
    def direct(self) -> bool:
        """Whether a candidate may be passed straight to `function`."""
        return not self.vectorized and not self.layers

    def with_layer(self, layer: Layer) -> "Objective":
        others = [other for other in self.layers if other.depth != layer.depth]
        layers = sorted([*others, layer], key=lambda each: each.depth)
        return attrs.evolve(self, layers=tuple(layers))

    def __call__(self, candidate: Any) -> Any:
        """The value of one candidate. A vectorised function takes rows as it did unwrapped."""
        if self.vectorized and np.ndim(candidate) == 2:
            return self.many(np.array(candidate))
        one = [dict(candidate)] if isinstance(candidate, dict) else np.array(candidate)[None]
        value = self.many(one)[0]
        return value if np.ndim(value) or isinstance(value, Result) else float(value)

    def at(self, space: Space, genes: Array) -> Array:
        """`many` for rows of genes."""
        if self._is_plain:
            return self._one_by_one(space.decode(genes), genes, space)
        if self.vectorized and not self.layers:
            return self._all_at_once(space.columns(genes), len(genes))
        return self.many(self.candidates(space, genes))

    def candidates(self, space: Space, genes: Array) -> Any:
        """Rows of genes as the wrappers get them."""
        if self.vectorized and space.names is not None:
            return _as_rows(space.columns(genes))
        return space.decode(genes)

    def many(self, candidates: Any) -> Array:
        """Floats of shape (n,) or (n, m), or n objects if any is a `Result`.

        The function may spoil `candidates`.
        """
        if self.layers:
            return self._gathered(candidates)
        if self.vectorized:
            return self._all_at_once(_as_columns(candidates), len(candidates))
        if self._is_compiled and isinstance(candidates, np.ndarray):
            loop = _compiled_loop(self.function, candidates.dtype.char)
            if loop is not None:
                return self._compiled(loop, candidates)
        return self._one_by_one(_copies(candidates), candidates)

    def outcomes(self, candidates: Any) -> Generator[Outcome, None, None]:
        if self.layers:
            yield from self.layers[-1].outcomes(self._inner, candidates)
            return
        everyone = list(range(len(candidates)))
        for indices in [everyone] if self.vectorized else ([index] for index in everyone):
            yield indices, self.attempt(picked(candidates, indices))

    def attempt(self, candidates: Any) -> Array | Exception:
        try:
            return self.many(candidates)
        except BadResult:
            raise
        except Exception as error:
            return error

    def checked(self, result: Any) -> Any:
        """One result as a float, or as an array if it holds several numbers, or a `Result`."""
        if type(result) in _NUMBERS:
            return float(result)
        if type(result) is np.ndarray and result.dtype == np.float64 and result.size != 1:
            return result.flatten()
        if isinstance(result, Result) and self.role != "constraint":
            constraints = self._as_numbers(result.constraints, as_constraints=True).ravel()
            extras = {name: frozen(each) for name, each in result.extras.items()}
            value = result.value if type(result.value) is float else self._as_numbers(result.value)
            return Result(self.checked(value), constraints, **extras)
        values = self._as_numbers(result)
        return float(values.item()) if values.size == 1 else values.ravel()

    def blame(self, error: BaseException, candidate: Any) -> None:
        """Note on `error` which candidate caused it, with every digit."""
        shown = candidate.tolist() if isinstance(candidate, np.ndarray) else candidate
        error.add_note(f"raised by {self.name} at the candidate {shown!r:.2000}")

    def widened(self, columns: Floats) -> Floats:
        """Columns of constraints. A batch that failed throughout gets as many as others had."""
        (widths := self._widths).add(columns.shape[1])
        if len(widths) > 1 and np.isnan(columns).all():
            return np.full((len(columns), max(widths)), np.nan)
        return columns

    @functools.cached_property
    def row_lengths(self) -> set[int]:
        """How many values, and how many constraints, a vectorised function has given for a row."""
        return set()

    @functools.cached_property
    def layout(self) -> dict[str, bool]:
        """Whether a batch that was not square has shown, in this run, that candidates are rows."""
        return {}

    @functools.cached_property
    def _widths(self) -> set[int]:
        return set()

    @functools.cached_property
    def _is_compiled(self) -> bool:
        return is_compiled(self.function)

    @functools.cached_property
    def _is_plain(self) -> bool:
        return self.direct and not self._is_compiled

    @functools.cached_property
    def _inner(self) -> "Objective":
        return attrs.evolve(self, layers=self.layers[:-1])

    def _gathered(self, candidates: Any) -> Floats:
        results: list[Any] = [None] * len(candidates)
        with closing(self.outcomes(candidates)) as outcomes:
            for indices, values in outcomes:
                if isinstance(values, Exception):
                    raise values
                for index, value in zip(indices, values, strict=True):
                    results[index] = value
        return self._stacked(results)

    def _one_by_one(self, copies: Any, originals: Any, space: Space | None = None) -> Array:
        """An error names the candidate as it was: one of `originals`, which `space` may decode."""
        function, all_floats = self.function, True
        results: list[Any] = []
        try:
            # Left to itself, iterating over an array ends by raising an exception, which is slow.
            for candidate in islice(copies, len(copies)):
                result = function(candidate)
                if not isinstance(result, float):
                    result, all_floats = self.checked(result), False
                results.append(result)
        except Exception as error:
            self.blame(
                error, (originals if space is None else space.decode(originals))[len(results)]
            )
            raise
        return np.fromiter(results, float, len(results)) if all_floats else self._stacked(results)

    def _stacked(self, results: list[Any]) -> Array:
        try:
            return packed(results)
        except ValueError as error:
            raise BadResult(f"{self.name} returned {error}") from None

    def _all_at_once(self, candidates: Any, count: int) -> Floats:
        # A square batch or result would hide a function that has a candidate in each column.
        is_square = isinstance(candidates, np.ndarray) and 1 < count == candidates.shape[1]
        is_square = is_square and not self.layout
        if (is_square or (count > 1 and count in self.row_lengths)) and self.role != "constraint":
            half = count // 2
            first = self._all_at_once(_rows(candidates, slice(half)), half)
            second = self._all_at_once(_rows(candidates, slice(half, None)), count - half)
            alike = first.dtype == second.dtype
            return stacked(first, second) if alike else self._stacked([*first, *second])
        try:
            result = self.function(candidates)
        except Exception as error:
            error.add_note(f"raised by {self.name}, given {count} candidates: {brief(candidates)}")
            raise
        if isinstance(result, Result) and self.role != "constraint":
            return self.split(result, count)
        values = self._one_row_each(result, count)
        if not is_square:
            self.layout["confirmed"] = True
        is_unsure = is_square or values.shape == (count, count)
        if is_unsure and self.role == "constraint" and not self._widths:
            # A constraint's calls are not counted, so one more can confirm its layout for good.
            self._all_at_once(_rows(candidates, slice(1)), 1)
        return values

    def split(self, result: Result, count: int) -> Array:
        """A `Result` for each candidate, from one of columns."""
        values, limits = self._one_row_each(result.value, count), result.constraints
        if isinstance(limits, list | tuple) and not limits:
            excesses = np.empty((count, 0))
        else:
            limits = tuple(limits) if isinstance(limits, list) else limits
            excesses = self._one_row_each(limits, count, as_constraints=True).reshape(count, -1)
        extras: list[dict[str, Any]] = [{} for _ in range(count)]
        for name, column in result.extras.items():
            if isinstance(column, str | dict) or not np.iterable(column):
                column = [column] * count
            if len(listed := list(frozen(in_order(name, column)))) != count:
                raise BadResult(f"{self.name} gave {len(listed)} of {name} for {count} candidates")
            for row, each in zip(extras, listed, strict=True):
                row[name] = each
        return packed([Result(values[i], excesses[i], **extras[i]) for i in range(count)])

    def _one_row_each(self, result: Any, count: int, as_constraints: bool = False) -> Floats:
        values = self._as_numbers(in_order("a vectorized result", result), as_constraints)
        if values.shape == (count,):
            return values
        if isinstance(result, tuple):  # As in `return f1, f2`: a column for each.
            values = values.T.copy()
        if values.ndim != 2 or len(values) != count:
            raise BadResult(
                f"{self.name} is vectorized, so it must return an array with one row for each of "
                f"the {count} candidates, but it returned {brief(result)} (shape {values.shape})"
            )
        self.row_lengths.add(values.shape[1])
        return values[:, 0].copy() if values.shape[1] == 1 else values

    def _compiled(self, loop: Callable[..., Floats], candidates: Array) -> Floats:
        try:
            return loop(candidates)
        except Exception:
            # Compiled code cannot add a note, so meet the same error again from Python.
            self._one_by_one(candidates.copy(), candidates)
            raise

    def _as_numbers(self, result: Any, as_constraints: bool = False) -> Floats:
        """A private float copy, since the function may reuse its output."""
        if type(result) is np.ndarray and result.dtype.kind in "fiu":
            return result.astype(np.float64, order="C")
        parts = result if isinstance(result, (list, tuple)) else [result]
        if _NUMBERS.issuperset(map(type, parts)):
            return np.array(result, float)
        try:
            values = as_array("it", result)
            if values.dtype.kind == "c" or any(part is None for part in parts):
                raise TypeError
        except (TypeError, ValueError):
            advice = ": for more, return so.Result(value, name=...)" if len(parts) > 1 else ""
            raise BadResult(
                f"{self.name} must return a number, but it returned {brief(result)}{advice}"
            ) from None
        if (as_constraints or self.role == "constraint") and any(map(_is_truth, parts)):
            raise BadResult(
                f"{self.name} returned {brief(result)}, but a constraint must say how far off a "
                "candidate is: for x[0] >= 1 write 1 - x[0], which is at most 0 where it holds"
            )
        return values.astype(np.float64, order="C")


def as_objective(function: Any, role: str = "objective") -> Objective:
    if isinstance(function, Objective):
        return function if function.role == role else attrs.evolve(function, role=role)
    return Objective(checks.function(f"the {role}", function), role=role)


def vectorized(function: Function) -> Objective:
    """Mark a function that takes many candidates, one in each row, and returns a value for each.

    On a named space it takes a dict of columns. For several values each, it returns an array with
    one row for each candidate, or a tuple of columns. Where a name is inactive, its column holds
    NaN, or None for a choice.

    Args:
        function: The objective, or a constraint.

    Returns:
        The wrapped function.

    >>> sphere = vectorized(lambda rows: (rows**2).sum(axis=1))
    >>> sphere([3.0, 4.0])
    25.0
    """
    return attrs.evolve(as_objective(function), vectorized=True)


def picked(candidates: Any, indices: list[int]) -> Any:
    """Copies of some of the candidates."""
    if isinstance(candidates, np.ndarray):
        return candidates[indices]
    return [dict(candidates[index]) for index in indices]


def _copies(candidates: Any) -> Any:
    return candidates.copy() if isinstance(candidates, np.ndarray) else [*map(dict, candidates)]


def _rows(candidates: Any, rows: slice) -> Any:
    if isinstance(candidates, np.ndarray):
        return candidates[rows]
    return {key: column[rows] for key, column in candidates.items()}


def _as_rows(columns: dict[str, Array]) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _is_truth(value: Any) -> bool:
    return not isinstance(value, float) and np.asarray(value).dtype.kind == "b"


def _as_columns(candidates: Any) -> Any:
    if isinstance(candidates, np.ndarray):
        return candidates
    return {key: as_column([row[key] for row in candidates]) for key in candidates[0]}


@per_callbacks
def _compiled_loop(function: Any, dtype: str) -> Callable[..., Floats] | None:
    """A loop over rows with `function` compiled in, or None unless it returns plain numbers."""
    import numba

    row = numba.from_dtype(np.dtype(dtype))[::1]
    kind = return_type(function, row)
    scalar = numba.types.Float | numba.types.Integer

    def one_each(candidates: Array) -> Floats:
        values = np.empty(len(candidates))
        scratch = np.empty(candidates.shape[1], candidates.dtype)
        for i in range(len(candidates)):
            for j in range(len(scratch)):
                scratch[j] = candidates[i, j]
            values[i] = function(scratch)
        return values

    def several_each(candidates: Array) -> Floats:
        values = np.empty((len(candidates), 0))
        for i in range(len(candidates)):
            result = function(candidates[i].copy())
            if i == 0:
                values = np.empty((len(candidates), len(result)))
            if len(result) != values.shape[1]:
                raise TypeError("the function returned different numbers of values by turns")
            for j in range(len(result)):
                values[i, j] = result[j]
        return values

    if isinstance(kind, scalar):
        return jit(one_each, cache=False)
    is_vector = isinstance(kind, numba.types.UniTuple) or getattr(kind, "ndim", None) == 1
    if is_vector and isinstance(getattr(kind, "dtype", None), scalar):
        loop = jit(several_each, cache=False)
        return lambda rows: values if (values := loop(rows)).shape[1] != 1 else values.ravel()
    return None
