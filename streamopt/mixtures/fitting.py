"""`fit_mixture`: a race of several starts for each model, and a choice among the models by BIC.

1. Each model, a k with a covariance type, gets twelve k-means guesses, or three if two of those
   agree on plainly distinct clusters, and one along the principal axes if columns are correlated.
2. The distinct guesses race. Only the runs that may still win, and do not simply follow the leader,
   are given more passes. The rest are paused, and run on if the leader collapses.
3. From four components on, the leader is split and merged for as long as that wins.
4. On a large table all that is a heat on a weighted sample, from which a few finalists go on.
5. Where a column's values crowd together, a further start puts a component there.
6. Each model's leader runs to convergence, and the least BIC wins.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import attrs
import numpy as np
import toolz

from streamopt.core.randomness import resolve_seed
from streamopt.core.snapshot import RUNNING, Status
from streamopt.mixtures.abreast import abreast
from streamopt.mixtures.collapse import blurred
from streamopt.mixtures.densities import stacked
from streamopt.mixtures.em import DEFAULT_LIMIT
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot, methods_for
from streamopt.mixtures.inputs import Data
from streamopt.mixtures.kernels import mismatch
from streamopt.mixtures.kmeans import CHAIN, Guess
from streamopt.mixtures.mixture import Mixture
from streamopt.mixtures.options import COLLAPSE, Options, keywords_of
from streamopt.mixtures.spikes import Spike, spikes_in
from streamopt.mixtures.splitting import split_and_merged
from streamopt.mixtures.tables import Table
from streamopt.pipeline.rules import Predicate
from streamopt.pipeline.sinks import solve
from streamopt.pipeline.squarem import cycle, mix
from streamopt.support import checks
from streamopt.support.threads import map_blocks
from streamopt.support.values import FrozenDict

_STARTS = 12
_CLEAR_GAIN, _CLEAR_STEPS = 0.02, 6  # If EM adds no more for each row, k-means found the clusters.
_CLEAR_DISTANCE = 0.05  # And if it has no further to go, none of them hides a spike.
_SAMPLING_ERROR = 0.05  # A gap for each row, on the sample, that all the data might close.
_FINALISTS = _SPIKES = 3
_FEW = 30  # A component with so many rows for each column is in no danger of a chance collapse.
_CROWDED = 4  # With fewer components, some k-means guess gives each cluster its own.
_SMALL = 10_000  # The numbers in the sample, times k, below which calls cost more than their sums.

_TIE = 1e-5  # Log-likelihoods for each row that differ by less are as good as each other.
_DISTINCT, _CONFIRMING = 10 * _TIE, 100 * _TIE  # Finalists differ by more, and confirmers by less.
# A run is judged as if its last gain would repeat so many times. One that crawls past a saddle may
# yet win, which is likeliest while no other start has confirmed the leader's score.
_HORIZON, _DOUBTFUL_HORIZON = 4, 64
_SAME_BASIN = 0.3  # Deviations between matching components.
_PLAIN_STEPS = 5  # Until EM has found its direction, there is nothing to extrapolate.
_LATE = MixtureSnapshot(iteration=1000)  # Under a limit this low, steps abreast would use it up.


@attrs.frozen(eq=False, kw_only=True)
class FitOptions(Options):
    """How to fit from several starts.

    Args:
        covariance: "full", "diag", "spherical" or "tied", or a list of those to choose from by
            BIC. By default that of `start`, or "full".
        starts: How many starts to try for each k. By default twelve, or three if two of those
            agree on clusters that are plainly distinct.
        seed: Fixes the starts.
    """

    covariance: str | Sequence[str] | None = None  # type: ignore[assignment]
    starts: int | None = checks.field(checks.whole, None, least=1)


@keywords_of(FitOptions)
def fit_mixture(data: Data, k: int | Iterable[int], options: FitOptions) -> MixtureSnapshot:
    """Fit a Gaussian mixture from several starts with accelerated EM, and return the best fit.

    Starts that fall behind are dropped early. Fits are compared at the data's own resolution, so a
    real point mass or a stray may have a component, and a chance tie may not.

    Args:
        data: As for `gaussian_mixture`.
        k: The number of components, or several, such as `range(1, 7)`, to choose from by BIC.

    Returns:
        The winner's last snapshot. Its `best` is the `Mixture`, and its `candidates` a table of
        the models compared.

    Raises:
        Failed: If every start ends singular, or with a component that collapsed by chance.
    """
    ks = sorted({checks.whole("k", each, least=1) for each in (k if np.iterable(k) else [k])})
    if not ks:
        raise ValueError(f"k must hold at least one number of components, not {k!r}")
    given = options.covariance
    kinds = [given] if given is None or isinstance(given, str) else list(dict.fromkeys(given))
    if not kinds:
        raise ValueError(f"covariance must hold at least one type, not {given!r}")
    shared = {
        name: getattr(options, name) for name in attrs.fields_dict(Options) if name != "covariance"
    }
    choices = [Options(**shared, covariance=kind) for kind in kinds]
    return Race(resolve_seed(options.seed), options.starts).winner(methods_for(data, ks, *choices))


class Entrant(NamedTuple):
    """One run's snapshot, and how it stands in the race.

    Attributes:
        score: The log-likelihood at the data's resolution.
        gain: How much its last step changed the score.
        is_sound: Whether it has a likelihood, and no spurious component.
        is_following: Whether it was paused on its way to a leader's maximum.
    """

    method: GaussianEM
    snapshot: MixtureSnapshot
    score: float = -math.inf
    gain: float = math.inf
    is_sound: bool = False
    has_ended: bool = False
    is_following: bool = False

    def follows(self, leader: "Entrant") -> bool:
        """Whether it is behind, and so near that it would only reach the leader's maximum."""
        own, other = self.snapshot.proposed, leader.snapshot.proposed
        if self.score > leader.score or own.frequencies.size:
            return False
        parts = own.means, stacked(own), other.means, stacked(other)
        return max(mismatch(*parts), mismatch(*parts[2:], *parts[:2])) < _SAME_BASIN

    def may_pass(self, score: float, horizon: float) -> bool:
        return not self.has_ended and self.score + horizon * self.gain > score


def _standings(entrants: list[Entrant], to_the_end: bool) -> tuple[int, list[int]]:
    """The policy: who leads, and who deserves a step. Only if none is sound do the others count."""
    weight = entrants[0].method.summary.weight
    tie = _TIE * weight
    field = {i: each for i, each in enumerate(entrants) if each.is_sound}
    field = field or dict(enumerate(entrants))
    top = max([each.score for each in field.values()])
    leader = next(i for i, each in field.items() if each.score >= top - tie)
    near = top - _CONFIRMING * weight  # A run that only heads for the leader half confirms it.
    level = sum([1 if each.score > near else each.is_following / 2 for each in field.values()])
    horizon = max(_HORIZON, _DOUBTFUL_HORIZON / max(level, 1) ** 2)
    going = [i for i, each in field.items() if i != leader and each.may_pass(top + tie, horizon)]
    first = field[leader]
    must_go = first.snapshot.best is None or to_the_end
    if first.may_pass(top + tie, _HORIZON) or (must_go and not first.has_ended):
        going.append(leader)
    return leader, going


@attrs.frozen
class Race:
    """How starts are chosen and run. With no `starts`, their number depends on the data."""

    seed: int
    starts: int | None = None
    limit: Predicate = DEFAULT_LIMIT

    def winner(self, methods: list[GaussianEM]) -> MixtureSnapshot:
        """The last snapshot of the best run of the best model."""
        summary = methods[0].summary
        spikes = functools.cache(lambda: spikes_in(methods[0].table, summary))
        ends = [self._finished(method, spikes) for method in methods]
        scale = 2 * max(summary.count / summary.weight, 1)
        bics = [scale * (each.method.penalty(each.snapshot.current) - each.score) for each in ends]
        candidates = FrozenDict(
            k=np.array([method.k for method in methods]),
            covariance=np.array([method.covariance for method in methods]),
            log_likelihood=np.array([each.snapshot.current_value for each in ends]),
            bic=np.array(bics),
            status=np.array([str(each.snapshot.status) for each in ends]),
        )
        best = min(range(len(ends)), key=lambda i: (not ends[i].is_sound, bics[i]))
        final = ends[best].snapshot.changed(candidates=candidates, memory=FrozenDict())
        return solve([final], self.limit)

    def _finished(self, method: GaussianEM, spikes: Callable[[], list[Spike]]) -> Entrant:
        """The best run of one model. Its `best` is the mixture that it ended on."""
        entrants, is_settled = self._entrants(method)
        tries = 0
        for spike in () if is_settled or method.covariance == "tied" else spikes():
            entrants = self._ranked(entrants, to_the_end=False)
            fit = entrants[0].snapshot.current
            if entrants[0].is_sound and fit.weights.all() and not spike.is_in(fit):
                entrants.append(self._entered(method, spike.added_to(fit, method.summary)))
                if (tries := tries + 1) == _SPIKES:
                    break
        leader = self._ranked(entrants, to_the_end=True)[0]
        s = leader.snapshot
        rows = min(s.current.weights.tolist()) * method.summary.count
        if isinstance(method.start, Mixture) and (s.reseedings or rows < _FEW * len(method.units)):
            alone = self._alone(method, self.limit if s.status == RUNNING else DEFAULT_LIMIT)
            if s.reseedings or not alone.is_sound:
                return alone
        if leader.is_sound and s.best is not s.current:  # As a run that started here would have it.
            s = s.changed(
                best=s.current,
                best_value=s.current_value,
                violation=0.0,
                best_iteration=s.iteration,
            )
            s = s if s.status == RUNNING else s.changed(status=method.verdict(s))
        return leader._replace(snapshot=s.changed(status=Status.DEGENERATE) if s.spurious else s)

    def _alone(self, method: GaussianEM, limit: Predicate) -> Entrant:
        """Plain EM from the user's start. Near a collapse, jumps could change whether it fails."""
        s = method.first(self.seed)
        while s.status == RUNNING and not limit(s):
            s = method.step(s)
        run = self._moved(Entrant(method, s), s)
        return run._replace(is_sound=s.status != Status.DEGENERATE and not s.violation)

    def _ranked(self, entrants: list[Entrant], to_the_end: bool) -> list[Entrant]:
        """Step whoever may pass the leader, and with `to_the_end` the leader until it converges.

        Returns the leader, and then the others that are as sound, from the best down.
        """
        entrants = list(entrants)
        leader, going = _standings(entrants, to_the_end)
        while going:
            # The best goes first, since each rise of the leader spares the others' passes.
            i = max(going, key=lambda i: entrants[i].score)
            if i != leader and entrants[i].follows(entrants[leader]):
                entrants[i] = entrants[i]._replace(gain=0.0, is_following=True)
            else:
                entrants[i] = self._stepped(entrants[i])
            leader, going = _standings(entrants, to_the_end)
        first = entrants.pop(leader)
        others = (each for each in entrants if each.is_sound == first.is_sound)
        return [first, *sorted(others, key=lambda each: -each.score)]

    def _entered(self, method: GaussianEM, start: Mixture) -> Entrant:
        s = method.started(start, self.seed)
        return self._moved(Entrant(method, s), s)

    def _stepped(self, entrant: Entrant) -> Entrant:
        method, s = entrant.method, entrant.snapshot
        if s.best is None or method.assignment == "hard":
            return self._moved(entrant, method.step(s))
        # Near the limit Anderson's method saves half of the passes, but its own work is greater.
        if entrant.gain < _TIE * method.summary.weight and method.summary.is_sampled:
            return self._moved(entrant, mix(method, method.step, s))
        is_plain = s.iteration < _PLAIN_STEPS
        return self._moved(entrant, method.step(s) if is_plain else cycle(method, method.step, s))

    def _moved(self, entrant: Entrant, s: MixtureSnapshot) -> Entrant:
        has_value = math.isfinite(s.current_value)
        score = entrant.method.evidence(s.current, s.current_value) if has_value else -math.inf
        gain, is_sound = abs(score - entrant.score), has_value and not s.spurious
        has_ended = s.status != RUNNING or self.limit(s)
        return Entrant(entrant.method, s, score, gain, is_sound, has_ended)

    def _entrants(self, method: GaussianEM) -> tuple[list[Entrant], bool]:
        """The runs for one model, and whether no other start is worth a try.

        On a large table, they are those that did best in a heat on its sample.
        """
        if isinstance(method.start, Mixture):
            return [self._entered(method, method.given(method.start))], True
        if not method.summary.is_sampled:
            return self._rearranged(*self._heat(method, method.start))
        whole = attrs.evolve(method.summary, is_sampled=False)
        on_sample = attrs.evolve(method, table=Table(whole.sample), summary=whole)
        entrants, is_settled = self._rearranged(*self._heat(on_sample, method.start))
        ranked = self._ranked(entrants, to_the_end=False)
        finalists, weight = ranked[:1], method.summary.weight
        for each in ranked:
            is_close = ranked[0].score - each.score < _SAMPLING_ERROR * weight
            if is_close and finalists[-1].score - each.score > _DISTINCT * weight:
                finalists.append(each)
        ends = (each.snapshot for each in finalists[:_FINALISTS])
        start, *others = (blurred(s.current or s.proposed, s.collapsed, method.units) for s in ends)
        first = self._entered(method, start)
        if others:  # If it has a component to spare, the others could only fit the noise better.
            (first,) = self._ranked([first], to_the_end=False)
            others = [] if first.is_sound and method.has_surplus(first.snapshot) else others
        return [first, *(self._entered(method, each) for each in others)], is_settled

    def _rearranged(self, entrants: list[Entrant], is_settled: bool) -> tuple[list[Entrant], bool]:
        """A heat's result, with a split and merge of its leader for as long as that wins."""
        method = entrants[0].method
        if method.k < _CROWDED or not len(method.units):
            return entrants, is_settled
        entrants = self._ranked(entrants, to_the_end=False)
        for _ in range(method.k):
            leader = entrants[0]
            start = leader.is_sound and split_and_merged(leader.snapshot.current, method.summary)
            if not start:
                break
            run = self._entered(method, start)
            while run.snapshot.iteration < _PLAIN_STEPS and not run.has_ended:
                run = self._stepped(run)  # The halves gain little until they have parted.
            entrants = self._ranked([*entrants, run], to_the_end=False)
            if entrants[0].score - leader.score < _CONFIRMING * method.summary.weight:
                break
        return entrants, is_settled

    def _heat(self, method: GaussianEM, start: str) -> tuple[list[Entrant], bool]:
        """A run from each distinct guess, and whether the first left no doubt."""
        kmeans = method.kmeans()
        count = 1 if method.k == 1 else self.starts or _STARTS

        def chain(lane: int) -> list[Guess]:
            length = min(CHAIN, count - CHAIN * lane)
            if lane % 4 == 3:  # Rough guesses can lead where k-means would not.
                return kmeans.tries("random", self.seed, length, lane, steps=1)
            return kmeans.tries(start, self.seed, length, lane)

        tightest, *others = sorted(chain(0), key=lambda guess: guess.looseness)
        entrants = []
        if self.starts is None and any(map(tightest.resembles, others)):
            opening = self._entered(method, method.partitioned(tightest))
            (first,) = entrants = self._ranked([opening], to_the_end=False)
            if _is_clear_cut(opening, first):
                s = first.snapshot  # After one step, no rate tells the distance yet.
                return [first], (s.distance if s.iteration > 1 else s.movement) < _CLEAR_DISTANCE
        lanes = range(1, math.ceil(count / CHAIN))
        sample = method.summary.sample
        is_small = (sample.rows.size + sample.codes.size) * method.k < _SMALL
        chains = map(chain, lanes) if is_small else map_blocks(chain, lanes)
        turned = kmeans.tries(start, self.seed, CHAIN, lanes.stop, turned=True) if lanes else []
        others += sorted(turned, key=lambda guess: guess.looseness)[:1]
        distinct = [tightest]
        for guess in toolz.concatv(others, *chains):
            if not any(map(guess.resembles, distinct)):
                distinct.append(guess)
        guesses = distinct[len(entrants) :]
        is_free = method.regularization <= COLLAPSE and not self.limit(_LATE)
        if is_small and is_free and len(guesses) > 1:
            return entrants + self._abreast(method, guesses), False
        entrants += [self._entered(method, method.partitioned(each)) for each in guesses]
        return entrants, method.k == 1

    def _abreast(self, method: GaussianEM, guesses: list[Guess]) -> list[Entrant]:
        """Runs that have no `best` yet. Their scores may flatter them until they step alone."""
        steps, ends = abreast(method, guesses)
        blank = method.blank(self.seed).changed(iteration=steps - 1, evaluations=steps)
        return [
            Entrant(method, blank.changed(proposed=end), value, gain, is_sound=True)
            for end, value, gain in ends
        ]


def _is_clear_cut(opening: Entrant, settled: Entrant) -> bool:
    """Whether EM settled at once, and where k-means left it, as it does for distinct clusters."""
    gain = (settled.score - opening.score) / settled.method.summary.weight
    return settled.is_sound and settled.snapshot.iteration <= _CLEAR_STEPS and gain < _CLEAR_GAIN
