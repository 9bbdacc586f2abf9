"""Evaluate a batch of equations, a part at a time."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from streamopt.support.arrays import Array, Ints, read_only
from streamopt.support.compilation import is_compiled, jit, per_callbacks
from streamopt.support.inputs import as_array
from streamopt.support.numba_internals import return_type
from streamopt.support.values import brief

NEARBY = 2.0**-30
"""A share of x. Two values of f agree if they differ by less than f changes over it."""


class NeedsWholeBatch(Exception):
    """A function could not be evaluated on a part of the batch."""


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

    def evaluate(self, x: Array, where: Ints, elementwise: bool, orders: int) -> list[Array]:
        """f - target and its derivatives, `orders` in all, for the elements `where` at `x`."""
        if self.loops:
            values = [self._looped(loop, x, where) for loop in self.loops[:orders]]
        elif elementwise:
            values = self._called(orders, x, [items_at(arg, where) for arg in self.args])
        else:
            everywhere = self.inside.copy()
            everywhere[where] = x
            args = [a.reshape(self.shape) if isinstance(a, np.ndarray) else a for a in self.args]
            whole = self._called(orders, everywhere.reshape(self.shape), args)
            values = [each.reshape(-1)[where] for each in whole]
        if isinstance(self.target, np.ndarray) or self.target:
            values[0] -= items_at(self.target, where)
        return values

    def with_floats(self) -> tuple["Equations", int]:
        """These equations with floats for integer `args`, and the evaluations spent.

        Integers overflow in silence, so they stay only if a function refuses floats, as it does
        an index, or if floats cannot hold them.
        """
        chosen, spent, count = self, 0, len(self.inside)
        for i, arg in enumerate(self.args):
            is_column = isinstance(arg, np.ndarray) and arg.dtype.kind in "iu"
            is_narrowed = is_column or (type(arg) is int and is_compiled(self.functions[0]))
            if count and is_narrowed and np.max(np.abs(arg)) <= 2**53:
                floats = read_only(arg.astype(float)) if is_column else float(arg)
                args = (*chosen.args[:i], floats, *chosen.args[i + 1 :])
                trial, spent = attrs.evolve(chosen, args=args), spent + count
                with contextlib.suppress(Exception):
                    trial.evaluate(self.inside, np.arange(count), False, len(self.functions))
                    chosen = trial
        return chosen, spent

    def _looped(self, loop: Callable[..., None], x: Array, where: Ints) -> Array:
        values, done = np.empty_like(x), np.zeros(1, np.int64)
        while done[0] < len(x):
            try:
                loop(values, x, where, self.args, done)
            except ZeroDivisionError:  # One element's pole must not end the batch.
                values[done[0]] = np.nan
                done += 1
        return values

    @np.errstate(all="ignore")  # A NaN is reported through its element's status.
    def _called(self, orders: int, x: Array, args: list[Any]) -> list[Array]:
        return [self._call(order, x, args) for order in range(orders)]

    def _call(self, order: int, x: Array, args: list[Any]) -> Array:
        name = ("f", "fprime", "fprime2")[order]
        try:
            result = self.functions[order](x.copy(), *args)
        except Exception as error:
            error.add_note(
                f"raised by {name} on a batch of shape {x.shape}: it must work on arrays, "
                "or be a numba.njit function, and take each element's own values through args="
            )
            raise
        if type(result) is np.ndarray and result.dtype == x.dtype and result.shape == x.shape:
            return result.copy()  # Since f may reuse its output.
        values = np.asarray(result)
        if values.dtype.kind not in "fiubc" and not values.shape:
            raise TypeError(f"{name} must return numbers, but it returned {brief(result)}")
        values = as_array(f"the result of {name}", result)
        if order and not values.shape:
            values = np.broadcast_to(values, x.shape)
        if values.shape != x.shape:
            raise ValueError(
                f"{name} returned shape {values.shape} for points of shape {x.shape}: it must "
                "work element by element, and take each element's own values through args="
            )
        if values.dtype.kind == "c" and x.dtype.kind != "c":
            values = np.where(values.imag == 0, values.real, np.nan)
        return values.astype(x.dtype, order="C")


@attrs.define
class Calls:
    """One step's calls: on parts of the batch if it is taken to be `elementwise`, and counted."""

    equations: Equations
    elementwise: bool
    counts: list[int]  # Threads may append to it at once.

    def __call__(self, x: Array, where: Ints) -> Array:
        return self.with_slopes(x, where, 1)[0]

    def with_slopes(self, x: Array, where: Ints, orders: int) -> list[Array]:
        equations = self.equations
        self.counts.append(len(x if self.elementwise else equations.inside))
        try:
            return equations.evaluate(x, where, self.elementwise, orders)
        except Exception:
            if self.elementwise and x.shape != equations.shape and not equations.loops:
                raise NeedsWholeBatch from None  # Any other error comes again with the whole.
            raise

    def bear_out(self, evidence: Array) -> bool:
        """Whether one call on the whole batch gives the values that its elements saw."""
        x, values = evidence
        if self.equations.loops or len(x) < 2:
            return True
        where = np.arange(len(x))
        try:
            now = self(x, where)
        except Exception:
            if self.elementwise:  # It takes only parts, so their values are all that it means.
                return True
            raise
        rows = (now != values).nonzero()[0]
        if not (len(rows) and len(rows := rows[~(np.isnan(now[rows]) & np.isnan(values[rows]))])):
            return True
        with np.errstate(all="ignore"):
            change = self(x * (1.0 + NEARBY), where)[rows] - now[rows]
            if np.all(abs(now[rows] - values[rows]) <= abs(change)):
                return True
        # A function with noise cannot bear out anything.
        return not (self.elementwise or np.array_equal(self(x, where), now, equal_nan=True))


def items_at(value: Any, where: Ints) -> Any:
    """The items of an array at `where`, which is sorted."""
    if not isinstance(value, np.ndarray):
        return value
    first, last = where.item(0), where.item(-1)
    if last - first == len(where) - 1:
        return value[first : last + 1]
    return read_only(value.take(where, mode="wrap") if value.flags.c_contiguous else value[where])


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
