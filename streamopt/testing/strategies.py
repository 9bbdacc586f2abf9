"""Hypothesis strategies for what optimisers take, each with its right answer where it has one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import attrs
import numpy as np
from hypothesis import strategies as st

from streamopt.annealing import adaptive, reheating
from streamopt.mixtures import Mixture
from streamopt.mixtures.mixture import COVARIANCE_TYPES
from streamopt.pipeline.schedules import Schedule, cauchy, geometric, linear, logarithmic
from streamopt.spaces.box import Bits, Box
from streamopt.spaces.dimensions import Choice, Dimension, Integer, Real
from streamopt.spaces.ladders import ladder_of
from streamopt.spaces.permutation import Permutation
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.spaces.space import Space
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, Ints
from streamopt.testing.properties import as_strategy

__all__ = [
    "KnownOptimum",
    "KnownRoot",
    "MixtureData",
    "bracketed_functions",
    "mixture_data",
    "mixtures",
    "objectives",
    "points",
    "populations",
    "schedules",
    "seeds",
    "spaces",
]

T = TypeVar("T")
Drawn: TypeAlias = T | st.SearchStrategy[T]
"""A value, or a strategy of such values."""


def seeds() -> st.SearchStrategy[int]:
    """Every seed that a run records as it is.

    Returns:
        A strategy of integers.
    """
    return st.integers(0, 2**63 - 1)


def _decades(most: int) -> st.SearchStrategy[float]:
    return st.integers(-most, most).map(lambda power: 10.0**power)


def _hundredths(least: int, most: int) -> st.SearchStrategy[float]:
    return st.integers(least, most).map(lambda count: count / 100)


@st.composite
def _intervals(draw: st.DrawFn) -> tuple[float, float]:
    scale, low = draw(_decades(9)), draw(_hundredths(-1000, 1000))
    return scale * low, scale * (low + draw(_hundredths(100, 2000)))


def spaces(*kinds: str, min_size: int = 1, max_size: int = 5) -> st.SearchStrategy[SpaceLike]:
    """Spaces as users write them. Real coordinates range in width from 1e-9 to 1e10.

    Args:
        *kinds: Any of "real" (pairs of bounds), "integer", "mixed" (a list with real, log-scaled,
            integer and fixed coordinates), "named" (a dict, with choices too), "bits" and
            "permutation". By default all.
        min_size: The fewest coordinates.
        max_size: The most coordinates.

    Returns:
        A strategy of spaces.
    """
    min_size = checks.whole("min_size", min_size, least=1)
    max_size = checks.whole("max_size", max_size, least=min_size)

    def lists(*dimensions: st.SearchStrategy[Any]) -> st.SearchStrategy[list[Any]]:
        return st.lists(st.one_of(dimensions), min_size=min_size, max_size=max_size)

    whole = st.builds(
        lambda low, n: Integer(low, low + n), st.integers(-20, 20), st.integers(0, 20)
    )
    numbers = st.one_of(
        _intervals().map(lambda ends: Real(*ends)),
        whole,
        st.builds(lambda low, n: Real(low, low * 10**n, log=True), _decades(9), st.integers(1, 8)),
        _intervals().map(lambda ends: Real(ends[0], ends[0])),
    )
    choices = st.lists(st.sampled_from(["a", "b", "c", None, 2]), min_size=1, unique=True)
    by_kind: dict[str, st.SearchStrategy[Any]] = {
        "real": lists(_intervals()),
        "integer": lists(whole),
        "mixed": lists(numbers),
        "named": lists(numbers, choices.map(Choice)).map(
            lambda dimensions: {f"x{i}": each for i, each in enumerate(dimensions)}
        ),
        "bits": st.integers(min_size, max_size).map(Bits),
        "permutation": st.integers(min_size, max_size).map(Permutation),
    }
    return st.one_of([by_kind[checks.one_of("kind", kind, by_kind)] for kind in kinds or by_kind])


def points(space: SpaceLike) -> st.SearchStrategy[Any]:
    """Candidates of `space` as an objective sees them, often on a face or in a corner.

    Args:
        space: Any space.

    Returns:
        A strategy of arrays, or of dicts if the space is named.
    """
    space = as_space(space)
    if not isinstance(space, Box):
        return st.permutations(range(space.size)).map(np.array)
    coordinates = st.tuples(*map(_coordinates, space.dimensions))
    if (names := space.names) is not None:
        named = coordinates.map(lambda values: dict(zip(names, values, strict=True)))
        return named.map(
            lambda each: {key: each[key] for key in space.solution(space.encode(each))}
        )
    kind = int if all(isinstance(each, Integer) for each in space.dimensions) else float
    return coordinates.map(lambda values: np.array(values, kind))


def _coordinates(dimension: Dimension) -> st.SearchStrategy[Any]:
    if isinstance(dimension, Choice):
        return st.sampled_from(dimension.options)
    if (ladder := ladder_of(dimension)) is not None:
        rungs = st.one_of(st.integers(0, ladder.top), st.sampled_from([0, ladder.top]))
        kind = int if isinstance(dimension, Integer) else float
        return rungs.map(lambda rung: kind(ladder.values(np.array([rung], float))[0]))
    if isinstance(dimension, Integer):
        return st.integers(dimension.low, dimension.high)
    low, high = dimension.low + 0.0, dimension.high + 0.0
    if dimension.log and high < math.inf:
        logarithms = st.floats(math.log(low), math.log(high))
        inner = logarithms.map(lambda gene: min(max(math.exp(gene), low), high))
    else:
        inner = st.floats(low, high, allow_infinity=False)
    ends = [st.just(end) for end in (low, high) if math.isfinite(end)]
    return st.one_of(inner, *ends)


def populations(space: SpaceLike, size: int | None = None) -> st.SearchStrategy[Array]:
    """Rows of genes, as genetic operators get them.

    Args:
        space: Any space.
        size: The number of rows; by default from 1 to 6.

    Returns:
        A strategy of 2-D arrays.
    """
    space = as_space(space)
    genes = points(space).map(space.encode)
    kind = int if isinstance(space, Bits | Permutation) else float
    rows = st.lists(genes, min_size=size or 1, max_size=size or 6)
    return rows.map(lambda each: np.array(each, kind))


_LANDSCAPES: dict[str, Callable[[Floats], Any]] = {
    "sphere": lambda z: z @ z,
    "ellipsoid": lambda z: np.geomspace(1, 1e3, len(z)) @ z**2,
    "ridge": lambda z: np.sum(np.cumsum(z) ** 2),
    "cone": lambda z: np.abs(z).sum(),
    "rugged": lambda z: np.sum(z**2 + np.sin(5 * np.pi * z) ** 2 / 5),
}


@attrs.frozen(eq=False)
class KnownOptimum:
    """An `objective` over `space` that takes its best value, `best_value`, at `best` alone.

    Attributes:
        space: Where the candidates live.
        best: The optimum.
        best_value: The value there.
        maximize: Whether that is the highest value.
        shape: The landscape's name.
        scale: What multiplies its heights.
    """

    space: SpaceLike
    best: Any
    best_value: float
    maximize: bool
    shape: str
    scale: float
    _space: Space = attrs.field(init=False, repr=False)
    _centre: Array = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        space = as_space(self.space)
        if isinstance(space, Box):
            space.require_bounds()
        object.__setattr__(self, "_space", space)
        object.__setattr__(self, "_centre", space.encode(self.best))

    def objective(self, candidate: Any) -> float:
        """The value of `candidate`. One outside the space fails the test."""
        rise = self.scale * float(_LANDSCAPES[self.shape](self._offsets(candidate)))
        return self.best_value + (-rise if self.maximize else rise)

    def distance(self, candidate: Any) -> float:
        """The greatest gap from `best` in any coordinate, as a share of that coordinate's range."""
        return float(np.abs(self._offsets(candidate)).max())

    def _offsets(self, candidate: Any) -> Any:
        space = self._space
        try:
            gaps = space.encode(candidate, "the candidate") - self._centre
        except ValueError as error:
            raise AssertionError(str(error)) from None
        if not isinstance(space, Box):
            return np.divide(gaps, space.size)
        widths = np.where(space.high > space.low, space.high - space.low, 1)
        return np.where(space.categorical, gaps != 0, gaps / widths)


@st.composite
def objectives(
    draw: st.DrawFn, space: Drawn[SpaceLike] | None = None, convex: bool = False
) -> KnownOptimum:
    """Objectives with one known optimum, to minimise or to maximise, on any scale.

    Args:
        space: A space, or a strategy of spaces. By default `spaces("real")`.
        convex: Leave out the landscape that has many local optima.

    Returns:
        A strategy of `KnownOptimum`.
    """
    where = draw(spaces("real") if space is None else as_strategy(space))
    shapes = [shape for shape in _LANDSCAPES if not (convex and shape == "rugged")]
    scale = draw(_decades(12))
    return KnownOptimum(
        where,
        best=draw(points(where)),
        best_value=scale * draw(st.integers(-3, 3)),
        maximize=draw(st.booleans()),
        shape=draw(st.sampled_from(shapes)),
        scale=scale,
    )


_CROSSINGS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "line": (lambda t: t, np.ones_like),
    "exponential": (lambda t: np.expm1(20 * t), lambda t: 20 * np.exp(20 * t)),
    "steep": (lambda t: np.arctan(1e4 * t), lambda t: 1e4 / (1 + 1e8 * t * t)),
    "triple": (lambda t: t**3, lambda t: 3 * t * t),
    "wavy": (
        lambda t: t * (2 + np.sin(40 * t)),
        lambda t: 2 + np.sin(40 * t) + 40 * t * np.cos(40 * t),
    ),
}


@attrs.frozen
class KnownRoot:
    """A function `f` whose only root between `a` and `b` is `root`. It takes arrays too.

    Attributes:
        a: One end of the bracket.
        b: The other.
        root: Where `f` is zero.
        shape: The curve's name.
        scale: What multiplies its heights.
    """

    a: float
    b: float
    root: float
    shape: str
    scale: float

    def f(self, x: Any) -> Any:
        return self.scale * _CROSSINGS[self.shape][0]((x - self.root) / (self.b - self.a))

    def fprime(self, x: Any) -> Any:
        width = self.b - self.a
        return self.scale / width * _CROSSINGS[self.shape][1]((x - self.root) / width)


@st.composite
def bracketed_functions(draw: st.DrawFn) -> KnownRoot:
    """Smooth functions with one known root, perhaps at an end. `a` may be above `b`.

    Returns:
        A strategy of `KnownRoot`.
    """
    ends = draw(_intervals())
    root = float(draw(points([ends]))[0])
    a, b = draw(st.permutations(ends))
    scale = draw(_decades(100)) * draw(st.sampled_from([1, -1]))
    return KnownRoot(a, b, root, draw(st.sampled_from(list(_CROSSINGS))), scale)


@st.composite
def mixtures(
    draw: st.DrawFn,
    k: Drawn[int] | None = None,
    d: Drawn[int] | None = None,
    covariance: Drawn[str] | None = None,
    separation: Drawn[float] | None = None,
) -> Mixture:
    """Gaussian mixtures whose columns have units from 1e-6 to 1e6. Each argument may be a strategy.

    Args:
        k: The number of components; by default from 1 to 4.
        d: The number of columns; by default from 1 to 4.
        covariance: "full", "diag", "spherical" or "tied"; by default any.
        separation: The least distance between two means, in deviations along the widest axis of
            any component; by default from 0 to 10.

    Returns:
        A strategy of `Mixture`.
    """

    def drawn(given: Any, default: st.SearchStrategy[Any]) -> Any:
        return draw(default if given is None else as_strategy(given))

    k, d = (checks.whole(name, drawn(n, st.integers(1, 4)), 1) for name, n in [("k", k), ("d", d)])
    kind = drawn(covariance, st.sampled_from(COVARIANCE_TYPES))
    checks.one_of("covariance", kind, COVARIANCE_TYPES)
    apart = checks.number("separation", drawn(separation, _hundredths(0, 1000)), low=0)
    units = np.resize([draw(_decades(6)) for _ in range(1 if kind == "spherical" else d)], d)
    rng = np.random.default_rng(draw(seeds()))
    weights, variances = rng.uniform(1, 3, k), rng.uniform(0.1, 1, (k, d))
    roots = np.linalg.qr(rng.normal(size=(k, d, d)))[0] * np.sqrt(variances)[:, None]
    roots *= units[:, None]
    full = roots @ roots.swapaxes(1, 2)
    diag = variances * units**2
    covariances = {"full": full, "tied": full[0], "diag": diag, "spherical": diag[:, 0]}[kind]
    # Distinct whole numbers in the first column keep each two means at least 1 apart.
    means = np.column_stack([rng.permutation(k), rng.uniform(0, k, (k, d - 1))])
    return Mixture(weights / weights.sum(), apart * means * units, covariances, kind)


class MixtureData(NamedTuple):
    """A sample from a mixture.

    Attributes:
        rows: The data.
        labels: The component that each row came from.
        mixture: The truth.
    """

    rows: Floats
    labels: Ints
    mixture: Mixture


@st.composite
def mixture_data(
    draw: st.DrawFn, mixture: Drawn[Mixture] | None = None, min_rows: int = 100, max_rows: int = 500
) -> MixtureData:
    """Samples from a mixture.

    Args:
        mixture: A `Mixture`, or a strategy of them; by default `mixtures()`.
        min_rows: The fewest rows.
        max_rows: The most rows.

    Returns:
        A strategy of `MixtureData`.
    """
    truth = draw(mixtures() if mixture is None else as_strategy(mixture))
    count = draw(st.integers(min_rows, max(min_rows, max_rows)))
    rows, labels = truth.sample(count, draw(seeds()))
    return MixtureData(rows, labels, truth)


def schedules(responsive: bool = False) -> st.SearchStrategy[Schedule]:
    """Schedules that never rise.

    Args:
        responsive: Also draw `reheating` and `adaptive` ones.

    Returns:
        A strategy of schedules.
    """
    starts = _decades(6)
    falling: st.SearchStrategy[Schedule] = st.one_of(
        st.builds(geometric, starts, _hundredths(0, 100)),
        st.builds(linear, starts, st.just(0.0), st.integers(1, 50)),
        st.builds(logarithmic, starts),
        st.builds(cauchy, starts),
    )
    if not responsive:
        return falling
    reheated = st.builds(reheating, falling, st.integers(1, 10))
    return st.one_of(falling, reheated, st.builds(adaptive, _hundredths(1, 99)))
