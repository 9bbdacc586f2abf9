"""`fit_mixture`: a race of several starts, and several numbers of components, to the best mixture.

Only the runs that may still win are given more passes. The rest are paused, and run on if the
leader collapses.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np
import toolz

from streamopt.core.randomness import resolve_seed
from streamopt.core.search import record_best
from streamopt.core.snapshot import CONVERGED, RUNNING
from streamopt.mixtures.em import DEFAULT_LIMIT
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot, methods_for
from streamopt.mixtures.inputs import Data
from streamopt.mixtures.kmeans import CHAIN, Guess, KMeans
from streamopt.mixtures.mixture import Mixture, bic_penalty
from streamopt.mixtures.options import Options, keywords_of
from streamopt.mixtures.tables import Table
from streamopt.pipeline.rules import Predicate
from streamopt.pipeline.sinks import solve
from streamopt.pipeline.squarem import cycle
from streamopt.support import checks
from streamopt.support.threads import map_blocks

_STARTS = 12
_CLEAR_GAIN, _CLEAR_STEPS = 0.02, 6  # If EM adds no more for each row, k-means found the clusters.
_SAMPLING_ERROR = 0.05  # A gap for each row, on the sample, that all the data might close.
_FINALISTS = 3
_THREADED = 10_000  # The numbers in the sample, times k, from which k-means repays threads.

_TIE = 1e-5  # Log-likelihoods for each row that differ by less are as good as each other.
_DISTINCT, _CONFIRMING = 10 * _TIE, 100 * _TIE  # Finalists differ by more, and confirmers by less.
# A run is judged as if its last gain would repeat so many times. One that crawls past a saddle may
# yet win, which is likeliest while no other start has confirmed the leader's score.
_HORIZON, _DOUBTFUL_HORIZON = 4, 64
_PLAIN_STEPS = 5  # Until EM has found its direction, there is nothing to extrapolate.


@attrs.frozen(eq=False, kw_only=True)
class FitOptions(Options):
    """How to fit from several starts.

    Args:
        starts: How many starts to try for each k. By default twelve, or three if two of those
            agree on clusters that are plainly distinct.
        seed: Fixes the starts.
    """

    starts: int | None = checks.field(checks.whole, None, least=1)


@keywords_of(FitOptions)
def fit_mixture(data: Data, k: int | Iterable[int], options: FitOptions) -> MixtureSnapshot:
    """Fit a Gaussian mixture from several starts with accelerated EM, and return the best fit.

    Starts that fall behind are dropped early. One with a collapsed component wins only if all have
    one, and then `violation` is 1.

    Args:
        data: As for `gaussian_mixture`.
        k: The number of components, or several, such as `range(1, 7)`, to choose from by BIC.

    Returns:
        The winner's last snapshot. Its `best` is the `Mixture`.
    """
    ks = sorted({checks.whole("k", each, least=1) for each in (k if np.iterable(k) else [k])})
    if not ks:
        raise ValueError(f"k must hold at least one number of components, not {k!r}")
    return Race(resolve_seed(options.seed), options.starts).winner(methods_for(data, ks, options))


class Entrant(NamedTuple):
    """One run's snapshot, and how it stands in the race.

    Attributes:
        score: The log-likelihood less `penalty`, that of BIC, so that any two k compare.
        gain: How much its last step changed the score.
        is_sound: Whether it has a likelihood, and no collapsed component.
    """

    method: GaussianEM
    snapshot: MixtureSnapshot
    penalty: float
    score: float = -math.inf
    gain: float = math.inf
    is_sound: bool = False
    has_ended: bool = False

    def may_pass(self, score: float, horizon: float) -> bool:
        return not self.has_ended and self.score + horizon * self.gain > score


def _standings(entrants: list[Entrant], to_the_end: bool) -> tuple[int, list[int]]:
    """The policy: who leads, and who deserves a step. Only if none is sound do the others count."""
    weight = entrants[0].method.summary.weight
    tie = _TIE * weight
    field = {i: each for i, each in enumerate(entrants) if each.is_sound}
    field = field or dict(enumerate(entrants))
    top = max(each.score for each in field.values())
    leader = next(i for i, each in field.items() if each.score >= top - tie)
    level = sum(each.score > top - _CONFIRMING * weight for each in field.values())
    horizon = max(_HORIZON, _DOUBTFUL_HORIZON / max(level, 1) ** 2)
    going = [i for i, each in field.items() if i != leader and each.may_pass(top + tie, horizon)]
    if field[leader].may_pass(top + tie, _HORIZON) or (to_the_end and not field[leader].has_ended):
        going.append(leader)
    return leader, going


@attrs.frozen
class Race:
    """How starts are chosen and run. With no `starts`, their number depends on the data."""

    seed: int
    starts: int | None = None
    limit: Predicate = DEFAULT_LIMIT

    def winner(self, methods: list[GaussianEM]) -> MixtureSnapshot:
        """The last snapshot of the best run. Its `best` is the mixture that the run ended on."""
        entrants = [each for method in methods for each in self._entrants(method)]
        s = self._ranked(entrants, to_the_end=True)[0].snapshot
        if s.best is not s.current and math.isfinite(s.current_value):
            ended_on = s.current, s.current_value, float(bool(s.collapsed))
            s = record_best(s.changed(best=None), *ended_on, evaluations=0, iteration=s.iteration)
            s = s.changed(status=RUNNING if s.status == RUNNING else CONVERGED)
        return solve([s], self.limit)

    def _ranked(self, entrants: list[Entrant], to_the_end: bool) -> list[Entrant]:
        """Step whoever may pass the leader, and with `to_the_end` the leader until it converges.

        Returns the leader, and then the others that are as sound, from the best down.
        """
        entrants = list(entrants)
        leader, going = _standings(entrants, to_the_end)
        while going:
            # The best goes first, since each rise of the leader spares the others' passes.
            i = max(going, key=lambda i: entrants[i].score)
            entrants[i] = self._stepped(entrants[i])
            leader, going = _standings(entrants, to_the_end)
        first = entrants.pop(leader)
        others = (each for each in entrants if each.is_sound == first.is_sound)
        return [first, *sorted(others, key=lambda each: -each.score)]

    def _entered(self, method: GaussianEM, start: Mixture) -> Entrant:
        s = method.started(start, self.seed)
        penalty = bic_penalty(start, method.summary.weight, method.summary.count)
        return self._moved(Entrant(method, s, penalty), s)

    def _stepped(self, entrant: Entrant) -> Entrant:
        method, s = entrant.method, entrant.snapshot
        is_plain = s.iteration < _PLAIN_STEPS or method.assignment == "hard"
        return self._moved(entrant, method.step(s) if is_plain else cycle(method, method.step, s))

    def _moved(self, entrant: Entrant, s: MixtureSnapshot) -> Entrant:
        has_value = math.isfinite(s.current_value)
        score = s.current_value - entrant.penalty if has_value else -math.inf
        gain, is_sound = abs(score - entrant.score), has_value and not s.collapsed
        has_ended = s.status != RUNNING or self.limit(s)
        return Entrant(entrant.method, s, entrant.penalty, score, gain, is_sound, has_ended)

    def _entrants(self, method: GaussianEM) -> list[Entrant]:
        """The runs for one k. On a large table, those that did best in a heat on its sample."""
        if isinstance(method.start, Mixture):
            return [self._entered(method, method.given(method.start))]
        if not method.summary.is_sampled:
            return self._heat(method, method.start)
        on_sample = attrs.evolve(method, table=Table(method.summary.sample))
        ranked = self._ranked(self._heat(on_sample, method.start), to_the_end=False)
        finalists, weight = ranked[:1], method.summary.weight
        for each in ranked:
            is_close = ranked[0].score - each.score < _SAMPLING_ERROR * weight
            if is_close and finalists[-1].score - each.score > _DISTINCT * weight:
                finalists.append(each)
        return [self._entered(method, each.snapshot.current) for each in finalists[:_FINALISTS]]

    def _heat(self, method: GaussianEM, start: str) -> list[Entrant]:
        """A run from each distinct guess."""
        kmeans = KMeans(method.summary, method.k, method.covariance)
        count = 1 if method.k == 1 else self.starts or _STARTS

        def chain(lane: int) -> list[Guess]:
            length = min(CHAIN, count - CHAIN * lane)
            if lane % 4 == 3:  # Rough guesses can lead where k-means would not.
                return kmeans.tries("random", self.seed, length, lane, steps=1)
            return kmeans.tries(start, self.seed, length, lane)

        tightest, *others = sorted(chain(0), key=lambda guess: guess.looseness)
        first = opening = self._entered(method, method.partitioned(tightest))
        if self.starts is None and any(map(tightest.resembles, others)):
            (first,) = self._ranked([opening], to_the_end=False)
            if _is_clear_cut(opening, first):
                return [first]
        lanes = range(1, math.ceil(count / CHAIN))
        is_small = method.summary.sample.rows.size * method.k < _THREADED
        chains = map(chain, lanes) if is_small else map_blocks(chain, lanes)
        distinct = [tightest]
        for guess in toolz.concatv(others, *chains):
            if not any(map(guess.resembles, distinct)):
                distinct.append(guess)
        return [first, *(self._entered(method, method.partitioned(each)) for each in distinct[1:])]


def _is_clear_cut(opening: Entrant, settled: Entrant) -> bool:
    """Whether EM settled at once, and where k-means left it, as it does for distinct clusters."""
    gain = (settled.score - opening.score) / settled.method.summary.weight
    return settled.is_sound and settled.snapshot.iteration <= _CLEAR_STEPS and gain < _CLEAR_GAIN
