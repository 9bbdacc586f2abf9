"""A race among runs of EM, in which only those that may still win are given more passes."""

import math

from streamopt.core.snapshot import RUNNING
from streamopt.mixtures.acceleration import cycle
from streamopt.mixtures.gaussian import GaussianEM, MixtureSnapshot
from streamopt.mixtures.mixture import Mixture, bic_penalty
from streamopt.pipeline.rules import Predicate

TIE = 1e-5
"""Log-likelihoods for each row that differ by less are as good as each other."""

# A run is judged as if its last gain would repeat so many times. One that crawls past a saddle may
# yet win, which is likeliest while no other start has confirmed the leader's score.
_HORIZON, _DOUBTFUL_HORIZON = 4, 64
_CONFIRMING = 100 * TIE
_PLAIN_STEPS = 5  # Until EM has found its direction, there is nothing to extrapolate.


class Runner:
    """One start in a race.

    Attributes:
        score: The log-likelihood less the penalty of BIC, so that any two k compare.
        gain: How much its last advance changed the score.
    """

    def __init__(self, method: GaussianEM, start: Mixture, seed: int, limit: Predicate) -> None:
        self.method, self._limit = method, limit
        self._penalty = bic_penalty(start, method.survey.weight, method.survey.count)
        self.score = -math.inf
        self._reach(method.opening(start, MixtureSnapshot(run=method.describe(seed))))

    def advance(self) -> None:
        method, snapshot = self.method, self.snapshot
        is_plain = snapshot.iteration < _PLAIN_STEPS or method.assignment == "hard"
        self._reach(method.step(snapshot) if is_plain else cycle(method, method.step, snapshot))

    def may_pass(self, score: float, horizon: float) -> bool:
        return not self.has_ended and self.score + horizon * self.gain > score

    def _reach(self, snapshot: MixtureSnapshot) -> None:
        value, before = snapshot.current_value, self.score
        self.snapshot = snapshot
        self.score = value - self._penalty if math.isfinite(value) else -math.inf
        self.gain = abs(self.score - before)
        self.is_sound = math.isfinite(value) and not snapshot.collapsed
        self.has_ended = snapshot.status != RUNNING or self._limit(snapshot)


def race(runners: list[Runner], to_the_end: bool) -> list[Runner]:
    """Advance whoever may pass the leader, and with `to_the_end` the leader until it converges.

    The rest are only paused, and run on if the leader collapses. Returns those with no collapsed
    component, or failing that all, from the leader down.
    """
    weight = runners[0].method.survey.weight
    tie = TIE * weight
    while True:
        field = [runner for runner in runners if runner.is_sound] or runners
        top = max(runner.score for runner in field)
        leader = next(runner for runner in field if runner.score >= top - tie)
        level = sum(runner.score > top - _CONFIRMING * weight for runner in field)
        horizon = max(_HORIZON, _DOUBTFUL_HORIZON / max(level, 1) ** 2)
        going = [each for each in field if each is not leader and each.may_pass(top + tie, horizon)]
        if leader.may_pass(top + tie, _HORIZON) or (to_the_end and not leader.has_ended):
            going.append(leader)
        if not going:
            return sorted(field, key=lambda runner: (runner is not leader, -runner.score))
        # The best goes first, since each rise of the leader spares the others' passes.
        max(going, key=lambda runner: runner.score).advance()
