"""One call that races several starts, and several numbers of components, to the best mixture."""

import math
from collections.abc import Iterable
from typing import Any

import attrs
import numpy as np

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.snapshot import CONVERGED, RUNNING
from streamopt.mixtures.arguments import gaussian_mixture, settings
from streamopt.mixtures.em import DEFAULT_LIMIT
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.racing import TIE, Runner, race
from streamopt.mixtures.starts import CHAIN, Guess, Guesser
from streamopt.mixtures.tables import Table
from streamopt.pipeline.rules import Predicate
from streamopt.pipeline.sinks import solve
from streamopt.support import checks
from streamopt.support.threads import map_blocks

_STARTS = 12
_CLEAR_GAIN, _CLEAR_STEPS = 0.02, 6  # If EM adds no more for each row, k-means found the clusters.
_SAMPLING_ERROR = 0.05  # A gap for each row, on the sample, that the whole data might close.
_FINALISTS = 3


@attrs.frozen
class Contest:
    """How starts are chosen and run. With no `starts`, their number depends on the data."""

    seed: int
    starts: int | None = None
    limit: Predicate = DEFAULT_LIMIT

    def winner(self, methods: list[GaussianEM]) -> MixtureSnapshot:
        """The last snapshot of the best run. Its `best` is the mixture that the run ended on."""
        runners = [runner for method in methods for runner in self._entrants(method)]
        final = race(runners, to_the_end=True)[0].snapshot
        if final.best is not final.current and math.isfinite(final.current_value):
            final = final.changed(
                best=final.current,
                best_value=final.current_value,
                best_iteration=final.iteration,
                violation=float(bool(final.collapsed)),
                status=RUNNING if final.status == RUNNING else CONVERGED,
            )
        return solve([final], self.limit)

    def _entrants(self, method: GaussianEM) -> list[Runner]:
        """The runs for one k. On a large table, those that did best in a heat on its sample."""
        if isinstance(method.start, Mixture):
            return [Runner(method, method.given(method.start), self.seed, self.limit)]
        if not method.survey.is_sampled:
            return self._heat(method, method.start)
        on_sample = attrs.evolve(method, table=Table(method.survey.sample))
        ranked = race(self._heat(on_sample, method.start), to_the_end=False)
        finalists, weight = ranked[:1], method.survey.weight
        for runner in ranked:
            is_close = ranked[0].score - runner.score < _SAMPLING_ERROR * weight
            if is_close and finalists[-1].score - runner.score > 10 * TIE * weight:
                finalists.append(runner)
        mixtures = (runner.snapshot.current for runner in finalists[:_FINALISTS])
        return [Runner(method, mixture, self.seed, self.limit) for mixture in mixtures]

    def _heat(self, method: GaussianEM, start: str) -> list[Runner]:
        """A run from each distinct guess."""
        guesser = Guesser(method.survey, method.k, method.covariance)
        count = 1 if method.k == 1 else self.starts or _STARTS
        entered: list[Guess] = []
        runners: list[Runner] = []

        def chain(lane: int) -> list[Guess]:
            length = min(CHAIN, count - CHAIN * lane)
            if lane % 4 == 3:  # Rough guesses can lead where k-means would not.
                return guesser.tries("random", self.seed, length, lane, steps=1)
            return guesser.tries(start, self.seed, length, lane)

        def enter(guesses: list[Guess]) -> None:
            for guess in guesses:
                if not any(map(guess.resembles, entered)):
                    entered.append(guess)
                    runners.append(Runner(method, method.partitioned(guess), self.seed, self.limit))

        tightest, *others = sorted(chain(0), key=lambda guess: guess.looseness)
        enter([tightest])
        is_confirmed = self.starts is None and any(map(tightest.resembles, others))
        if is_confirmed and _is_clear_cut(runners[0]):
            return runners
        enter(others)
        lanes = range(1, math.ceil(count / CHAIN))
        is_small = method.survey.sample.rows.size * method.k < 10_000
        for guesses in map(chain, lanes) if is_small else map_blocks(chain, lanes):
            enter(guesses)
        return runners


def _is_clear_cut(runner: Runner) -> bool:
    """Whether EM settles at once, and where k-means left it, as it does for distinct clusters."""
    opening = runner.score
    race([runner], to_the_end=False)
    gain = (runner.score - opening) / runner.method.survey.weight
    return runner.is_sound and runner.snapshot.iteration <= _CLEAR_STEPS and gain < _CLEAR_GAIN


def fit_mixture(
    data: Any,
    k: int | Iterable[int],
    *,
    starts: int | None = None,
    seed: Seed = None,
    **options: Any,
) -> MixtureSnapshot:
    """Fit a Gaussian mixture from several starts with accelerated EM, and return the best fit.

    Starts that fall behind are dropped early. One with a collapsed component wins only if all have
    one, and then `violation` is 1.

    Args:
        data: As for `gaussian_mixture`.
        k: The number of components, or several, such as `range(1, 7)`, to choose from by BIC.
        starts: How many starts to try for each k. By default twelve, or three if two of those
            agree on clusters that are plainly distinct.
        seed: Fixes the starts.
        **options: Any others of `gaussian_mixture`.

    Returns:
        The winner's last snapshot. Its `best` is the `Mixture`.
    """
    for name in options.keys() - set(gaussian_mixture.__kwdefaults__ or ()):
        raise TypeError(f"fit_mixture has no option {name!r}: it takes those of gaussian_mixture")
    ks = sorted({checks.whole("k", each, least=1) for each in (k if np.iterable(k) else [k])})
    if not ks:
        raise ValueError(f"k must hold at least one number of components, not {k!r}")
    starts = None if starts is None else checks.whole("starts", starts, least=1)
    return Contest(resolve_seed(seed), starts).winner(settings(data, ks, **options))
