"""Boxes of real, whole and categorical coordinates."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamopt.spaces.conditions import conditions_of
from streamopt.spaces.dimensions import (
    Choice,
    Dimension,
    Integer,
    Real,
    as_column,
    as_dimension,
    stable_name,
)
from streamopt.spaces.ladders import ladder_of
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Bools, Floats, digest, read_only
from streamopt.support.compilation import jitable, kernel
from streamopt.support.inputs import as_array

if TYPE_CHECKING:
    from numpy.random import Generator

LOW, HIGH, DISCRETE, CATEGORICAL = range(4)
"""The rows of `Box.limits`."""

FAR = 1e307
"""Stands in for an infinite bound, so that no step overflows."""


class Box(Space):
    """A product of `Real`, `Integer` and `Choice` coordinates, named or in order.

    Attributes:
        low, high: The bounds of the genes, both included.
        discrete: Which genes are rounded: integers, choices and coordinates with a step.
        categorical: Which genes are choices.
        log: Which genes are logarithms of reals.
        literal: Whether a row of genes, once rounded, is the candidate itself.
        conditions: What decides whether each name is active.
    """

    def __init__(self, dimensions: Sequence[Any], names: Sequence[str] | None = None) -> None:
        if len(dimensions) == 0:
            raise ValueError("the space has no coordinates")
        dimensions = list(dimensions)
        self.size = len(dimensions)
        self.names = None if names is None else tuple(names)
        # A long space is mostly one dimension repeated, which needs checking once.
        identities = np.fromiter(map(id, dimensions), np.uintp, self.size)
        _, firsts, kinds = np.unique(identities, return_index=True, return_inverse=True)
        checked = {
            i: as_dimension(dimensions[i], self.label(i), names is not None)
            for i in sorted(firsts.tolist())
        }
        distinct = [checked[i] for i in firsts.tolist()]

        def column(read: Callable[[Any], Any], dtype: type) -> Array:
            return read_only(np.fromiter(map(read, distinct), dtype, len(distinct))[kinds])

        self.dimensions: tuple[Dimension, ...] = tuple(column(lambda d: d, object).tolist())
        self._least, self._most = column(lambda d: d.low, float), column(lambda d: d.high, float)
        self.discrete = column(lambda d: not isinstance(d, Real) or d.step is not None, bool)
        self.categorical = column(lambda d: isinstance(d, Choice), bool)
        self.log = column(lambda d: isinstance(d, Real) and d.log, bool)
        self.conditions = [] if self.names is None else conditions_of(self.dimensions, self.names)
        self._ladders = [
            (np.flatnonzero(kinds == kind), ladder)
            for kind, ladder in enumerate(map(ladder_of, distinct))
            if ladder is not None
        ]
        low, high = self._to_genes(self._least), self._to_genes(self._most)
        for columns, ladder in self._ladders:
            low[columns], high[columns] = 0, ladder.top
        self.low: Floats = read_only(low)
        self.high: Floats = read_only(high)
        self._rounds, self._has_logs = bool(self.discrete.any()), bool(self.log.any())
        self.literal = names is None and not self._has_logs and not self._ladders
        self.plain = self.literal and not self._rounds
        self._whole = names is None and all(isinstance(each, Integer) for each in distinct)

    def __repr__(self) -> str:
        return f"<Box of {self.size} coordinates>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled arrays would come back writable, which Numba compiles anew.
        return self._built_as(Box, self.dimensions, self.names)

    @cached_property
    def digest(self) -> str:
        options = [
            [stable_name(option) for option in each.options]
            for each in (self.dimensions if self.names else ())
            if isinstance(each, Choice)
        ]
        ladders = sorted(
            (i, [*vars(each).values()]) for at, each in self._ladders for i in at.tolist()
        )
        parts = self.names, self._least, self._most, self.discrete, self.log, options
        return digest(*parts, *ladders, *map(tuple, self.conditions))

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    @cached_property
    def padded(self) -> tuple[Floats, Floats]:
        """Bounds for continuous search, in which the end integers get a full cell each."""
        half = 0.5 * self.discrete
        return read_only(self.low - half), read_only(self.high + half)

    @cached_property
    def walls(self) -> Floats:
        """The two rows of `padded`, kept within `FAR`."""
        return read_only(np.clip(self.padded, -FAR, FAR))

    @cached_property
    def limits(self) -> Floats:
        """`low`, `high`, `discrete` and `categorical` as the rows of one array, for kernels."""
        return read_only(np.array([self.low, self.high, self.discrete, self.categorical]))

    def label(self, index: int) -> str:
        return f"coordinate {index if self.names is None else repr(self.names[index])}"

    def require_bounds(self, way_out: str = "give finite bounds") -> None:
        if not self.bounded:
            index = int(np.argmin(np.isfinite(self.low) & np.isfinite(self.high)))
            raise ValueError(f"{self.label(index)} is unbounded: {way_out}")

    def sample(self, rng: "Generator", count: int) -> Floats:
        self.require_bounds()
        low, high = self.padded
        share = rng.random((count, self.size))
        genes: Floats = low * (1 - share) + high * share
        # Annealing a Python function of reals needs no kernel, and so no wait for Numba.
        return self.snapped(genes) if self._rounds else genes.clip(low, high, out=genes)

    def snapped(self, genes: Array, columns: Array | None = None) -> Floats:
        """The nearest genes that are in bounds, and whole where they must be.

        `columns` gives the coordinate of each gene, unless they are whole rows.
        """
        limits = self.limits if columns is None else read_only(self.limits.take(columns, axis=1))
        snapped = np.array(genes, float, order="C", ndmin=1)
        _snap(snapped if snapped.ndim == 2 else snapped.reshape(-1, snapped.shape[-1]), limits)
        return snapped

    def active(self, genes: Array) -> Bools:
        """For each gene of each row, whether the candidate has it."""
        return self._active(self._values(genes))

    def canonical(self, genes: Array) -> Floats:
        genes = self.snapped(genes)
        for columns, ladder in self._ladders:
            genes[:, columns] = ladder.genes(ladder.values(genes[:, columns]))
        return np.where(self.active(genes), genes, self._resting) if self.conditions else genes

    def decode(self, genes: Array) -> Any:
        """If all genes are plain reals they must be in bounds. Else they are snapped."""
        if self.plain:
            return genes.copy()
        if self._whole:
            is_exact = self.literal and genes.dtype.kind in "iub"
            return (genes if is_exact else self._values(genes)).astype(np.int64)
        if self.names is None:
            return self._values(genes)
        values = self._values(genes) if self._rounds or self._has_logs else genes.astype(float)
        columns = values.T.tolist()
        for i, options in self._discrete_options.items():
            whole = map(int, columns[i])
            columns[i] = whole if options is None else map(options.__getitem__, whole)
        rows = list(map(self._as_dict, *columns))
        if self.conditions:
            places, inactive = (~self._active(values)).nonzero()
            for i, j in zip(places.tolist(), inactive.tolist(), strict=True):
                del rows[i][self.names[j]]
        return rows

    def solution(self, genes: Array) -> Any:
        return read_only(genes.copy()) if self.plain else super().solution(genes)

    def columns(self, genes: Array) -> Any:
        if self.names is None:
            return self.decode(genes)
        values = self._values(genes)
        columns = dict(zip(self.names, values.T.copy(), strict=True))
        for i, options in self._option_columns.items():
            whole = values[:, i].astype(np.int64)
            columns[self.names[i]] = whole if options is None else options[whole]
        if self.conditions:
            active = self._active(values)
            for i in {each.child for each in self.conditions}:
                column, gap = columns[self.names[i]], None if self.categorical[i] else np.nan
                columns[self.names[i]] = np.where(active[:, i], column, gap)
        return columns

    def encode(self, candidate: Any, name: str = "x0") -> Floats:
        if self.names is not None:
            candidate = self._numbers(self.names, candidate, name)
        elif isinstance(candidate, Mapping):
            raise ValueError(f"{name} has names, but the space has none: give a list of numbers")
        values = np.array(as_array(name, candidate), dtype=float, ndmin=1)
        if values.shape != (self.size,):
            raise ValueError(f"{name} has shape {values.shape}, but the space has {self.size}")
        inside = np.isfinite(values) & (self._least <= values) & (values <= self._most)
        exact = ~self.discrete | (values == np.rint(values))
        for columns, ladder in self._ladders:
            exact[columns] = ladder.holds(values[columns])
        inside &= exact
        if not inside.all():
            index = int(np.argmin(inside))
            raise ValueError(
                f"{name} is outside the space: {self.label(index)} is {values[index]}, "
                f"not in {self.dimensions[index]}"
            )
        return self._to_genes(values)

    def holds(self, genes: Array) -> bool:
        low, high = self.padded
        fits = genes.shape[1:] == (self.size,) and genes.dtype.kind in "fiub"
        return fits and bool((np.isfinite(genes) & (low <= genes) & (genes <= high)).all())

    def checked(self, genes: Array) -> Floats:
        return self.snapped(super().checked(genes))

    @cached_property
    def _discrete_options(self) -> dict[int, tuple[Any, ...] | None]:
        """By position, the options of each choice, and None for each integer."""
        return {
            i: each.options if isinstance(each, Choice) else None
            for i, each in enumerate(self.dimensions)
            if not isinstance(each, Real)
        }

    @cached_property
    def _option_columns(self) -> dict[int, Array | None]:
        listed = self._discrete_options.items()
        return {i: None if options is None else as_column(options) for i, options in listed}

    @cached_property
    def _as_dict(self) -> Any:
        """From a value for each name to a dict, by a literal: it is thrice as quick as `zip`."""
        places = range(self.size)
        items = ", ".join(f"k{i}: v{i}" for i in places)
        source = f"lambda {', '.join(f'v{i}' for i in places)}: {{{items}}}"
        return eval(source, {f"k{i}": name for i, name in enumerate(self.names or ())})

    @cached_property
    def _value_limits(self) -> Floats:
        """`limits` for `_values`, none of which needs rounding."""
        return read_only(np.array([self._least, self._most, np.zeros(self.size)]))

    @cached_property
    def _resting(self) -> Floats:
        """The genes of inactive names: mid-range, from where a search does best if they wake."""
        low, high = self.walls
        middle = np.where(np.isfinite(self.low) & np.isfinite(self.high), low / 2 + high / 2, 0.0)
        return self._to_genes(self._values(middle[None])[0])

    def _values(self, genes: Array) -> Floats:
        """Rows of numbers as the user means them, but with a position for each choice."""
        values = self.snapped(genes)
        for columns, ladder in self._ladders:
            values[:, columns] = ladder.values(values[:, columns])
        if self._has_logs:
            np.exp(values, out=values, where=self.log)
            _snap(values, self._value_limits)
        return values

    def _active(self, values: Floats) -> Bools:
        active = np.ones(values.shape, bool)
        for child, parent, allowed in self.conditions:
            active[:, child] &= active[:, parent] & (values[:, parent, None] == allowed).any(axis=1)
        return active

    def _numbers(self, names: Sequence[str], candidate: Any, name: str) -> list[Any]:
        """A named candidate's `_values`. Whatever it holds for an inactive name is passed over."""
        if not hasattr(candidate, "keys") or not set(candidate.keys()) <= set(names):
            raise ValueError(f"{name} must be a mapping with the keys {list(names)}")

        def number(index: int) -> Any:
            dimension, key = self.dimensions[index], names[index]
            if key not in candidate.keys():  # noqa: SIM118  # It may be a series.
                raise ValueError(
                    f"{name} must be a mapping with the keys {list(names)}: no {key!r}"
                )
            value = candidate[key]
            if not isinstance(dimension, Choice):
                return value
            if (position := dimension.index(value)) is None:
                raise ValueError(f"{name} is outside the space: {self.label(index)} is {value!r}")
            return position

        inactive = set()
        for child, parent, allowed in self.conditions:
            if child not in inactive and (parent in inactive or number(parent) not in allowed):
                inactive.add(child)
        resting = self._values(self._resting[None])[0] if inactive else ()
        return [resting[i] if i in inactive else number(i) for i in range(self.size)]

    def _to_genes(self, values: Floats) -> Floats:
        genes = values.copy()
        np.log(values, out=genes, where=self.log)
        for columns, ladder in self._ladders:
            genes[columns] = ladder.genes(values[columns])
        return genes

    def _built_as(self, base: type, *arguments: Any) -> tuple[Any, ...]:
        """How to pickle `base(*arguments)`, with whatever a subclass has added to it."""
        if type(self) is base:
            return base, arguments
        inherited = {*vars(Bits(1)), *dir(Box)}
        added = {name: value for name, value in vars(self).items() if name not in inherited}
        return _rebuilt, (type(self), base, arguments), added


@jitable(forceinline=True, allocates=False)
def snapped_gene(gene: float, limits: Floats, i: int) -> float:
    """The nearest that gene `i` may be. NaN stays NaN."""
    if limits[DISCRETE, i]:
        gene = np.rint(gene) + 0.0  # Turns -0.0 to 0.0, so that equal integers have equal bytes.
    gene = limits[LOW, i] if gene < limits[LOW, i] else gene
    return limits[HIGH, i] if gene > limits[HIGH, i] else gene


@kernel(allocates=False)
def _snap(rows: Floats, limits: Floats) -> None:
    if rows.shape[1] != limits.shape[1]:
        raise ValueError("each row needs one gene for each coordinate of the space")
    for k in range(len(rows)):
        for i in range(rows.shape[1]):
            rows[k, i] = snapped_gene(rows[k, i], limits, i)


def _rebuilt(kind: type[Box], base: Any, arguments: tuple[Any, ...]) -> Box:
    box = kind.__new__(kind)
    base.__init__(box, *arguments)
    return box


class Bits(Box):
    """Strings of `n` zeros and ones. The objective gets an integer array.

    Args:
        n: The number of bits.
    """

    def __init__(self, n: int) -> None:
        n = checks.whole("n", n, least=1)
        checks.fits_in_memory(f"Bits({n})", 256 * n, "use fewer bits")
        super().__init__([Integer(0, 1)] * n)

    def __repr__(self) -> str:
        return f"Bits({self.size})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._built_as(Bits, self.size)

    def sample(self, rng: "Generator", count: int) -> Floats:
        return rng.integers(2, size=(count, self.size), dtype=bool).astype(float)
