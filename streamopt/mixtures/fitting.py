"""One call that races several starts, and several numbers of components, to the best mixture."""

import math
from collections.abc import Iterable
from typing import Any

import attrs

from streamopt.core import checks
from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.status import CONVERGED, RUNNING
from streamopt.core.threads import map_blocks
from streamopt.mixtures.acceleration import accelerated
from streamopt.mixtures.em import DEFAULT_LIMIT
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot, settings
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.starts import Guess, Guesser
from streamopt.mixtures.tables import Table
from streamopt.pipeline.sinks import solve
from streamopt.pipeline.stopping import Predicate

STARTS = 12

_HORIZON = 20  # A run is judged as if its last gain would repeat this many times.
_TIE = 1e-5  # Log-likelihoods for each row that differ by less are as good as each other.
_SAMPLING_ERROR = 0.05  # A gap for each row, on the sample, that the whole data might close.
_FINALISTS = 3


class _Runner:
    """One start in a race. `score` is its log-likelihood less the penalty of BIC."""

    def __init__(self, method: GaussianEM, start: Mixture, seed: int, limit: Predicate) -> None:
        self.method, self._limit = method, limit
        stream = method.stream(seed)
        self._step = (accelerated()(stream) if method.assignment == "soft" else stream).step
        self.snapshot = method.opening(start, MixtureSnapshot(run=method.describe(seed)))
        self._penalty = start.free_parameters * math.log(method.survey.weight) / 2
        self.gain = math.inf

    @property
    def score(self) -> float:
        value = self.snapshot.current_value
        return value - self._penalty if math.isfinite(value) else -math.inf

    @property
    def is_sound(self) -> bool:
        return not self.snapshot.collapsed and self.score > -math.inf

    @property
    def has_ended(self) -> bool:
        return self.snapshot.status != RUNNING or self._limit(self.snapshot)

    def advance(self) -> None:
        before, self.snapshot = self.score, self._step(self.snapshot)
        self.gain = abs(self.score - before)


def _race(runners: list[_Runner], to_the_end: bool = True) -> list[_Runner]:
    """Advance the leader and whoever may yet pass it. Returns the contenders, the leader first.

    The rest are only paused, and run on if the leader collapses.
    """
    tie = _TIE * runners[0].method.survey.weight
    while True:
        field = [runner for runner in runners if runner.is_sound] or runners
        top = max(runner.score for runner in field)
        leader = next(runner for runner in field if runner.score >= top - tie)
        going = [
            runner
            for runner in field
            if not runner.has_ended
            and (
                runner.score + _HORIZON * runner.gain > top + tie
                or (to_the_end and runner is leader)
            )
        ]
        if not going:
            return sorted(field, key=lambda runner: (runner is not leader, -runner.score))
        for runner in going:
            runner.advance()


def _guesses(method: GaussianEM, start: str, seed: int, count: int) -> list[Guess]:
    """Distinct guesses, from chains of three. Every other chain is rough, for variety."""
    guesser = Guesser(method.survey, method.k, method.covariance)

    def chain(lane: int) -> list[Guess]:
        length = min(3, count - 3 * lane)
        if lane % 4 == 3:
            return guesser.tries("random", seed, length, lane, steps=1)
        return guesser.tries(start, seed, length, lane)

    lanes = range(math.ceil(count / 3))
    is_small = method.survey.sample.rows.size * method.k < 10_000
    chains = map(chain, lanes) if is_small else map_blocks(chain, lanes)
    return list({each.looseness: each for tries in chains for each in tries}.values())


def _entrants(method: GaussianEM, seed: int, count: int, limit: Predicate) -> list[_Runner]:
    """The starts for one k. On a large table, those that did best in a heat on its sample."""
    if isinstance(method.start, Mixture):
        return [_Runner(method, method.given(method.start), seed, limit)]
    guesses = _guesses(method, method.start, seed, count if method.k > 1 else 1)
    if not method.survey.is_sampled or len(guesses) == 1:
        return [_Runner(method, method.partitioned(guess), seed, limit) for guess in guesses]
    heat = attrs.evolve(method, table=Table(method.survey.sample))
    ranked = _race([_Runner(heat, heat.partitioned(each), seed, limit) for each in guesses], False)
    finalists, weight = ranked[:1], method.survey.weight
    for runner in ranked:
        is_close = ranked[0].score - runner.score < _SAMPLING_ERROR * weight
        if is_close and finalists[-1].score - runner.score > 10 * _TIE * weight:
            finalists.append(runner)
    return [_Runner(method, each.snapshot.current, seed, limit) for each in finalists[:_FINALISTS]]


def best_fit(
    methods: list[GaussianEM], seed: int, starts: int, limit: Predicate = DEFAULT_LIMIT
) -> MixtureSnapshot:
    """The winner's last snapshot, whose `best` is the mixture that it ended on."""
    runners = [runner for method in methods for runner in _entrants(method, seed, starts, limit)]
    final = _race(runners)[0].snapshot
    if final.best is not final.current and math.isfinite(final.current_value):
        status = RUNNING if final.status == RUNNING else CONVERGED
        final = final.changed(
            best=final.current,
            best_value=final.current_value,
            best_iteration=final.iteration,
            violation=float(bool(final.collapsed)),
            status=status,
        )
    return solve([final], limit)


def fit_mixture(
    data: Any, k: int | Iterable[int], *, starts: int = STARTS, seed: Seed = None, **options: Any
) -> MixtureSnapshot:
    """Fit a Gaussian mixture from several starts with accelerated EM, and return the best fit.

    Starts that fall behind are dropped early. One with a collapsed component wins only if all have
    one, and then `violation` is 1.

    Args:
        data: As for `gaussian_mixture`.
        k: The number of components, or several, such as `range(1, 7)`, to choose from by BIC.
        starts: How many starts to try for each k.
        seed: Fixes the starts.
        **options: Any others of `gaussian_mixture`.

    Returns:
        The winner's last snapshot. Its `best` is the `Mixture`.
    """
    ks = sorted(
        {checks.whole("k", each, least=1) for each in (k if isinstance(k, Iterable) else [k])}
    )
    if not ks:
        raise ValueError(f"k must hold at least one number of components, not {k!r}")
    starts, seed = checks.whole("starts", starts, least=1), resolve_seed(seed)
    return best_fit(settings(data, ks, **options), seed, starts)
