"""Turn what a user gives into the settings of a search: for one root, or for a batch."""

import cmath
import functools
import math
import numbers
import struct
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from streamopt.core.snapshot import Run
from streamopt.roots.batch import BatchSearch
from streamopt.roots.equations import Equations
from streamopt.roots.growing import FIRST_STRIDE, GROWTH
from streamopt.roots.scalar import ScalarSearch
from streamopt.roots.state import EPS, LARGEST, NAN, TINY, Bracket, Method, OpenState, Tolerances
from streamopt.support import checks, docstrings
from streamopt.support.arrays import Array, digest, read_only
from streamopt.support.inputs import aligned, as_array, index_of
from streamopt.support.values import brief

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

RTOL = 4 * EPS

_PLAIN = frozenset({float, int, np.float64})
_NAMES = ("a", "b", "x0", "x1")


def documented(function: F) -> F:
    """Complete a root finder's docstring with the arguments that they share.

    Args:
        f: A function of a number. For a batch: of arrays, or a `numba.njit` function of numbers.
        a: One end of a bracket across which f - target changes sign.
        b: The other end. Either may be infinite.
        args: Further arguments for f.
        target: The value that f should take.
        xtol: The search ends once the root is known to within `xtol + rtol * abs(x)`.
        rtol: By default, four times the machine epsilon.
        ftol: The search also ends once `abs(f - target) <= ftol`.
    """
    entries = docstrings.arguments(function, documented)
    names = checks.signature(function).parameters
    says_result = "Returns:" in (function.__doc__ or "")
    result = "" if says_result else "The stream, which has evaluated nothing yet."
    function.__doc__ = docstrings.with_arguments(function, entries, names, result)
    return function


def tolerances(xtol: float, rtol: float, ftol: float) -> Tolerances:
    """The checked tolerances, no finer than the spacing of floats."""
    floats = type(xtol) is type(rtol) is type(ftol) is float
    if not (floats and xtol >= 0.0 and rtol >= 0.0 and ftol >= 0.0):
        xtol = checks.number("xtol", xtol, low=0.0)
        rtol = checks.number("rtol", rtol, low=0.0)
        ftol = checks.number("ftol", ftol, low=0.0)
    return xtol or TINY, rtol if rtol > EPS else EPS, ftol


def between(
    method: Method, f: Function, a: Any, b: Any, args: Any, target: Any, tol: Tolerances
) -> ScalarSearch | BatchSearch:
    """`search` from a bracket alone, which is quick to set up for plain numbers."""
    if type(a) in _PLAIN and type(b) in _PLAIN and type(target) in _PLAIN and type(args) is tuple:
        a, b = float(a), float(b)
        if math.isfinite(a + b + target) and callable(f):
            if not (args or target):
                return ScalarSearch(method.run, method, f, (), (a, b, NAN, NAN), tol)
            if _PLAIN.issuperset(map(type, args)):
                run, f = _run_of(method, args, target), _bound(f, args, target)
                return ScalarSearch(run, method, f, (), (a, b, NAN, NAN), tol)
    return search(method, (f,), {"a": a, "b": b}, args, target, tol)


def search(
    method: Method,
    functions: tuple[Function, ...],
    given: dict[str, Any],
    args: Any,
    target: Any,
    tol: Tolerances,
    share: float | None = None,
) -> ScalarSearch | BatchSearch:
    """The settings for f and its derivatives, from those of a, b, x0 and x1 that are `given`.

    With a `share`, x1 lies by default that far beside x0.
    """
    for name, function in zip(("f", "fprime", "fprime2"), functions, strict=False):
        checks.function(name, function)
    args = args if isinstance(args, tuple | list) else (args,)
    if given.get("x1", 0) is None:
        given = {name: x for name, x in given.items() if name != "x1"}
    given, args, target, like = _read(given, args, target)
    if share is not None:
        given["x1"] = _second_start(given["x0"], given.get("x1"), share)
    if "a" in given and "x0" in given:
        _require_inside("limits" if method is GROWTH else "bracket", **given)
    if method.state is not OpenState and any(map(_is_complex, (*given.values(), target))):
        raise TypeError("a bracket is real: for complex roots use newton or secant, with none")
    growth = None
    if method.state is Bracket and any(np.isinf(given[end]).any() for end in "ab"):
        growth = _search(GROWTH, functions[:1], _outwards(**given), args, target, tol)
    return _search(method, functions, given, args, target, tol, growth, like)


def _search(
    method: Method,
    functions: tuple[Function, ...],
    given: dict[str, Any],
    args: tuple[Any, ...],
    target: Any,
    tol: Tolerances,
    growth: Any = None,
    like: Any = None,
) -> ScalarSearch | BatchSearch:
    points = *given.values(), target
    kind = complex if any(map(_is_complex, points)) else float
    if np.ndarray in map(type, points + args):
        return _batch(method, functions, given, args, target, tol, kind, growth, like)
    for name, value in (*given.items(), ("target", target)):
        if value != value or (cmath.isinf(value) and name not in ("a", "b")):
            raise ValueError(f"{name} must be finite, not {value!r}")
    a, b, x0, x1 = [kind(given.get(name, NAN)) for name in _NAMES]
    derivatives = tuple(_bound(each, args, 0) for each in functions[1:]) if args else functions[1:]
    run, f = _run_of(method, args, target), _bound(functions[0], args, target)
    return ScalarSearch(run, method, f, derivatives, (a, b, x0, x1), tol, growth)


def _read(given: dict[str, Any], args: Any, target: Any) -> tuple[Any, Any, Any, Any]:
    """The inputs as numbers, matched by label; and the widest that has labels, if any has."""
    if _PLAIN.issuperset(map(type, (*given.values(), *args, target))):
        return {name: float(x) for name, x in given.items()}, tuple(args), float(target), None
    named = {**given, "target": target} | {f"args[{i}]": arg for i, arg in enumerate(args)}
    labelled = {k: v for k, v in named.items() if type(v) not in _PLAIN and index_of(v) is not None}
    like = None
    if labelled:
        labelled = dict(zip(labelled, aligned(**labelled), strict=True))
        named, like = named | labelled, max(labelled.values(), key=np.ndim)
        for name, each in labelled.items():
            if each.ndim != like.ndim or not each.axes[-1].equals(like.axes[-1]):
                raise ValueError(
                    f"{name} must have the columns of the other frames: or else pass .to_numpy()"
                )
    starts = {k: numeric(k, named[k]) for k in given}
    args = tuple(_argument(named[f"args[{i}]"]) for i in range(len(args)))
    return starts, args, numeric("target", named["target"]), like


def numeric(name: str, value: Any) -> Any:
    """`value` as a float or a complex number, or as a private array of them."""
    if type(value) in _PLAIN or isinstance(value, numbers.Real):
        return float(value)
    if value is None or isinstance(value, str):
        raise TypeError(f"{name} must be a number or an array of numbers, not {brief(value)}")
    array = as_array(name, value)
    array = array.astype(complex if array.dtype.kind == "c" else float, order="C")
    return array if array.ndim else array.item()


def beside(x0: Any, share: float) -> Any:
    """A point near `x0`. Zero has no scale of its own, so there the share is of 1."""
    return x0 + share * (x0 + (x0 == 0))


def ends(name: str, pair: Any) -> dict[str, Any]:
    try:
        a, b = pair
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a pair of ends, not {pair!r}") from None
    return {"a": a, "b": b}


def _second_start(x0: Any, x1: Any, share: float) -> Any:
    if x1 is None:
        return beside(x0, share)
    same = x1 == x0
    if same is True:
        raise ValueError(f"x1 must differ from x0, but both are {x0!r}")
    return x1 if same is False else np.where(same | np.isnan(x1), beside(x0, share), x1)


def _require_inside(name: str, a: Any, b: Any, x0: Any, x1: Any = None) -> None:
    x = x0.real
    outside = ((x < a.real) & (x < b.real)) | ((x > a.real) & (x > b.real))
    if outside is not False and np.any(outside):
        place = f" at index {np.argwhere(outside)[0].tolist()}" if np.ndim(outside) else ""
        raise ValueError(f"x0 lies outside the {name}{place}")


@np.errstate(invalid="ignore")
def _outwards(a: Any, b: Any, x0: Any = None) -> dict[str, Any]:
    """The starts of a search for finite ends. It stops at once where they are finite already."""
    low, high = np.minimum(a, b), np.maximum(a, b)
    if x0 is None:  # Not at the finite end, where f may be singular.
        x0 = np.clip(1.0, low + np.maximum(abs(low), 1.0), None)
        x0 = np.where(np.isinf(low), np.fmin(1.0, high - np.maximum(abs(high), 1.0)), x0)
    is_finite = np.isfinite(a) & np.isfinite(b)
    a, b, x0 = (numeric("a", np.where(is_finite, low, each)) for each in (a, b, x0))
    return {"a": a, "b": b, "x0": x0, "x1": beside(x0, FIRST_STRIDE)}


def _argument(value: Any) -> Any:
    """An array or a list of numbers as a private 64-bit array. All else stays as it is."""
    if isinstance(value, list | range):
        if value and not isinstance(value[0], numbers.Number | list | np.ma.MaskedArray):
            return value
    elif not hasattr(value, "__array__") or callable(value):
        return value
    try:
        array = as_array("args", value)
    except TypeError:  # Texts or objects, which only f can read.
        array = np.asarray(value)
    if array.dtype.kind in "fc":
        return numeric("args", array)
    if array.dtype.kind in "iu" and array.itemsize < 8:
        array = array.astype(np.int64)
    return array.copy() if array.ndim else array.item()


def _is_complex(value: Any) -> bool:
    return type(value) is complex or (type(value) is np.ndarray and value.dtype.kind == "c")


def _bound(f: Function, args: tuple[Any, ...], target: Any) -> Function:
    """f - target as a function of x alone. Unlike a closure, it pickles."""
    if len(args) == 1 and not target:  # Unpacking would cost more than a cheap f does.
        return functools.partial(_with_one, f, args[0])
    return functools.partial(_with_all, f, args, target) if args or target else f


def _with_one(f: Function, arg: Any, x: Any) -> Any:
    return f(x, arg)


def _with_all(f: Function, args: tuple[Any, ...], target: Any, x: Any) -> Any:
    return f(x, *args) - target if target else f(x, *args)


def _run_of(method: Method, args: tuple[Any, ...], target: Any) -> Run:
    """The record by which `resume` knows the equation: its target and its plain numbers."""
    if not (args or target):
        return method.run
    plain = [arg for arg in args if type(arg) in _PLAIN and not abs(arg) > LARGEST]
    packed = struct.pack(f"<{len(plain) + 2}d", target.real, target.imag, *plain)
    return method.run.changed(data=packed.hex())  # A digest would take as long as several steps.


def _batch(
    method: Method,
    functions: tuple[Function, ...],
    given: dict[str, Any],
    args: tuple[Any, ...],
    target: Any,
    tol: Tolerances,
    kind: type[complex],
    growth: BatchSearch | None,
    like: Any,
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
        whole = array if array.shape == shape else np.broadcast_to(array, shape)
        return read_only(whole.reshape(-1))

    a, b, x0, x1 = (np.asarray(given.get(name, NAN), kind) for name in _NAMES)
    *columns, target = (flat(v) if isinstance(v, np.ndarray) else v for v in (*args, target))
    if "x0" in given:
        inside = flat(x1 if "x1" in given and method.is_open else x0)
    else:
        with np.errstate(
            invalid="ignore"
        ):  # A round share could give 0, where factors do not show.
            inside = flat(np.asarray(0.4142135 * a + 0.5857865 * b))
    if growth is not None:
        inside = np.where(np.isfinite(inside), inside, growth.equations.inside)
    equations = Equations(functions, tuple(columns), target, inside, shape)
    # Hashing every item would cost as much as an iteration: a sample is hashed, and all are summed.
    arrays = [a for a in (*columns, target) if isinstance(a, np.ndarray) and not a.dtype.hasobject]
    data = digest(*(each[:: count // 1024 + 1] for each in arrays))
    total = sum(int(each.view(np.uint64).sum()) for each in arrays if each.dtype == np.float64)
    run = method.run.changed(
        space=f"{kind.__name__} batch of shape {shape}",
        data=data,
        settings=(("checksum of args and target", hex(total)),),
    )
    like = like if like is not None and like.shape == shape else None
    blank = flat(np.asarray(NAN, kind))
    starts: Any = tuple(
        flat(v) if k in given else blank for k, v in zip(_NAMES, (a, b, x0, x1), strict=True)
    )
    return BatchSearch(run, method, equations, starts, tol, growth, like)
