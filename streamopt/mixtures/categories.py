"""Columns of categories, and labels that are text: from the user's values to codes, and back.

The categories of all columns are numbered in one sequence, and the number after the last stands
for a missing value. So a component's probabilities are one row, which a code indexes. A table
holds one packed code for several columns at once, so that a pass makes fewer look-ups.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import attrs
import numpy as np

from streamopt.core.record import Record
from streamopt.mixtures.inputs import Names, as_names, as_rows, in_order, is_dask
from streamopt.mixtures.tables import ABSENT
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.inputs import as_frame, as_series
from streamopt.support.values import FrozenDict, brief

Categorical: TypeAlias = str | int | Iterable[str | int] | None

_PACKED = 256  # Combinations for one packed code. Their table must stay in the cache.
_FEW = 20  # So many categories pass for categories in a table of any length.
_UNKNOWN = -1, "-1", "nan", ""  # Labels. An array of text turns -1 and NaN into the next two.


@attrs.frozen(slots=False)
class Layout(Record):
    """What a mixture knows of its table, besides the names of the numeric columns.

    Attributes:
        categories: By name, the values of each categorical column.
        order: If there are any, the names of all columns. Those with none go by their positions.
        library: The library of the user's data frame, if it was one.
        classes: The text of `labels`, which names the first components.
    """

    saved_as: ClassVar[str] = "mixture layout"

    categories: FrozenDict = attrs.field(default=FrozenDict(), converter=FrozenDict)
    order: Names = ()
    library: str = ""
    classes: tuple[Any, ...] = ()

    @property
    def spans(self) -> list[slice]:
        """The codes of each categorical column."""
        ends = itertools.accumulate(map(len, self.categories.values()), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @functools.cached_property
    def size(self) -> int:
        """The number of categories in all, and so the code of a missing value."""
        return sum(map(len, self.categories.values()))

    def including(self, values: Mapping[str, Sequence[Any]]) -> "Layout":
        """The layout with any new categories among `values` after its own."""
        known = {name: self.categories.get(name, ()) for name in values}
        grown = {name: own + levels(set(values[name]) - set(own)) for name, own in known.items()}
        return self if grown == self.categories else self.changed(categories=FrozenDict(grown))

    @functools.cached_property
    def packs(self) -> list[dict[str, list[int]]]:
        """Runs of columns that share a packed code, with the codes of each. Missing comes last."""
        packs: list[dict[str, list[int]]] = []
        for name, span in zip(self.categories, self.spans, strict=True):
            own = [*range(span.start, span.stop), self.size]
            if not packs or math.prod(map(len, packs[-1].values())) * len(own) > _PACKED:
                packs.append({})
            packs[-1][name] = own
        return packs

    @functools.cached_property
    def unpacking(self) -> Array:
        """The codes that each packed code stands for, padded with that of a missing value."""
        rows = [each for pack in self.packs for each in itertools.product(*pack.values())]
        columns = itertools.zip_longest(*rows, fillvalue=self.size)
        return read_only(np.array(list(columns), np.uint32).T.copy())

    def codes(self, values: Mapping[str, Sequence[Any]]) -> Array:
        """The packed codes of each row. An unknown value is missing."""
        columns, first = [], 0
        for pack in self.packs:
            places = []
            for name in pack:
                own = self.categories[name]
                found = map(
                    dict(zip(own, itertools.count())).get, values[name], itertools.repeat(len(own))
                )
                places.append(np.fromiter(found, np.intp, len(values[name])))
            shape = [len(each) for each in pack.values()]
            columns.append((first + np.ravel_multi_index(places, shape)).astype(np.uint32))
            first += math.prod(shape)
        return read_only(np.column_stack(columns)) if columns else ABSENT

    @functools.cached_property
    def _runs(self) -> tuple[Array, Array]:
        sizes = np.array([len(each) for each in self.categories.values()])
        return sizes.cumsum() - sizes, sizes

    def shares(self, counts: Floats, otherwise: Floats) -> Floats:
        """`counts` by component and code, scaled to sum to 1 over each column that has any."""
        firsts, sizes = self._runs
        totals = np.add.reduceat(counts, firsts, axis=1).repeat(sizes, axis=1)
        return np.divide(counts, totals, out=otherwise.copy(), where=totals > 0)

    def widened(self, frequencies: Floats, narrower: "Layout") -> Floats:
        """The `frequencies` of a layout that this one has grown from, with 0 for what is new."""
        if self.size == narrower.size:
            return frequencies
        result = np.zeros((len(frequencies), self.size))
        for old, new in zip(narrower.spans, self.spans, strict=True):
            result[:, new][:, : old.stop - old.start] = frequencies[:, old]
        return result

    def table(self, rows: Floats, picks: list[Array]) -> Any:
        """Numbers, and an index into each column's categories, as a table like the user's."""
        columns = {
            name: [own[at] for at in pick.tolist()]
            for (name, own), pick in zip(self.categories.items(), picks, strict=True)
        }
        numbers = iter(rows.T)
        whole = {name: columns[name] if name in columns else next(numbers) for name in self.order}
        if self.library:
            import narwhals

            return narwhals.from_dict(whole, backend=self.library).to_native()  # type: ignore[arg-type]
        has_text = any(isinstance(each, str) for own in self.categories.values() for each in own)
        return np.array(list(whole.values()), object if has_text else float).T

    def named(self, components: Array, k: int) -> Array:
        """Components by their labels, where those were text."""
        if not self.classes:
            return components
        return np.array([*self.classes, *range(len(self.classes), k)], object)[components]


PLAIN = Layout()


class Parsed(NamedTuple):
    """A table's numeric columns and their names, and the values in its other columns."""

    rows: Any
    names: Names
    values: Mapping[str, Sequence[Any]] = FrozenDict()
    layout: Layout = PLAIN


def categorical_in(data: Any, categorical: Categorical) -> list[str | int]:
    """The columns that `categorical` names, and a frame's own. An empty list means none at all."""
    named = [categorical] if isinstance(categorical, str | int) else categorical
    named = [] if named is None else list(named)
    if (frame := as_frame(data)) is None or not (named or categorical is None):
        return named
    return named + [j for j, each in enumerate(frame.iter_columns()) if _holds_categories(each)]


def parsed(data: Any, chosen: Sequence[str | int]) -> Parsed:
    """`data`, with the `chosen` columns set apart as categorical."""
    if not chosen:
        return Parsed(*as_rows(data))
    if (frame := as_frame(data)) is None:
        cells = _cells(data)
        order = tuple(map(str, range(cells.shape[1])))
    else:
        order = tuple(map(str, frame.columns))
    places = sorted({_place(each, order) for each in chosen})
    others = [j for j in range(len(order)) if j not in places]
    if frame is None:
        values, rest, library = (
            {order[j]: cells[:, j].tolist() for j in places},
            cells[:, others],
            "",
        )
    else:
        values = {order[j]: frame[:, j].to_list() for j in places}
        rest, library = frame[:, others].to_native(), str(frame.implementation)
    if not (count := len(values[order[places[0]]])):
        raise ValueError("data has no rows")
    rows = as_rows(rest)[0] if others else np.empty((count, 0))
    names = tuple(order[j] for j in others) if as_names(order) else ()
    return Parsed(rows, names, values, Layout(order=order, library=library))


def parsed_like(data: Any, names: Names, layout: Layout) -> Parsed:
    """`data`, read as the table that had these numeric `names` and this `layout` was."""
    if not layout.categories:
        rows, own = as_rows(data)
        return Parsed(in_order(rows, own, names), names or own, layout=layout)
    if (frame := as_frame(data)) is None:
        data = _cells(data)
        width = data.shape[1]
    else:
        places = np.arange(frame.shape[1])[None]
        places = in_order(places, as_names(frame.columns), as_names(layout.order))[0]
        data, width = frame[:, places.tolist()].to_native(), len(places)
    if width != len(layout.order):
        raise ValueError(f"the mixture has {len(layout.order)} columns, but the data has {width}")
    chosen = [layout.order.index(name) for name in layout.categories]
    rows, _, values, _ = parsed(data, chosen)
    columns = zip(layout.categories.items(), values.values(), strict=True)
    return Parsed(rows, names, {name: _respelled(v, own) for (name, own), v in columns}, layout)


def _respelled(values: Sequence[Any], known: tuple[Any, ...]) -> Sequence[Any]:
    """`values` as the `known` ones that they spell. Chunks of one file may hold 1, 1.0 and "1"."""

    def spelling(value: Any) -> str:
        return str(value).removesuffix(".0")

    spelt, new = {spelling(each): each for each in known}, levels(set(values) - set(known))
    twins = {each: spelt[spelling(each)] for each in new if spelling(each) in spelt}
    return [twins.get(each, each) for each in values] if twins else values


def refuse_identifiers(table: Parsed) -> None:
    """A column with a value of its own for most rows says nothing about clusters."""
    for name, values in table.values.items():
        own = set(table.layout.categories[name])
        if not own:
            raise ValueError(f"column {name!r} holds only missing values: drop it")
        if len(own) > _FEW and 2 * len(own) > (count := sum(map(own.__contains__, values))):
            raise ValueError(
                f"column {name!r} has {len(own):,} different values among {count:,}, so it holds "
                "no categories: drop it, group its values, or turn it into numbers"
            )


def numbered(labels: Any, known: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """`labels` as numbers, and if they were text, the `known` classes and then any others."""
    if (series := as_series(labels)) is not None:
        values = [] if series.dtype.is_numeric() else series.to_list()
    elif labels is None or is_dask(labels) or np.ndim(labels) != 1:
        values = []
    else:
        values = _cells(labels)[:, 0].tolist() if np.asarray(labels).dtype.kind in "OUT" else []
    if not any(isinstance(each, str) for each in set(values)):
        return labels, known
    classes = known + levels(set(values) - {*_UNKNOWN, *known})
    numbers = {each: place for place, each in enumerate(classes)}
    return [numbers.get(each, -1) for each in values], classes


def levels(values: set[Any]) -> tuple[Any, ...]:
    """The values that are not missing, in order. NaN and pandas' NA do not equal themselves."""
    plain = (each.item() if isinstance(each, np.generic) else each for each in values)
    present = (each for each in plain if each is not None and (each == each) is True)
    return tuple(
        sorted(present, key=lambda v: (0, v) if isinstance(v, int | float) else (1, str(v)))
    )


def _holds_categories(series: Any) -> bool:
    import narwhals as nw

    if series.dtype == nw.Object:
        return any(isinstance(each, str | bool) for each in series.to_list())
    return series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Boolean)


def _cells(data: Any) -> Array:
    """Anything but a frame, as a 2-D array whose values keep their own types."""
    if is_dask(data) or hasattr(data, "to_dask_array"):
        raise TypeError("categorical columns must be in memory: pass batches to online_mixture")
    cells = data if isinstance(data, np.ndarray) else np.asarray(data, object)
    if np.ma.isMaskedArray(cells):
        cells = np.where(np.ma.getmaskarray(cells), None, cells.astype(object))  # type: ignore[call-overload]
    if cells.ndim not in (1, 2):
        raise ValueError(f"data must be a dense table of rows and columns, not {brief(data)}")
    return cells if cells.ndim == 2 else cells[:, None]


def _place(column: Any, order: Names) -> int:
    """The position of a column that is given by its position or its name."""
    is_position = isinstance(column, int | np.integer) and not isinstance(column, bool)
    if is_position and 0 <= column < len(order):
        return int(column)
    if str(column) in order:
        return order.index(str(column))
    raise ValueError(f"categorical has {column!r}, but the columns are {brief(order)}")
