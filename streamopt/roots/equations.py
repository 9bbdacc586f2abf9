"""Evaluate a batch of equations, a part at a time."""

import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.support.arrays import Array, Ints
from streamopt.support.compilation import is_compiled, jit, per_callbacks
from streamopt.support.numba_internals import return_type
from streamopt.support.values import brief

PROBED = 1024
"""The most elements on which `Equations.probe` tries the functions."""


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
        from numba import typeof

        try:
            kinds = tuple(map(typeof, (self.inside, *self.args)))
        except ValueError:
            return None
        loops = [_compiled_loop(function, kinds) for function in self.functions]
        return tuple(filter(None, loops)) if all(loops) else None

    def evaluate(self, order: int, x: Array, where: Ints, elementwise: bool) -> Array:
        """f - target, or a derivative of f, for the elements `where` at their points `x`."""
        if self.loops:
            values, done = np.empty_like(x), np.zeros(1, np.int64)
            while done[0] < len(x):
                try:
                    self.loops[order](values, x, where, self.args, done)
                except ZeroDivisionError:  # One element's pole must not end the batch.
                    values[done[0]] = np.nan
                    done += 1
        elif elementwise:
            args = [items_at(arg, where) for arg in self.args]
            values = self._call(order, x.copy(), args)
        else:
            everywhere = self.inside.copy()
            everywhere[where] = x
            args = [a.reshape(self.shape) if isinstance(a, np.ndarray) else a for a in self.args]
            values = self._call(order, everywhere.reshape(self.shape), args).reshape(-1)[where]
        if order == 0 and (isinstance(self.target, np.ndarray) or self.target):
            values -= items_at(self.target, where)
        return values

    def probe(self) -> tuple[bool, int]:
        """Whether the functions can be given a part of the batch, and the evaluations spent.

        One that closes over an array of its own raises, returns another shape, or gives an
        element a value that depends on its place in the call, or on the others there.
        """
        count, spent = len(self.inside), 0
        if self.loops or count < 2:
            return count != 1 or bool(self.loops), spent
        sample = np.linspace(0, count - 1, min(count, PROBED)).astype(np.int64)
        try:
            for order in range(len(self.functions)):
                values = []
                for where in (sample[1:], sample):
                    spent += 0 if order else len(where)
                    values.append(self.evaluate(order, self.inside[where], where, True))
                if not np.allclose(values[0], values[1][1:], rtol=1e-9, atol=0, equal_nan=True):
                    return False, spent
        except Exception:  # An error of any other kind comes again with the whole batch.
            return False, spent
        return True, spent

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
        values = np.asarray(unmasked(result))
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


def unmasked(value: Any) -> Any:
    """NaN in place of masked items, whose hidden data NumPy would otherwise use."""
    return np.ma.filled(value * 1.0, np.nan) if np.ma.is_masked(value) else value


def items_at(value: Any, where: Ints) -> Any:
    """The items of an array at `where`, which is sorted."""
    if not isinstance(value, np.ndarray):
        return value
    if where[-1] - where[0] == len(where) - 1:
        return value[where[0] : where[-1] + 1]
    return value.take(where, mode="wrap") if value.flags.c_contiguous else value[where]


@per_callbacks
def _compiled_loop(function: Any, kinds: tuple[Any, ...]) -> Callable[..., None] | None:
    """A loop with `function` compiled in, or None unless it maps numbers to a number.

    `kinds` are the Numba types of the points and the `args`. Arrays are taken item by item.
    """
    import numba

    is_column = [isinstance(kind, numba.types.Array) for kind in kinds]
    items = tuple(k.dtype if column else k for k, column in zip(kinds, is_column, strict=True))
    try:
        returned = return_type(function, *items)
    except numba.NumbaError:
        return None
    wanted = (
        numba.types.Number
        if items[0] == numba.complex128
        else numba.types.Float | numba.types.Integer
    )
    if not isinstance(returned, wanted):
        return None

    def with_columns(count: int) -> Any:
        """Numba cannot build a tuple in a loop, so each column adds one inlined call."""
        if count == 0:
            return jit(lambda x, i, columns, *args: function(x, *args), cache=False)
        inner, last = with_columns(count - 1), count - 1
        if not is_column[count]:
            return jit(
                lambda x, i, columns, *args: inner(x, i, columns, columns[last], *args), cache=False
            )
        return jit(
            lambda x, i, columns, *args: inner(x, i, columns, columns[last][i], *args), cache=False
        )

    call = with_columns(len(kinds) - 1)

    def loop(values: Array, x: Array, where: Ints, columns: tuple[Any, ...], done: Ints) -> None:
        for j in range(np.uint64(done[0]), np.uint64(len(x))):
            values[j] = call(x[j], np.uint64(where[j]), columns)
            done[0] = j + 1

    return jit(loop, cache=False)
