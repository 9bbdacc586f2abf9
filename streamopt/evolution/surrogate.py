"""CMA-ES that ranks a generation by a model, and evaluates only as much as the model needs.

After Hansen (2019), "A global surrogate assisted CMA-ES". Here the number to evaluate adapts
between generations, not within one, so that a step is still one batch: it halves while the model
agrees with the latest values, and doubles otherwise. The model's optimum joins each generation.
"""

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from streamopt.core.snapshot import Run
from streamopt.evolution.cma import CMAES, CMASnapshot
from streamopt.evolution.surrogate_model import Model, term_count
from streamopt.support import checks
from streamopt.support.arrays import Array, Floats

_TRUSTED = 0.85
"""The rank correlation with the latest true values from which a model may rank a generation."""

_LATEST, _MOST_LATEST = 15, 100  # How many true values that correlation is measured on.
_FITTED_SHARE = 0.75  # The worst points lie far away, and would bend the model.
_WORK_PER_EVALUATION = 4e6
"""A fit takes points * terms**2 operations, and waits until new evaluations have paid for it."""


@attrs.frozen(slots=False, kw_only=True)
class SurrogateSnapshot(CMASnapshot):
    """The state of `cma_es(surrogate=True)`. `population` holds the evaluated members only.

    Attributes:
        quota: How many of the next generation will be evaluated.
        agreement: Kendall's tau between the model and the latest true values.
        archive: The latest valid points, oldest first: their free genes, then their cost.
        model: The model last fitted, if any.
        unfitted: Evaluations since that fit.
        haste: The least quota, for where evaluations are so cheap that the model's own time
            matters. Fits wait so many times as long, and for two such quotas.
    """

    saved_as: ClassVar[str] = "cma_es_surrogate"
    readouts: ClassVar[tuple[str, ...]] = (*CMASnapshot.readouts, "agreement")

    quota: int
    agreement: float = 0.0
    archive: Floats = attrs.field(repr=False)
    model: Model | None = attrs.field(default=None, repr=False)
    unfitted: int = attrs.field(default=0, repr=False)
    haste: int = attrs.field(default=1, repr=False)


@attrs.frozen(slots=False, eq=False)
class SurrogateCMAES(CMAES):
    """The settings of `cma_es(surrogate=True)`. `ask` gives only the members to evaluate."""

    name: ClassVar[str] = "cma_es with a surrogate"
    snapshot_type: ClassVar[type[CMASnapshot]] = SurrogateSnapshot

    def initial(self, run: Run) -> SurrogateSnapshot:
        plain = super().initial(run).__getstate__()
        archive = np.empty((0, len(self.bounds.free) + 1))
        return SurrogateSnapshot(**plain, quota=self.offspring, archive=archive)

    def propose(self, snapshot: Any) -> tuple[Array, Any]:
        genes, extra = super().propose(snapshot)
        if not isinstance(extra, tuple):  # The members that `x0` gave, or a scout.
            return genes, extra
        (draws, calls), model = extra, snapshot.model
        if model is not None:
            if len(model.optimum) and not snapshot.unfitted:
                self._inject(snapshot, genes[0], draws[0])
            if snapshot.quota < len(genes):
                order = model.predict(self._free(genes)).argsort(kind="stable")
                genes, draws = genes.take(order, axis=0), draws.take(order, axis=0)
        return genes[: snapshot.quota], (genes, (draws, calls))

    def select(
        self, snapshot: Any, genes: Array, extra: Any, values: Floats, violations: Floats
    ) -> dict[str, Any]:
        sign, told = self.problem.sign, len(genes)
        costs = sign * values
        learned = self._learned(snapshot, genes, costs)
        if extra is None:  # The members that `x0` gave.
            return super().select(snapshot, genes, None, values, violations) | learned
        everyone, drawn = extra
        model, archive = learned["model"], learned["archive"]
        agreement, ranking = 0.0, np.full(len(everyone), math.inf)
        # A model that has lost all trust regains it only by a new fit.
        if model is not None and (told < len(everyone) or not learned["unfitted"]):
            latest = archive[-min(max(_LATEST, told), _MOST_LATEST) :]
            agreement = _kendall(model.predict(latest[:, :-1].copy()), latest[:, -1])
        # The model knows nothing of constraints, or of where the objective fails.
        sound = np.count_nonzero(np.isfinite(costs)) == told and not np.count_nonzero(violations)
        trusted = sound and agreement >= _TRUSTED
        if told < len(everyone) and model is not None:
            ranking = model.predict(self._free(everyone))
            ranking += archive[-told:, -1].min() - ranking[:told].min()
        if told == len(everyone) or not trusted:
            ranking[:told] = costs
        broken = np.zeros(len(everyone))
        broken[:told] = violations
        changes = super().select(snapshot, everyone, drawn, sign * ranking, broken)
        quota = min(len(everyone), max(snapshot.haste, told // 2 if trusted else 2 * told + 1))
        changes.update(
            learned, population=genes, values=values, violations=violations,
            agreement=agreement, quota=quota if model is not None else len(everyone),
        )  # fmt: skip
        return changes

    def steered(self, before: CMASnapshot, after: Any) -> CMASnapshot:
        checks.whole("quota", after.quota, least=1)
        checks.whole("haste", after.haste, least=1)
        return super().steered(before, after)

    def _learned(self, s: SurrogateSnapshot, genes: Array, costs: Floats) -> dict[str, Any]:
        """The archive with the new points in it, and the model, refitted if that is due."""
        size = len(self.bounds.free)
        rows = np.concatenate([self._free(genes), costs[:, None]], axis=1)
        rows = rows.compress(np.isfinite(costs), axis=0)
        capacity = max(2 * term_count(size), 3 * s.offspring, _LATEST)
        archive = np.concatenate([s.archive, rows[::-1]])[-capacity:]
        points = int(_FITTED_SHARE * len(archive))
        count, model, unfitted = term_count(size, points), s.model, s.unfitted + len(costs)
        wait = max(s.haste * points * count**2 / _WORK_PER_EVALUATION, 2 * (s.haste - 1))
        if size and count and unfitted >= wait:
            best = archive[archive[:, -1].argsort(kind="stable")[:points]]
            model = self._axes(s).fitted(best[:, :-1].copy(), best[:, -1].copy(), count)
            model, unfitted = (model if len(model.coefficients) else None), 0
        return {"archive": archive, "model": model, "unfitted": unfitted}

    def _inject(self, s: Any, genes: Floats, draw: Floats) -> None:
        """Overwrite one member with the model's optimum, and its draw with one that leads there."""
        model, bounds = s.model, self.bounds
        step = model.factor @ model.optimum if len(model.factor) else model.optimum
        optimum = bounds.box.snapped(model.centre + model.widths * step, bounds.free)
        size = len(optimum)
        z = self._axes(s).terms(optimum[None], size + 1)[1:, 0]
        length = math.hypot(*z)
        if 0 < length < math.inf:
            genes[bounds.free] = optimum
            # A draw far longer than chance allows would derail the adaptation (Hansen 2011).
            draw[:] = z * min(1.0, (math.sqrt(size) + 2 * size / (size + 2)) / length)

    def _axes(self, s: CMASnapshot) -> Model:
        """A model with no terms yet, in the coordinates of the search distribution."""
        free = self.bounds.free
        return _BLANK.changed(centre=s.mean[free], widths=s.sigma * s.scales[free], factor=s.factor)

    def _free(self, genes: Array) -> Floats:
        return genes.take(self.bounds.free, axis=1)


_BLANK = Model(np.empty(0), np.empty(0), np.empty((0, 0)))


def _kendall(one: Floats, other: Floats) -> float:
    """The share of pairs that both put in the same order, less the share of the others."""
    agreeing = np.count_nonzero((one[:, None] < one) & (other[:, None] < other))
    return 4 * int(agreeing) / (len(one) * (len(one) - 1)) - 1
