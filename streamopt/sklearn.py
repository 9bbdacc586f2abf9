"""A scikit-learn estimator over `fit_mixture`. Needs the `sklearn` extra."""

import warnings
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from streamopt.core.snapshot import CONVERGED, Snapshot
from streamopt.mixtures.categories import Categorical, categorical_in
from streamopt.mixtures.densities import CORRELATED
from streamopt.mixtures.em import Expectation
from streamopt.mixtures.fitting import Race
from streamopt.mixtures.gaussian import GaussianEM, methods_for
from streamopt.mixtures.kmeans import Guess
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.online import StepwiseEM
from streamopt.mixtures.options import Options
from streamopt.mixtures.tables import ABSENT
from streamopt.pipeline.stopping import max_iterations
from streamopt.support.arrays import Floats, Ints
from streamopt.support.inputs import aligned, as_array, as_frame

__all__ = ["GaussianMixture"]

_PEER_CONSTRAINTS = mixture.GaussianMixture._parameter_constraints


class GaussianMixture(mixture.GaussianMixture):  # type: ignore[misc]
    """`sklearn.mixture.GaussianMixture`, fitted as `so.fit_mixture` fits.

    It also takes NaN, categories and `sample_weight`, and has `partial_fit`. It has scikit-learn's
    fitted attributes, which cover the numeric columns, and two more.

    Args:
        n_components: The number of components.
        covariance_type: "full", "diag", "spherical" or "tied".
        tol: The estimated distance to the limit, in standard deviations, at which to converge.
        reg_covar: A positive number is added to every variance, in place of the unit-free floor.
        max_iter: The most accelerated iterations for each start.
        n_init: How many starts to race. None leaves it to the data.
        init_params: "kmeans" and "k-means++" seed k-means by k-means++, the others at random.
        weights_init: The weights to start from.
        means_init: The means to start from, one row for each component.
        precisions_init: The inverse covariances to start from, in the shape of `precisions_`.
        random_state: A seed or a `RandomState`, which fixes the starts and `sample`.
        warm_start: Whether `fit` starts from the last fit.
        verbose: If positive, `fit` prints one line at the end.
        verbose_interval: Accepted as in scikit-learn, and unused.
        categorical: The columns that hold categories, by name or position, besides a data frame's
            text, category and boolean ones. `[]` means none.

    Attributes:
        mixture_: The fitted `so.Mixture`, which has the `probabilities` of any categories.
        snapshot_: The winning run's last snapshot, which shows any collapsed component.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = _PEER_CONSTRAINTS | {
        name: [*_PEER_CONSTRAINTS[name], None] for name in ("reg_covar", "n_init")
    }
    _is_mixed = False  # Whether the table has categories.
    _start: str | Mixture = ""  # What the `_init` arguments gave for the first batch.

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-5,
        reg_covar: float | None = None,
        max_iter: int = 3000,
        n_init: int | None = None,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        categorical: Categorical = None,
    ) -> None:
        super().__init__(
            **{name: value for name, value in locals().items() if name in _PEER_CONSTRAINTS}
        )
        self.categorical = categorical

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to the rows of `X`."""
        self._validate_params()
        is_warm = self.warm_start and hasattr(self, "converged_")
        X, sample_weight = aligned(X=X, sample_weight=sample_weight)
        rows = self._rows(X, reset=not is_warm, ensure_min_samples=max(2, self.n_components))
        seed = self._seed()
        options = attrs.evolve(self._options, weights=sample_weight)
        options = attrs.evolve(options, start=self.mixture_) if is_warm else options
        (method,) = methods_for(rows, [self.n_components], options)
        if self.reg_covar:
            unfloored = attrs.evolve(method, regularization=0.0)
            method = _Ridged(**attrs.asdict(unfloored, recurse=False), ridge=self.reg_covar)
        start = method.start if is_warm else self._given_start(method, seed)
        race = Race(seed, self.n_init, max_iterations(self.max_iter))
        final = race.winner([attrs.evolve(method, start=start)])
        stepwise = StepwiseEM(self.n_components, options)
        self._online = stepwise.started(stepwise.blank(seed), method, final)
        self._start = start
        self.snapshot_: Snapshot = final
        self._publish(final.best)
        self.converged_, self.n_iter_ = final.status == CONVERGED, final.iteration
        self.lower_bound_ = final.best_value / method.summary.weight
        self.lower_bounds_ = [self.lower_bound_]
        if self.verbose:
            print(f"{final.status} at iteration {final.iteration}: {self.lower_bound_:.5f} a row")
        if self.max_iter and not self.converged_:
            warnings.warn("EM did not converge: raise max_iter or tol", ConvergenceWarning, 2)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, as `so.online_mixture` does, after any `fit`."""
        self._validate_params()
        X, sample_weight = aligned(X=X, sample_weight=sample_weight)
        before = getattr(self, "_online", None)
        rows = self._rows(X, reset=before is None, ensure_min_samples=0)
        options = self._options
        stepwise = StepwiseEM(self.n_components, options)
        before = before or stepwise.blank(self._seed())
        if len(rows) and any(each is not None for each in self._inits):
            if before.current is None:
                (method,) = methods_for(rows, [self.n_components], options)
                self._start = self._given_start(method, 0)
            start = self._start or before.current
            stepwise = attrs.evolve(stepwise, options=attrs.evolve(options, start=start))
        stepwise.describe(None).require_like(before.run, "go on")
        final = self._online = stepwise.update(before, rows, sample_weight)
        if final.best is not None:
            self._publish(_with_ridge(final.best, self.reg_covar or 0.0))
            self.snapshot_, self.converged_, self.n_iter_ = final, False, final.evaluations
            self.lower_bound_, self.lower_bounds_ = final.best_value, [final.best_value]
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Fit, and return each row's likeliest component."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: Any) -> Ints:
        """Each row's likeliest component."""
        return self.mixture_.predict(self._rows(X))

    def predict_proba(self, X: Any) -> Floats:
        """Each row's responsibilities."""
        return self.mixture_.predict_proba(self._rows(X))

    def score_samples(self, X: Any) -> Floats:
        """Each row's log-density."""
        return self.mixture_.score_samples(self._rows(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-density."""
        X, weights = aligned(X=X, sample_weight=sample_weight)
        rows = self._rows(X)
        total = self.mixture_.log_likelihood(rows, weights)
        return total / (len(rows) if weights is None else float(np.sum(np.asarray(weights))))

    def sample(self, n_samples: int = 1) -> tuple[Any, Ints]:
        """Random rows and their components. With categories, a table like the one fitted."""
        if self._is_mixed:
            return self.mixture_.sample(n_samples, self._seed())
        return super().sample(n_samples)  # type: ignore[no-any-return]

    @property
    def mixture_(self) -> Mixture:
        check_is_fitted(self)
        if self._is_mixed:
            own = {"weights": self.weights_, "means": self.means_, "covariances": self.covariances_}
            return attrs.evolve(self.snapshot_.best, **own)  # type: ignore[no-any-return]
        names = getattr(self, "feature_names_in_", ())
        return Mixture(self.weights_, self.means_, self.covariances_, self.covariance_type, names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.array_api_support = True, False
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def _n_parameters(self) -> int:
        return self.mixture_.free_parameters

    @property
    def _options(self) -> Options:
        return Options(
            covariance=self.covariance_type,
            categorical=self.categorical,
            start="random" if self.init_params.startswith("random") else "k-means++",
            tol=self.tol,
        )

    @property
    def _inits(self) -> tuple[Any, ...]:
        return self.weights_init, self.means_init, self.precisions_init

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _rows(self, X: Any, reset: bool = False, **options: Any) -> Any:
        if reset:
            self._is_mixed = bool(categorical_in(X, self.categorical))
        rows = X
        if not self._is_mixed:
            is_ours = np.ma.isMaskedArray(X) or as_frame(X) is not None
            rows = as_array("X", X) if is_ours else X
            rows = check_array(rows, ensure_all_finite="allow-nan", estimator=self, **options)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return rows

    def _given_start(self, method: GaussianEM, seed: int) -> str | Mixture:
        """The start that the `_init` arguments describe, with what they leave out filled in."""
        if all(each is None for each in self._inits):
            return method.start
        if self.means_init is None:
            start = method.first(seed).best
        else:  # Each mean gets the weight and the shape of the rows nearest to it.
            shape = method.k, len(method.units)
            if np.shape(self.means_init) != shape:
                raise ValueError(f"means_init needs shape {shape}, not {np.shape(self.means_init)}")
            means = check_array(self.means_init, dtype=float, order="C", copy=True)
            even = np.ones((method.k, method.layout.size)) if self._is_mixed else ABSENT
            start = method.partitioned(Guess(means, method.summary.spread**2, frequencies=even))
        weights = start.weights if self.weights_init is None else self.weights_init
        means = start.means if self.means_init is None else self.means_init
        if self.precisions_init is None:  # These may be singular, which the floor will mend.
            checked = Mixture(weights, means, np.ones(method.k), "spherical")
            return start.changed(weights=checked.weights, means=checked.means)
        invert = np.linalg.inv if self.covariance_type in CORRELATED else np.reciprocal
        covariances = invert(np.asarray(self.precisions_init, float))
        return attrs.evolve(start, weights=weights, means=means, covariances=covariances)

    def _publish(self, fit: Mixture) -> None:
        self.weights_, self.means_ = fit.weights.copy(), fit.means.copy()
        self.covariances_ = fit.covariances.copy()
        if fit.covariance_type in CORRELATED:
            root = np.triu(np.linalg.inv(np.linalg.cholesky(fit.covariances)).mT)
            self.precisions_cholesky_, self.precisions_ = root, root @ root.mT
        else:
            self.precisions_cholesky_, self.precisions_ = fit.covariances**-0.5, 1 / fit.covariances


@attrs.frozen(slots=False, eq=False, kw_only=True)
class _Ridged(GaussianEM):
    """Adds `ridge` to every variance in the M-step, as scikit-learn does."""

    ridge: float

    def m_step(self, expectation: Expectation) -> Mixture:
        return _with_ridge(super().m_step(expectation), self.ridge)


def _with_ridge(fit: Mixture, ridge: float) -> Mixture:
    diagonal = np.eye(fit.means.shape[1]) if fit.covariance_type in CORRELATED else 1.0
    return fit.changed(covariances=fit.covariances + ridge * diagonal)
