"""Turn what a user gives into the settings of a search: for one root, or for a batch."""

import cmath
import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Array, digest, read_only
from streamopt.core.record import brief
from streamopt.core.snapshot import Run
from streamopt.roots.batch import BatchSearch
from streamopt.roots.equations import Equations
from streamopt.roots.scalar import ScalarSearch
from streamopt.roots.state import EPS, INF, NAN, TINY, Rules, Tolerances

Function = Callable[..., Any]

RTOL = 4 * EPS

_PLAIN = frozenset({float, int})
_NAMES = ("a", "b", "x0", "x1")


def tolerances(xtol: float, rtol: float, ftol: float) -> Tolerances:
    """The checked tolerances, no finer than the spacing of floats."""
    if xtol == ftol == 0.0 and rtol is RTOL:
        return TINY, RTOL, 0.0
    return (
        max(checks.number("xtol", xtol, 0.0), TINY),
        max(checks.number("rtol", rtol, 0.0), EPS),
        checks.number("ftol", ftol, 0.0),
    )


def between(
    run: Run, rules: Rules, f: Function, a: Any, b: Any, args: Any, target: Any, tol: Tolerances
) -> ScalarSearch | BatchSearch:
    """`search` from a bracket alone, which is quick to set up for two plain numbers."""
    if (
        type(a) in _PLAIN
        and type(b) in _PLAIN
        and type(target) in _PLAIN
        and type(args) is tuple
        and -INF < a + b + target < INF
        and callable(f)
        and (not args or _PLAIN.issuperset(map(type, args)))
    ):
        bound = _bound(f, args, target) if args or target else f
        return ScalarSearch(run, rules, bound, (), (float(a), float(b), NAN, NAN), tol)
    return search(run, rules, (f,), (a, b, None, None), args, target, tol)


def search(
    run: Run,
    rules: Rules,
    functions: tuple[Function, ...],
    starts: tuple[Any, ...],
    args: Any,
    target: Any,
    tol: Tolerances,
) -> ScalarSearch | BatchSearch:
    """The settings for f and its derivatives, from `(a, b, x0, x1)`, of which some are None."""
    for name, function in zip(("f", "fprime", "fprime2"), functions, strict=False):
        checks.function(name, function)
    given = {n: numeric(n, x) for n, x in zip(_NAMES, starts, strict=True) if x is not None}
    target = numeric("target", target)
    args = tuple(map(_argument, args if isinstance(args, tuple | list) else (args,)))
    is_complex = any(map(_is_complex, (*given.values(), target)))
    if is_complex and rules.bracketed:
        raise TypeError("a bracket is real: for complex roots use newton or secant, with none")
    if np.ndarray in map(type, (*given.values(), target, *args)):
        return _batch(run, rules, functions, given, args, target, tol, is_complex)

    for name, value in (*given.items(), ("target", target)):
        is_a_limit = name in ("a", "b") and not rules.evaluates_ends
        if value != value or not (cmath.isfinite(value) or is_a_limit):
            advice = ": so.grow_bracket finds a bracket from one guess" if len(name) == 1 else ""
            raise ValueError(f"{name} must be finite, not {value!r}{advice}")
    kind = complex if is_complex else float
    a, b, x0, x1 = (kind(given.get(name, NAN)) for name in _NAMES)
    derivatives = tuple(_bound(derivative, args, 0) for derivative in functions[1:])
    f = _bound(functions[0], args, target)
    return ScalarSearch(run, rules, f, derivatives, (a, b, x0, x1), tol)


def numeric(name: str, value: Any) -> Any:
    """`value` as a float or a complex number, or as a private array of them."""
    if type(value) in _PLAIN or isinstance(value, numbers.Real):
        return float(value)
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value * 1.0, NAN)
    array = np.asarray(value)
    if array.dtype.kind not in "fiubc" and not all(
        isinstance(each, numbers.Number) for each in array.flat
    ):
        raise TypeError(f"{name} must be a number or an array of numbers, not {brief(value)}")
    array = array.astype(complex if array.dtype.kind == "c" else float, order="C")
    return array if array.ndim else array.item()


def _argument(value: Any) -> Any:
    """An array or a list as a private array, in double precision. Anything else as it is."""
    if not (isinstance(value, list | range) or hasattr(value, "__array__")) or callable(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "fc":
        return numeric("args", value)
    return array.copy() if array.ndim else array.item()


def _is_complex(value: Any) -> bool:
    return type(value) is complex or (type(value) is np.ndarray and value.dtype.kind == "c")


def _bound(f: Function, args: tuple[Any, ...], target: Any) -> Function:
    if target:
        return lambda x: f(x, *args) - target
    return (lambda x: f(x, *args)) if args else f


def _batch(
    run: Run,
    rules: Rules,
    functions: tuple[Function, ...],
    given: dict[str, Any],
    args: tuple[Any, ...],
    target: Any,
    tol: Tolerances,
    is_complex: bool,
) -> BatchSearch:
    named = given | {f"args[{i}]": arg for i, arg in enumerate(args)} | {"target": target}
    shapes = {name: each.shape for name, each in named.items() if isinstance(each, np.ndarray)}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(
            f"arrays make a batch, but these shapes do not broadcast: {shapes}. "
            "Let f close over an array that all equations share"
        ) from None
    count = math.prod(shape)
    checks.fits_in_memory(f"a batch of {count:,} equations", 80 * count, "split it")

    def flat(array: Any) -> Array:
        return read_only(np.broadcast_to(array, shape).reshape(-1))

    kind = complex if is_complex else float
    a, b, x0, x1 = (np.asarray(given.get(name, NAN), kind) for name in _NAMES)
    *columns, target = (flat(v) if isinstance(v, np.ndarray) else v for v in (*args, target))
    with np.errstate(invalid="ignore"):
        inside = flat(x0 if "x0" in given else 0.375 * a + 0.625 * b)
    equations = Equations(functions, tuple(columns), target, inside, shape)
    # A sample tells data sets apart, and reading all would cost as much as an iteration.
    arrays = (each for each in (*columns, target) if isinstance(each, np.ndarray))
    data = digest(*(each[:: count // 1024 + 1] for each in arrays if not each.dtype.hasobject))
    run = run.changed(space=f"{kind.__name__} batch of shape {shape}", data=data)
    return BatchSearch(run, rules, equations, (flat(a), flat(b), flat(x0), flat(x1)), tol)
