"""Evaluate a batch of equations, a part at a time."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.core.arrays import Array, Ints
from streamopt.core.compilation import is_compiled, jit
from streamopt.core.record import brief


@attrs.frozen(slots=False, eq=False)
class Equations:
    """f(x, *args) = target, for each element of a batch.

    Attributes:
        functions: f, then the derivatives that were given.
        args: Flat arrays with one item for each element, and other values, which all share.
        target: A flat array or a number.
        inside: For each element, a point at which f may be evaluated.
        shape: The batch's shape.
    """

    functions: tuple[Callable[..., Any], ...]
    args: tuple[Any, ...]
    target: Any
    inside: Array
    shape: tuple[int, ...]

    @functools.cached_property
    def loops(self) -> tuple[Callable[..., None], ...] | None:
        """Compiled loops over `functions`, if all of them are `njit` functions of numbers."""
        if not all(map(is_compiled, self.functions)):
            return None
        if not all(isinstance(arg, np.ndarray | int | float | complex) for arg in self.args):
            return None
        kinds = tuple(np.asarray(each).dtype for each in (self.inside, *self.args))
        loops = [_compiled_loop(function, kinds) for function in self.functions]
        return tuple(filter(None, loops)) if all(loops) else None

    def evaluate(self, order: int, x: Array, where: Ints, elementwise: bool) -> Array:
        """f - target, or a derivative of f, for the elements `where` at their points `x`."""
        if self.loops:
            values = np.empty_like(x)
            self.loops[order](values, x, where, self._columns)
        elif elementwise:
            args = [_part(arg, where) for arg in self.args]
            values = self._call(order, x.copy(), args)
        else:
            everywhere = self.inside.copy()
            everywhere[where] = x
            args = [a.reshape(self.shape) if isinstance(a, np.ndarray) else a for a in self.args]
            values = self._call(order, everywhere.reshape(self.shape), args).reshape(-1)[where]
        if order == 0 and (isinstance(self.target, np.ndarray) or self.target):
            values -= _part(self.target, where)
        return values

    def probe(self) -> tuple[bool, int]:
        """Whether the functions can be given a part of the batch, and the evaluations spent.

        One that closes over an array of its own raises, returns another shape, or gives an
        element a value that depends on its place in the call.
        """
        count, spent = len(self.inside), 0
        if self.loops or count < 2:
            return count != 1 or bool(self.loops), spent
        several = np.linspace(0, count - 1, min(count, 4)).astype(np.int64)
        try:
            for order in range(len(self.functions)):
                values = []
                for where in (several[-1:], several, several[::-1]):
                    spent += 0 if order else len(where)
                    values.append(self.evaluate(order, self.inside[where], where, True))
                if not np.allclose(values[1], values[2][::-1], rtol=1e-9, atol=0, equal_nan=True):
                    return False, spent
        except Exception:  # An error of any other kind comes again with the whole batch.
            return False, spent
        return True, spent

    @functools.cached_property
    def _columns(self) -> tuple[Array, ...]:
        return tuple(np.broadcast_to(arg, self.inside.shape) for arg in self.args)

    def _call(self, order: int, x: Array, args: list[Any]) -> Array:
        name = ("f", "fprime", "fprime2")[order]
        try:
            with np.errstate(all="ignore"):  # A NaN is reported through its element's status.
                result = self.functions[order](x, *args)
        except Exception as error:
            error.add_note(
                f"raised by {name} on a batch of shape {x.shape}: it must work on arrays, "
                "or be a numba.njit function, and take each element's own values through args="
            )
            raise
        values = np.asarray(result)
        if values.dtype.kind not in "fiubc":
            raise TypeError(f"{name} must return numbers, but it returned {brief(result)}")
        if order and not values.shape:
            values = np.broadcast_to(values, x.shape)
        if values.shape != x.shape:
            raise ValueError(
                f"{name} returned shape {values.shape} for points of shape {x.shape}: it must "
                "work element by element, and take each element's own values through args="
            )
        if values.dtype.kind == "c" and x.dtype.kind != "c":
            values = np.where(values.imag == 0, values.real, np.nan)
        return values.astype(x.dtype, order="C")  # A copy, since f may reuse its output.


def _part(value: Any, where: Ints) -> Any:
    """The items of an array at `where`, which is sorted one way or the other."""
    if not isinstance(value, np.ndarray):
        return value
    if where[-1] - where[0] == len(where) - 1:
        return value[where[0] : where[-1] + 1]
    return value.take(where, mode="wrap") if value.flags.c_contiguous else value[where]


@functools.lru_cache(maxsize=64)
def _compiled_loop(function: Any, kinds: tuple[np.dtype[Any], ...]) -> Callable[..., None] | None:
    """A loop with `function` compiled in, or None unless it maps such numbers to a number."""
    import numba

    try:
        signature = numba.typeof(function).get_call_type(
            function.typingctx, tuple(map(numba.from_dtype, kinds)), {}
        )
    except numba.core.errors.NumbaError:
        return None
    wanted = numba.types.Number if kinds[0].kind == "c" else numba.types.Float | numba.types.Integer
    if not isinstance(getattr(signature, "return_type", None), wanted):
        return None

    def with_columns(count: int) -> Any:
        """Numba cannot build a tuple in a loop, so each column adds one inlined call."""
        if count == 0:
            return jit(lambda x, i, columns, *args: function(x, *args), cache=False)
        inner, last = with_columns(count - 1), count - 1
        return jit(
            lambda x, i, columns, *args: inner(x, i, columns, columns[last][i], *args), cache=False
        )

    call = with_columns(len(kinds) - 1)

    def loop(values: Array, x: Array, where: Ints, columns: tuple[Array, ...]) -> None:
        for j in range(len(x)):
            values[j] = call(x[j], np.uint64(where[j]), columns)

    return jit(loop, cache=False)
