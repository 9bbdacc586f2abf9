"""A mixture of Gaussians: the result of a fit, and a start for one."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, TypeAlias

import attrs
import numpy as np
from numpy.typing import ArrayLike

from streamopt.core.randomness import Seed, drawing, resolve_seed
from streamopt.core.record import Record, assembled
from streamopt.mixtures.categories import PLAIN, Layout, parsed_like
from streamopt.mixtures.densities import CORRELATED, UNSTACKING, Densities, factorised, stacked
from streamopt.mixtures.inputs import (
    Data,
    Names,
    as_names,
    as_table,
    is_dask,
    per_row,
    refuse_infinity,
)
from streamopt.mixtures.tables import ABSENT, RowBlock, block_size
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats, read_only
from streamopt.support.inputs import aligned, as_series, index_of
from streamopt.support.threads import map_blocks

RowWork: TypeAlias = Callable[[Densities, RowBlock], Array]

COVARIANCE_TYPES = ("full", "diag", "spherical", "tied")


def covariance_shape(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    return {"full": (k, d, d), "diag": (k, d), "spherical": (k,), "tied": (d, d)}[covariance_type]


@attrs.frozen(slots=False, init=False)
class Mixture(Record):
    """A mixture of k Gaussians in d dimensions, with any categorical columns beside them.

    Its methods take rows as `gaussian_mixture` does, NaN included. Given a Dask array, those
    with a result for each row return a lazy Dask array. Given a pandas series, `predict` and
    `score_samples` keep its index.

    Attributes:
        weights: Shape (k,). They sum to 1.
        means: Shape (k, d).
        covariances: Shape (k, d, d) if full, (k, d) if diag, (k,) if spherical, (d, d) if tied.
        covariance_type: Read from the covariances, unless they could be both diag and tied.
        columns: The numeric columns' names, which a fit takes from a data frame. If the mixture
            and the data both have names, columns are matched by them, and otherwise by position.
        frequencies: The `probabilities` of all categorical columns, side by side.
        layout: The categories, the order of all columns and any text labels, as a fit found them.

    >>> Mixture([0.5, 0.5], [0, 10], [1, 1]).predict([1, 9, 4])
    array([0, 1, 0])
    """

    saved_as: ClassVar[str] = "mixture"

    weights: Floats
    means: Floats
    covariances: Floats
    covariance_type: str
    columns: Names
    frequencies: Floats = attrs.field(default=ABSENT, repr=False)
    layout: Layout = attrs.field(default=PLAIN, repr=False)

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance_type: str | None = None,
        columns: Iterable[str] = (),
        frequencies: ArrayLike = ABSENT,
        layout: Layout = PLAIN,
    ) -> None:
        weights, means, covariances, frequencies = (
            read_only(np.array(each, float, order="C"))
            for each in (weights, means, covariances, frequencies)
        )
        if means.ndim == 1:
            means = means[:, None]
        if means.ndim != 2 or not means.size + layout.size or weights.shape != means.shape[:1]:
            raise ValueError(
                f"weights and means need shapes (k,) and (k, d), not {weights.shape} "
                f"and {means.shape}"
            )
        if not (weights.min() >= 0 and abs(weights.sum() - 1) < 1e-6):
            raise ValueError(f"weights must sum to 1, with none negative, not {weights}")
        if abs(weights.sum() - 1) > 1e-12:
            weights = read_only(weights / weights.sum())
        if not np.isfinite(means).all():
            raise ValueError("means must be finite")
        if frequencies.shape != ((len(means), layout.size) if layout.size else (0,)) or (
            layout.size
            and not (
                frequencies.min() >= 0
                and np.allclose(layout.shares(frequencies, frequencies + 1), frequencies)
            )
        ):
            raise ValueError("frequencies must sum to 1 for each component and categorical column")
        kind = _read_type(covariances, len(means), means.shape[1], covariance_type)
        names = as_names(columns)
        if len(names) not in (0, means.shape[1]):
            raise ValueError(f"the means have {means.shape[1]} columns, not the {len(names)} named")
        vars(self).update(
            weights=weights,
            means=means,
            covariances=covariances,
            covariance_type=kind,
            columns=names,
            frequencies=frequencies,
            layout=layout,
        )

    @property
    def categories(self) -> dict[str, tuple[Any, ...]]:
        """By name, the values of each categorical column."""
        return dict(self.layout.categories)

    @property
    def probabilities(self) -> dict[str, Floats]:
        """By name, each categorical column's probabilities, by component and category."""
        spans = zip(self.layout.categories, self.layout.spans, strict=True)
        return {name: self.frequencies[:, span] for name, span in spans}

    def predict(self, data: Data) -> Array:
        """The likeliest component of each row of `data`: its label, if `labels` were text."""

        def likeliest(model: Densities, rows: RowBlock) -> Array:
            return self.layout.named(model.whole_joint(rows).argmax(axis=0), len(self.weights))

        return self._by_row(data, likeliest, object if self.layout.classes else np.int64)

    def predict_proba(self, data: Data) -> Floats:
        """The responsibilities: each component's probability for each row of `data`, as (n, k)."""
        return self._by_row(
            data, lambda model, rows: model.posterior(rows)[1].T, float, len(self.weights)
        )

    def score_samples(self, data: Data) -> Floats:
        """The log-density of each row of `data`, or of its observed part."""
        return self._by_row(data, lambda model, rows: model.posterior(rows)[0], float)

    def log_likelihood(self, data: Data, weights: Data | None = None) -> float:
        """The total log-likelihood of `data`, whose rows count `weights` times."""
        return self._weighed(data, weights)[0]

    def bic(self, data: Data, weights: Data | None = None) -> float:
        """The Bayesian information criterion on `data`. Lower is better.

        `weights` count as repeats. If they average under 1, they are first scaled to average 1.
        """
        value, weight, count = self._weighed(data, weights)
        return 2 * (bic_penalty(self, weight, count) - value) * max(count / weight, 1)

    def aic(self, data: Data, weights: Data | None = None) -> float:
        """Akaike's information criterion on `data`. Lower is better. For `weights`, see `bic`."""
        value, weight, count = self._weighed(data, weights)
        return 2 * self.free_parameters - 2 * value * max(count / weight, 1)

    def sample(self, n: int = 1, seed: Seed = None) -> tuple[Any, Array]:
        """`n` independent rows, which `seed` fixes, and the component that each came from.

        With categorical columns, the rows are a table of the kind that was fitted.
        """
        (k, d), n = self.means.shape, checks.whole("n", n)
        checks.fits_in_memory(f"a sample of {n:,} rows", 16 * n * (d + 1), "draw it in parts")
        with drawing(resolve_seed(seed), 0) as rng:
            components, rows = rng.choice(k, n, p=self.weights), rng.standard_normal((n, d))
            picks = [rng.random(n) for _ in self.layout.categories]
        layers = stacked(self)
        for c in range(k):
            own, spread = components == c, layers[c % len(layers)]
            for pick, chances in zip(picks, self.probabilities.values(), strict=True):
                pick[own] = chances[c, :-1].cumsum().searchsorted(pick[own], "right")
            if self.covariance_type in CORRELATED:
                rows[own] = rows[own] @ np.linalg.cholesky(spread).T + self.means[c]
            else:
                rows[own] = rows[own] * np.sqrt(spread) + self.means[c]
        table = self.layout.table(rows, [each.astype(int) for each in picks]) if picks else rows
        return table, self.layout.named(components, k)

    @property
    def free_parameters(self) -> int:
        """The number of parameters that `bic` and `aic` charge for."""
        (k, d), spreads = self.means.shape, self.covariances.size
        if self.covariance_type in CORRELATED:
            spreads = spreads // d * (d + 1) // 2
        return int(k - 1 + k * (d + self.layout.size - len(self.layout.categories)) + spreads)

    def _weighed(self, data: Data, weights: Any) -> tuple[float, float, int]:
        """The log-likelihood, the total weight, and the number of rows that have any."""
        data, weights = aligned(data=data, weights=weights)
        scores = self.score_samples(data)
        if weights is None:
            return float(scores.sum()), len(scores), len(scores)
        weights = per_row("weights", weights, len(scores)).astype(float)
        if not (weights.min() >= 0 and 0 < weights.max() < math.inf):
            raise ValueError("weights must be finite, with none negative and not all zero")
        counts = weights > 0
        value = (np.where(counts, scores, 0) * weights).sum()
        return float(value), float(weights.sum()), int(counts.sum())

    def _by_row(self, data: Any, work: RowWork, dtype: type, *shape: int) -> Array:
        d = self.means.shape[1]
        data = as_table(data, d + len(self.layout.categories))
        index = None if as_series(data) is None else index_of(data)
        rows, names, values, _ = parsed_like(data, self.columns, self.layout)
        if rows.shape[1] != d:
            raise ValueError(f"the mixture has {d} columns, but the data has {rows.shape[1]}")
        evaluate = functools.partial(
            self._evaluated, work, dtype, shape, names, self.layout.codes(values)
        )
        if not is_dask(rows):
            result = evaluate(rows, 0)
            return result if index is None or shape else type(data)(result, index=index)
        rows = rows.rechunk({1: -1})
        lazy: Array = rows.map_blocks(
            lambda chunk, block_info: evaluate(chunk, block_info[0]["array-location"][0][0]),
            chunks=(rows.chunks[0], *shape),
            drop_axis=[] if shape else 1,
            meta=np.empty((0, *shape), dtype),
        )
        return lazy

    def _evaluated(
        self,
        work: RowWork,
        dtype: type,
        shape: tuple[int, ...],
        names: Names,
        codes: Array,
        rows: Array,
        first: int,
    ) -> Array:
        """`work` on rows in memory, which begin at row `first` of the user's table."""
        d = self.means.shape[1]
        result: Array = np.empty((len(rows), *shape), dtype)
        model = functools.cache(lambda missing: factorised(self, np.ones(d), missing)[0])

        def fill(block: RowBlock) -> None:
            block = block.clean()
            start, part = block[:2]
            missing = not np.isfinite(part).all()
            if missing:
                refuse_infinity(part, first + start, names)
            result[start : start + len(part)] = work(model(missing), block)

        map_blocks(fill, RowBlock(0, rows, codes=codes).split(block_size(d)))
        return result


def remade(
    like: Mixture, weights: Floats, means: Floats, layers: Floats, frequencies: Floats | None = None
) -> Mixture:
    """A mixture for the same table that takes over these arrays, unchecked."""
    fields = like.__dict__.copy()
    fields["weights"], fields["means"] = read_only(weights), read_only(means)
    fields["covariances"] = read_only(layers)[UNSTACKING[like.covariance_type]]
    if frequencies is not None:
        fields["frequencies"] = read_only(frequencies)
    return assembled(Mixture, fields)


def variances_of(mixture: Mixture) -> Floats:
    """The covariances' diagonals, by layer and column."""
    layers = stacked(mixture)
    return layers.diagonal(0, 1, 2) if mixture.covariance_type in CORRELATED else layers[:, 0]


def bic_penalty(mixture: Mixture, weight: float, count: int) -> float:
    """What BIC takes off the log-likelihood of `count` rows of that total `weight`.

    Weights that average under 1 cannot be repeats. Taken as such, those that sum to 1 would make
    every further component free.
    """
    rows = max(weight, count)
    return mixture.free_parameters * math.log(rows) / 2 * (weight / rows)


def _read_type(covariances: Floats, k: int, d: int, given: str | None) -> str:
    kinds = (
        [checks.one_of("covariance_type", given, COVARIANCE_TYPES)] if given else COVARIANCE_TYPES
    )
    shapes = {kind: covariance_shape(kind, k, d) for kind in kinds}
    fitting = [kind for kind in kinds if shapes[kind] == covariances.shape]
    if not fitting:
        options = " or ".join(f"{shape} if {kind}" for kind, shape in shapes.items())
        raise ValueError(f"covariances need shape {options}, not {covariances.shape}")
    valid = [kind for kind in fitting if _is_valid(covariances, kind)]
    if not valid:
        raise ValueError("covariances must be finite, symmetric and positive definite")
    if len(valid) > 1 and d > 1:
        raise ValueError("these covariances could be 'diag' or 'tied': give covariance_type")
    return valid[0]


def _is_valid(covariances: Floats, kind: str) -> bool:
    if not np.isfinite(covariances).all():
        return False
    if kind not in CORRELATED:
        return bool(covariances.min(initial=1) > 0)
    try:
        np.linalg.cholesky(covariances)
    except np.linalg.LinAlgError:
        return False
    spread = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1))
    skew = np.abs(covariances - covariances.swapaxes(-2, -1))
    return bool((skew <= 1e-6 * spread[..., None] * spread[..., None, :]).all())
