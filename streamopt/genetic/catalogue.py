"""Which operators exist, which spaces they fit, and how a user's own is kept in its space."""

import contextlib
import functools
from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from streamopt.genetic.genes import encoding, gene_type, widened
from streamopt.spaces.box import Box
from streamopt.spaces.reading import as_space
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.support.docstrings import with_arguments
from streamopt.support.values import brief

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

_ARGUMENTS = {
    "selection": ("costs", "count", "rng"),
    "crossover": ("first", "second", "space", "rng"),
    "mutation": ("genes", "rate", "space", "rng"),
}
_RETURNS = {"selection": Ints, "crossover": tuple[Array, Array], "mutation": Array}


class Entry(NamedTuple):
    """A built-in operator: its quick form, the encodings that it fits, and its options' checks."""

    in_place: Operator
    kind: str
    fits: Collection[str]
    options: dict[str, Callable[[str, Any], Any]]

    def checked(self, space: Space | None, options: dict[str, Any]) -> Operator:
        """The quick form with its options set, once they and the space are known to suit it."""
        name = self.in_place.__name__
        if space is not None and (encoded := encoding(space)) not in self.fits:
            kin = [key for key, each in BUILT_IN.items() if each.kind == self.kind]
            fitting = ", ".join(key for key in kin if encoded in BUILT_IN[key].fits)
            raise ValueError(f"the {self.kind} {name} does not fit {encoded}: use {fitting}")
        if unknown := options.keys() - self.options.keys():
            raise TypeError(f"{name} has no option {min(unknown)!r}: it has {list(self.options)}")
        checked = {key: self.options[key](key, value) for key, value in options.items()}
        return partial(self.in_place, **checked) if checked else self.in_place


BUILT_IN: dict[str, Entry] = {}


_PARAMETERS = {
    "costs": "One for each member. Lower is better, and `inf` is invalid.",
    "count": "How many parents to choose.",
    "first": "The genes of one parent of each pair, a row for each.",
    "second": "Those of the other parent.",
    "genes": "A row for each individual.",
    "rate": "The chance for each gene.",
    "space": "The space that the genes belong to.",
    "rng": "The source of all draws.",
    "size": "The members in each tournament.",
    "pressure": "The best member's chance over the mean, from 1 to 2.",
    "share": "The part of the members that may be chosen.",
    "alpha": "How far beyond the parents to reach, in units of their distance.",
    "eta": "The distribution index: the larger, the closer children stay to their parents.",
    "sigma": "The deviation, as a share of the gene's range.",
}
_RESULTS = {
    "selection": "The indices of the parents.",
    "crossover": "Two arrays of children, row by row.",
    "mutation": "The mutated rows.",
}


def built_in(kind: str, fits: Collection[str], **checkers: Any) -> Callable[[Operator], Operator]:
    """Make the pure, public operator from a function that trusts its input and works in place.

    A step calls that function itself, on rows that it owns.
    """

    def published(in_place: Operator) -> Operator:
        entry = BUILT_IN[in_place.__name__] = Entry(in_place, kind, fits, checkers)

        @functools.wraps(in_place)
        def operator(*args: Any, **options: Any) -> Any:
            return _PURE[kind](entry, **checks.signature(in_place).bind(*args, **options).arguments)

        # `help` and the reference should show what the public form returns.
        in_place.__annotations__["return"] = _RETURNS[kind]
        names = checks.signature(in_place).parameters
        entries = {name: f"    {name}: {_PARAMETERS[name]}\n" for name in names}
        operator.__doc__ = with_arguments(in_place, entries, names, returns=_RESULTS[kind])
        in_place.__qualname__ += ".__wrapped__"  # Where pickle will find it.
        return operator

    return published


def resolved(kind: str, given: str | Operator | None, space: Space) -> Operator:
    """The in-place form of an operator that is given by name, as a function, or not at all."""
    kin = {name: entry for name, entry in BUILT_IN.items() if entry.kind == kind}
    if given is None or isinstance(given, str):
        name = _DEFAULTS[kind][encoding(space)] if given is None else given
        return kin[checks.one_of(kind, name, kin)].checked(space, {})
    function = given.func if isinstance(given, partial) else checks.function(kind, given)
    name = getattr(function, "__name__", None) or brief(function)
    if name in BUILT_IN and BUILT_IN[name].in_place is getattr(function, "__wrapped__", None):
        if getattr(given, "args", ()):
            raise TypeError(f"set the options of {name} by name: {list(BUILT_IN[name].options)}")
        return kin[checks.one_of(kind, name, kin)].checked(space, getattr(given, "keywords", {}))
    # A function written in C may have no signature, which is a ValueError.
    with contextlib.suppress(ValueError):
        try:
            checks.signature(given, follow_wrapped=False).bind(*_ARGUMENTS[kind])
        except TypeError as error:
            raise TypeError(f"the {kind} {name} must take {_ARGUMENTS[kind]}: {error}") from None
    return partial(_OWN[kind], given, f"the {kind} {name}")


def _pure_selection(entry: Entry, costs: Any, count: int, rng: "Generator", **options: Any) -> Any:
    costs = np.fmin(costs, np.inf, dtype=float)
    if costs.ndim != 1 or len(costs) == 0:
        raise ValueError(f"costs must hold one number for each member, not shape {costs.shape}")
    return entry.checked(None, options)(costs, checks.whole("count", count), rng)


def _pure_crossover(
    entry: Entry, first: Any, second: Any, space: Any, rng: "Generator", **options: Any
) -> tuple[Array, Array]:
    space = as_space(space)
    cross = entry.checked(space, options)
    first = _kept_in(space, first, len(first), "the first parents")
    second = _kept_in(space, second, len(first), "the second parents")
    cross(first, second, space, rng)
    return widened(first), widened(second)


def _pure_mutation(
    entry: Entry, genes: Any, rate: float, space: Any, rng: "Generator", **options: Any
) -> Array:
    space = as_space(space)
    mutate = entry.checked(space, options)
    mutants = _kept_in(space, genes, len(genes), "the genes")
    mutate(mutants, checks.number("rate", rate, 0, 1), space, rng)
    return widened(mutants)


def _own_selection(own: Operator, name: str, costs: Floats, count: int, rng: "Generator") -> Ints:
    chosen = np.asarray(own(costs, count, rng))
    whole = chosen.shape == (count,) and chosen.dtype.kind in "iu"
    if not whole or chosen.min() < 0 or chosen.max() >= len(costs):
        raise ValueError(
            f"{name} must return {count} indices from 0 to {len(costs) - 1}, not {brief(chosen)}"
        )
    # Parents pair up, and escape crossover, by position.
    return rng.permutation(chosen.astype(np.int64))


def _own_crossover(
    own: Operator, name: str, first: Array, second: Array, space: Space, rng: "Generator"
) -> None:
    children = own(widened(first), widened(second), space, rng)
    if not isinstance(children, tuple | list) or len(children) != 2:
        raise ValueError(f"{name} must return two arrays of children, not {brief(children)}")
    first[:], second[:] = (
        _kept_in(space, each, len(first), f"the result of {name}") for each in children
    )


def _own_mutation(
    own: Operator, name: str, genes: Array, rate: float, space: Space, rng: "Generator"
) -> None:
    mutants = own(widened(genes), rate, space, rng)
    genes[:] = _kept_in(space, mutants, len(genes), f"the result of {name}")


_PURE: dict[str, Operator] = {
    "selection": _pure_selection,
    "crossover": _pure_crossover,
    "mutation": _pure_mutation,
}
_OWN: dict[str, Operator] = {
    "selection": _own_selection,
    "crossover": _own_crossover,
    "mutation": _own_mutation,
}


def _kept_in(space: Space, given: Any, count: int, what: str) -> Array:
    """A copy that kernels can trust: clipped and rounded into a box, or checked permutations."""
    genes, shape = np.asarray(given), (count, space.size)
    if genes.shape != shape or genes.dtype.kind not in "fiub" or np.isnan(genes).any():
        raise ValueError(f"{what} must have shape {shape} and no NaN, not {brief(given)}")
    if isinstance(space, Box):
        genes = space.snapped(genes)
    elif (broken := (np.sort(genes, axis=1) != np.arange(space.size)).any(axis=1)).any():
        raise ValueError(f"{what} must be permutations, and {brief(genes[broken][0])} is not one")
    return genes.astype(gene_type(space), order="C")
