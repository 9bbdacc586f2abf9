"""Which operators exist, which spaces they fit, and how a user's own is kept in its space."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from streamopt.core import checks
from streamopt.core.arrays import Array, Floats, Ints
from streamopt.core.compilation import F
from streamopt.core.record import brief
from streamopt.core.spaces import Box, Space
from streamopt.genetic.genes import copied, encoding

if TYPE_CHECKING:
    from numpy.random import Generator

Operator: TypeAlias = Callable[..., Any]

NUMBERS = ("numbers",)
BITS = ("bits",)
PERMUTATIONS = ("permutations",)
BOXES = ("numbers", "bits", "choices")
ANY_SPACE = BOXES + PERMUTATIONS

_DEFAULTS = {
    "selection": dict.fromkeys(ANY_SPACE, "tournament"),
    "crossover": dict.fromkeys(BOXES, "uniform")
    | {"numbers": "simulated_binary", "permutations": "order"},
    "mutation": {
        "numbers": "polynomial",
        "bits": "bit_flip",
        "choices": "reset",
        "permutations": "inversion",
    },
}


class Entry(NamedTuple):
    """A built-in operator, the encodings that it fits, and a check for each of its options."""

    function: Operator
    kind: str
    fits: Collection[str]
    options: dict[str, Callable[[str, Any], Any]]


BUILT_IN: dict[str, Entry] = {}


def built_in(kind: str, fits: Collection[str], **options: Any) -> Callable[[F], F]:
    def entered(function: F) -> F:
        BUILT_IN[function.__name__] = Entry(function, kind, fits, options)
        return function

    return entered


def kernel_seed(rng: "Generator") -> int:
    """A seed for the draws of one kernel."""
    return int(rng.bit_generator.random_raw()) >> 1


def resolved(kind: str, given: str | Operator | None, space: Space) -> Operator:
    """The operator for a name, a function or None, once it is known to fit `space`."""
    encoded = encoding(space)
    if given is None:
        given = _DEFAULTS[kind][encoded]
    kin = {name: entry for name, entry in BUILT_IN.items() if entry.kind == kind}
    if isinstance(given, str):
        given = kin[checks.one_of(kind, given, kin)].function
    function = given.func if isinstance(given, partial) else checks.function(kind, given)
    if function is _GUARDS[kind]:
        return given
    name = getattr(function, "__name__", None) or brief(function)
    entry = BUILT_IN.get(name)
    if entry is None or entry.function is not function:
        return partial(_GUARDS[kind], given, f"the {kind} {name}")
    fitting = [other for other in kin if encoded in kin[other].fits]
    if name not in fitting:
        raise ValueError(
            f"{name} is not a {kind} that fits a space of {encoded}: use {', '.join(fitting)}"
        )
    options = {
        key: entry.options[checks.one_of(f"an option of {name}", key, entry.options)](key, value)
        for key, value in getattr(given, "keywords", {}).items()
    }
    return partial(function, **options)


def _own_selection(own: Operator, name: str, costs: Floats, count: int, rng: "Generator") -> Ints:
    chosen = np.asarray(own(costs.copy(), count, rng))
    whole = chosen.shape == (count,) and chosen.dtype.kind in "iu"
    if not whole or chosen.min() < 0 or chosen.max() >= len(costs):
        raise ValueError(
            f"{name} must return {count} indices from 0 to {len(costs) - 1}, not {brief(chosen)}"
        )
    # Parents pair up, and escape crossover, by position.
    return rng.permutation(chosen)


def _own_crossover(
    own: Operator, name: str, first: Array, second: Array, space: Space, rng: "Generator"
) -> tuple[Array, ...]:
    children = own(_widened(first), _widened(second), space, rng)
    if not isinstance(children, tuple | list) or len(children) != 2:
        raise ValueError(f"{name} must return two arrays of children, not {brief(children)}")
    return tuple(_kept_in(space, each, first.shape, name) for each in children)


def _own_mutation(
    own: Operator, name: str, genes: Array, rate: float, space: Space, rng: "Generator"
) -> Array:
    return _kept_in(space, own(_widened(genes), rate, space, rng), genes.shape, name)


_GUARDS: dict[str, Operator] = {
    "selection": _own_selection,
    "crossover": _own_crossover,
    "mutation": _own_mutation,
}


def _widened(genes: Array) -> Array:
    """A copy on which a user's arithmetic does not overflow."""
    return genes.astype(np.result_type(genes, np.int64))


def _kept_in(space: Space, result: Any, shape: tuple[int, ...], name: str) -> Array:
    genes = np.asarray(result)
    if genes.shape != shape or genes.dtype.kind not in "fiub" or np.isnan(genes).any():
        raise ValueError(f"{name} must return {shape} numbers and no NaN, not {brief(result)}")
    if isinstance(space, Box):
        return copied(space.snapped(genes), space)
    broken = (np.sort(genes, axis=1) != np.arange(space.size)).any(axis=1)
    if broken.any():
        raise ValueError(f"{name} returned {brief(genes[broken][0])}, which is no permutation")
    return copied(genes, space)
