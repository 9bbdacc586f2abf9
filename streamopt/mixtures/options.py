"""The keywords of `gaussian_mixture` and `fit_mixture`, stated once, and their checks."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, Protocol, TypeVar

import attrs
import numpy as np

from streamopt.core.randomness import Seed
from streamopt.mixtures.categories import (
    Categorical,
    Layout,
    Parsed,
    categorical_in,
    parsed,
    parsed_like,
)
from streamopt.mixtures.inputs import Data
from streamopt.mixtures.kernels import COVARIANCES
from streamopt.mixtures.kmeans import STARTS
from streamopt.mixtures.mixture import COVARIANCE_TYPES, Mixture, covariance_shape
from streamopt.support import checks, docstrings
from streamopt.support.arrays import Bools
from streamopt.support.values import brief

Keywords = ParamSpec("Keywords")
T = TypeVar("T")
D_contra = TypeVar("D_contra", contravariant=True)
K_contra = TypeVar("K_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

COLLAPSE = 1e-8
"""A variance this small, in units of its columns' squared scales, has collapsed."""

_PARAMETERS = ("weights", "means", "covariances")


@attrs.frozen(eq=False, kw_only=True)
class ModelOptions:
    """What to fit, whether the rows come at once or in batches.

    Args:
        covariance: "full", "diag", "spherical" or "tied". By default that of `start`, or "full".
        categorical: The columns that hold categories, by name or position, besides a data frame's
            text, category and boolean ones. `[]` means none. A `start` brings its own.
        start: "k-means++", "random" or a `Mixture`.
        regularization: The least variance in any direction, in units of the columns' squared
            scales. It has no effect on a fit that stays above it.
        seed: Fixes the start.
    """

    covariance: str | None = checks.field(checks.one_of, None, options=COVARIANCE_TYPES)
    categorical: Categorical = None
    start: str | Mixture = "k-means++"
    regularization: float = checks.field(checks.number, COLLAPSE, low=0, high=1)
    seed: Seed = None

    def read(self, data: Data | Parsed) -> Parsed:
        """`data` with its categories found, and its columns in the order of any `start`."""
        if isinstance(data, Parsed):
            table = data
        elif isinstance(self.start, Mixture) and (self.start.categories or not self.categorical):
            table = parsed_like(data, self.start.columns, self.start.layout)
        else:
            table = parsed(data, categorical_in(data, self.categorical))
        return table._replace(layout=table.layout.including(table.values))


@attrs.frozen(eq=False, kw_only=True)
class Options(ModelOptions):
    """How to fit a mixture to one table.

    Args:
        assignment: "soft", or "hard" to give each row wholly to its likeliest component.
        weights: How many times each row counts.
        labels: Each row's component, as a number or as text. -1 or None where it is unknown.
        fixed: Which of "weights", "means" and "covariances" stay as in `start`, or a mapping from
            those names to the components in which they do.
        tol: Converge when the estimated distance to the limit is at most this many standard
            deviations.
    """

    assignment: str = checks.field(checks.one_of, "soft", options=("soft", "hard"))
    weights: Data | None = None
    labels: Data | None = None
    fixed: str | Iterable[str] | Mapping[str, Iterable[int]] = ()
    tol: float = checks.field(checks.number, 1e-5, low=0)

    @property
    def covariance_type(self) -> str:
        default = self.start.covariance_type if isinstance(self.start, Mixture) else "full"
        return self.covariance or default

    def checked_start(self, ks: list[int], d: int, layout: Layout) -> str | Mixture:
        start, covariance = self.start, self.covariance_type
        if isinstance(start, str):
            return checks.one_of("start", start, STARTS)
        if not isinstance(start, Mixture):
            raise TypeError(
                f"start must be 'k-means++', 'random' or a so.Mixture, not {brief(start)}"
            )
        k, columns = start.means.shape
        if [k] != ks or columns != d:
            raise ValueError(
                f"start has k={k} and {columns} columns, but the fit has "
                f"k={', '.join(map(str, ks))} and {d} columns"
            )
        if start.categories.keys() != layout.categories.keys():
            raise ValueError(
                f"start lacks the categorical columns {brief(list(layout.categories))}"
            )
        covariances, shape = start.covariances, covariance_shape(covariance, k, d)
        if d == 1 and covariances.size == math.prod(shape):
            covariances = covariances.reshape(shape)
        elif start.covariance_type != covariance:
            raise ValueError(
                f"start has {start.covariance_type} covariances, not {covariance} ones"
            )
        frequencies = layout.widened(start.frequencies, start.layout)
        return Mixture(start.weights, start.means, covariances, covariance, (), frequencies, layout)

    def fixed_mask(self, k: int) -> Bools:
        """What stays as in the start, by parameter and component."""
        fixed, mask = self.fixed, np.zeros((len(_PARAMETERS), k), bool)
        if not isinstance(fixed, Mapping):
            fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed, range(k))
        for name, components in fixed.items():
            row = _PARAMETERS.index(checks.one_of("fixed", name, _PARAMETERS))
            for c in components:
                mask[row, checks.one_of(f"a component in fixed[{name!r}]", c, range(k))] = True
        if mask.any():
            if not isinstance(self.start, Mixture):
                raise ValueError("fixed parameters need values: give start=so.Mixture(...)")
            if self.covariance_type == "tied" and 0 < mask[COVARIANCES].sum() < k:
                raise ValueError("a tied covariance is fixed for all components or for none")
        return mask


class Fit(Protocol[D_contra, K_contra, Keywords, R_co]):
    def __call__(
        self, data: D_contra, k: K_contra, *args: Keywords.args, **options: Keywords.kwargs
    ) -> R_co: ...


def keywords_of(
    options: Callable[Keywords, T],
) -> Callable[[Callable[[D_contra, K_contra, T], R_co]], Fit[D_contra, K_contra, Keywords, R_co]]:
    """Let `function(data, k, options)` take the fields of `options` as keywords.

    Its signature and its docstring get their types, defaults and descriptions.
    """
    kind: Any = options
    own = {
        field.name: inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type
        )
        for field in attrs.fields(kind)
    }

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **given: Any) -> Any:
            leading = {name: given.pop(name) for name in (data.name, k.name) if name in given}
            for name in given.keys() - own.keys():
                raise TypeError(f"{call.__name__} has no option {name!r}, only {', '.join(own)}")
            return function(*args, **leading, options=kind(**given))

        signature = inspect.signature(function)
        data, k, _ = signature.parameters.values()
        vars(call)["__signature__"] = signature.replace(parameters=[data, k, *own.values()])
        entries = docstrings.arguments(function, *kind.__mro__)
        call.__doc__ = docstrings.with_arguments(function, entries, [data.name, k.name, *own])
        return call

    return decorate
