"""How a user's function is called, and how what it returns is checked."""

import functools
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from streamopt.spaces.dimensions import as_column
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, stacked
from streamopt.support.compilation import is_compiled, jit, per_callbacks
from streamopt.support.inputs import as_array, in_order
from streamopt.support.numba_internals import return_type
from streamopt.support.values import brief

Function: TypeAlias = Callable[[Any], Any]
"""A function of one candidate: an array, or a dict for a named space."""

Outcome: TypeAlias = tuple[list[int], Floats | Exception]
"""The indices of some candidates, with their values or the exception that they raised."""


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
        return value if value.ndim else float(value)

    def at(self, space: Space, genes: Array) -> Floats:
        """`many` for rows of genes."""
        if self.vectorized and not self.layers:
            return self._all_at_once(space.columns(genes), len(genes))
        return self.many(space.decode(genes))

    def many(self, candidates: Any) -> Floats:
        """Shape (n,) or, for several values each, (n, m). The function may spoil `candidates`."""
        if self.layers:
            return self._gathered(candidates)
        if self.vectorized:
            return self._all_at_once(_as_columns(candidates), len(candidates))
        if self._is_compiled and isinstance(candidates, np.ndarray):
            loop = _compiled_loop(self.function, candidates.dtype.char)
            if loop is not None:
                return self._compiled(loop, candidates)
        return self._one_by_one(candidates)

    def outcomes(self, candidates: Any) -> Generator[Outcome, None, None]:
        if self.layers:
            yield from self.layers[-1].outcomes(self._inner, candidates)
            return
        everyone = list(range(len(candidates)))
        for indices in [everyone] if self.vectorized else ([index] for index in everyone):
            yield indices, self.attempt(picked(candidates, indices))

    def attempt(self, candidates: Any) -> Floats | Exception:
        try:
            return self.many(candidates)
        except BadResult:
            raise
        except Exception as error:
            return error

    def checked(self, result: Any) -> Any:
        """One result as a float, or as an array if it holds several numbers."""
        if isinstance(result, float) or type(result) is int:
            return float(result)
        values = self._as_numbers(result)
        return float(values.item()) if values.size == 1 else values.ravel()

    def blame(self, error: BaseException, candidate: Any) -> None:
        """Note on `error` which candidate caused it, with every digit."""
        shown = candidate.tolist() if isinstance(candidate, np.ndarray) else candidate
        error.add_note(f"raised by {self.name} at the candidate {shown!r:.2000}")

    def widened(self, columns: Floats) -> Floats:
        """Columns of constraints. A batch that failed throughout gets as many as others had."""
        width = vars(self).get("_width", 0)
        if columns.shape[1] > width:
            vars(self)["_width"] = columns.shape[1]
        elif columns.shape[1] < width and np.isnan(columns).all():
            return np.full((len(columns), width), np.nan)
        return columns

    @functools.cached_property
    def _is_compiled(self) -> bool:
        return is_compiled(self.function)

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

    def _one_by_one(self, candidates: Any) -> Floats:
        function = self.function
        results: list[Any] = []
        # The function gets copies, so that an error can name the candidate as it was.
        copies = candidates.copy() if isinstance(candidates, np.ndarray) else map(dict, candidates)
        try:
            for candidate in copies:
                result = function(candidate)
                results.append(result if isinstance(result, float) else self.checked(result))
        except Exception as error:
            self.blame(error, candidates[len(results)])
            raise
        return self._stacked(results)

    def _stacked(self, results: list[Any]) -> Floats:
        """Checked results as one array. A lone NaN stands for a whole row of them."""
        try:
            return np.array(results, dtype=float)
        except ValueError:
            sizes = {np.size(each) for each in results if np.ndim(each) or each == each}
            if len(sizes) > 1:
                raise BadResult(f"{self.name} returned {sorted(sizes)} values by turns") from None
            return np.array([np.broadcast_to(each, tuple(sizes)) for each in results])

    def _all_at_once(self, candidates: Any, count: int) -> Floats:
        if isinstance(candidates, np.ndarray) and 1 < count == candidates.shape[1]:
            # A square batch would hide a function that reads a candidate from each column.
            halves = candidates[: count // 2], candidates[count // 2 :]
            return stacked(*(self._all_at_once(half, len(half)) for half in halves))
        try:
            result = self.function(candidates)
        except Exception as error:
            error.add_note(f"raised by {self.name}, given {count} candidates: {brief(candidates)}")
            raise
        values = self._as_numbers(in_order("a vectorized result", result))
        if values.shape == (count,):
            return values
        if isinstance(result, tuple):  # As in `return f1, f2`: a column for each.
            values = values.T.copy()
        if values.ndim != 2 or len(values) != count:
            raise BadResult(
                f"{self.name} is vectorized, so it must return an array with one row for each of "
                f"the {count} candidates, but it returned {brief(result)} (shape {values.shape})"
            )
        return values[:, 0].copy() if values.shape[1] == 1 else values

    def _compiled(self, loop: Callable[..., Floats], candidates: Array) -> Floats:
        try:
            return loop(candidates)
        except Exception:
            # Compiled code cannot add a note, so meet the same error again from Python.
            self._one_by_one(candidates)
            raise

    def _as_numbers(self, result: Any) -> Floats:
        """A private float copy, since the function may reuse its output."""
        if type(result) is np.ndarray and result.dtype.kind in "fiu":
            return result.astype(np.float64, order="C")
        parts = result if isinstance(result, list | tuple) else [result]
        try:
            values = as_array("it", result)
            if values.dtype.kind == "c" or any(part is None for part in parts):
                raise TypeError
        except (TypeError, ValueError):
            raise BadResult(
                f"{self.name} must return a number, but it returned {brief(result)}"
            ) from None
        if self.role == "constraint" and any(map(_is_truth, parts)):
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
    one row for each candidate, or a tuple of columns.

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
