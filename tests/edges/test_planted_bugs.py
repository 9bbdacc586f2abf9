"""Each law and each check passes sound code, and catches a bug planted in it."""

import contextlib
import random
from functools import partial
from itertools import pairwise

import attrs
import numba
import numpy as np
import pytest

import streamopt as so
from examples import poisson_mixture
from examples.own_algorithm import ShrinkingSearch, shrinking_search
from streamopt import testing
from streamopt.support.threads import thread_count
from streamopt.testing import Subject


@attrs.frozen(kw_only=True)
class Walk(so.Snapshot):
    x: np.ndarray
    notes: list


def cost(x):
    return float(np.sum((x - 0.9) ** 2))


def walk(seed, bug=None, f=cost, side=1.0):
    """A random walk in a square, with one of many bugs."""
    seed, calls, kept = so.resolve_seed(seed), [0], []

    def step(s):
        calls[0] += 1
        own_seed = seed if bug == "seed outside the snapshot" else s.run.seed
        count = {"hidden state": calls[0], "same draws": 0}.get(bug, s.iteration)
        with so.drawing(own_seed, count) as rng:
            x = s.x + rng.normal(0, 0.5 if bug == "absolute step" else side / 2, 2)
        if bug == "global generator":
            random.random()
        if bug == "threads":
            x *= 1 + 1e-9 * thread_count()
        if bug == "changes its argument":
            s.notes.append(1)
        if bug == "leak":
            kept.append(s)
        if bug != "no bounds":
            x = np.clip(x, 0, side)
        value = f(x.copy())
        spent = (
            s.evaluations + (bug != "miscount") + (bug == "late miscount" and s.iteration >= 200)
        )
        notes = [*s.notes, value] if bug == "history" else []
        s = attrs.evolve(s, x=x, iteration=s.iteration + 1, evaluations=spent, notes=notes)
        if value < s.best_value or bug == "forgets its best":
            best = s.best if bug == "stale best" else x
            return attrs.evolve(s, best=best, best_value=value, best_iteration=s.iteration)
        return s

    def start():
        x, run = np.zeros(2), so.Run("walk", None if bug == "seed not recorded" else seed)
        return Walk(x=x, best=x, best_value=f(x.copy()), evaluations=1, run=run, notes=[])

    if bug == "seed not recorded":
        return so.Stream(lambda s: s.changed(iteration=s.iteration + 1), start)
    return so.Stream(step, start() if bug == "eager" else start)


def subject(bug):
    def build(trial):
        f = trial.spy(lambda x: trial.f_scale * cost(x / trial.x_scale))
        return walk(trial.seed, bug, f, trial.x_scale)

    return Subject(
        build,
        value_of=cost,
        inside=lambda x: np.all((x >= 0) & (x <= 1)),
        unscaled=lambda best, trial: best / trial.x_scale,
    )


PLANTED = [
    ("pure", "hidden state", "second call"),
    ("pure", "changes its argument", "notes"),
    ("replayable", "global generator", "global random state"),
    ("replayable", "seed not recorded", "did not record"),
    ("resumable", "seed outside the snapshot", "resumed run differs"),
    ("lazy", "eager", "building the stream evaluated"),
    ("lazy", "leak", "still held"),
    ("honest", "miscount", "evaluations is 1, not 2"),
    ("honest", "stale best", "but best is worth"),
    ("honest", "forgets its best", "invariant broke"),
    ("in_bounds", "no bounds", "outside the space"),
    ("unit_free", "absolute step", "with x times"),
    ("thread_free", "threads", "threads differ"),
    ("fresh", "same draws", "every step draws the same"),
    ("bounded", "history", "notes grew"),
    ("lasting", "late miscount", "at iteration 201, evaluations"),
]


def test_a_sound_stream_passes():
    assert not testing.check_laws(subject(None)).skipped
    testing.check_laws(walk, value_of=cost)
    testing.check_resuming(walk)


def test_a_snapshot_class_may_be_local():
    @attrs.frozen(kw_only=True)
    class Local(so.Snapshot): ...

    testing.check_laws(lambda _: so.Stream(lambda s: s.changed(iteration=s.iteration + 1), Local()))


def test_each_law_has_a_planted_bug():
    assert {law for law, _, _ in PLANTED} == set(testing.LAWS)


@pytest.mark.parametrize(("law", "bug", "message"), PLANTED)
def test_a_law_catches(law, bug, message):
    with pytest.raises(AssertionError, match=f"breaks the law {law!r}: .*{message}.*; most likely"):
        testing.check_law(law, subject(bug))


def test_what_did_not_run_is_reported_and_cannot_be_asked_for():
    report = testing.check_laws(walk, examples=1, skip=["thread_free"])
    assert set(report.skipped) == {
        "in_bounds",
        "unit_free",
        "thread_free",
        "lazy: evaluations",
        "honest: evaluations",
        "honest: best_value",
    }
    assert set(report.ran) == set(testing.LAWS) - set(report.skipped)
    with pytest.raises(ValueError, match="'in_bounds' cannot run: it needs inside="):
        testing.check_law("in_bounds", walk)
    with pytest.raises(ValueError, match="applies neither"):
        testing.check_law("unit_free", walk, unscaled=lambda best, trial: best)


@pytest.mark.parametrize(
    "bug", ["hidden state", "global generator", "seed outside the snapshot", "forgets its best"]
)
def test_a_plain_factory_needs_no_description(bug):
    with pytest.raises(AssertionError):
        testing.check_laws(partial(walk, bug=bug))


def test_a_plain_factory_lends_its_own_objective():
    flatter = so.steer(lambda s: s.changed(best_value=s.best_value - 1e-3))
    with pytest.raises(AssertionError, match="but best is worth"):
        testing.check_law(
            "honest", lambda seed: flatter(shrinking_search(cost, [(0, 1)], seed=seed))
        )


def test_a_plain_root_finder_must_not_widen():
    widen = so.steer(lambda s: s.changed(lower=0.0, upper=4.0) if s.iteration == 3 else s)
    with pytest.raises(AssertionError, match="invariant broke"):
        testing.check_law("honest", lambda seed: widen(so.bisection(np.cos, 0, 3)))


@pytest.mark.parametrize(
    ("given", "message"),
    [(walk(0), "lambda seed"), (lambda seed: so.until()(walk(seed)), "leave out until")],
)
def test_what_is_no_factory_is_refused(given, message):
    with pytest.raises(TypeError, match=message):
        testing.check_laws(given)


def test_check_optimiser_catches_a_point_out_of_bounds():
    class Unclipped(ShrinkingSearch):
        def propose(self, snapshot):
            return 1.1 * super().propose(snapshot)[0], None

    def optimiser(objective, space, seed, maximize):
        problem = so.Problem(objective, space, maximize=maximize)
        return Unclipped(problem).stream(so.resolve_seed(seed))

    with pytest.raises(AssertionError, match="outside the space"):
        testing.check_optimiser(optimiser)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("hidden state", "differs from an unbroken run"),
        ("seed outside the snapshot", "differs from an unbroken run"),
        ("changes its argument", "notes"),
    ],
)
def test_the_state_machine_catches(bug, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_resuming(partial(walk, bug=bug))


def length(order):
    return sum(abs(a - b) ** 1.5 for a, b in pairwise(order))


def swap(order, move):
    i, j = move
    order[i], order[j] = order[j], order[i]


def swaps(bug=None, scale=1.0):
    def delta(order, move):
        i, j = move
        end = len(order) - 1 - (bug == "misses the last edge")
        edges = {e for e in (i - 1, i, j - 1, j) if 0 <= e < end}
        before = sum(length(order[e : e + 2]) for e in edges)
        swap(order, move)
        after = sum(length(order[e : e + 2]) for e in edges)
        if bug != "leaves the move made":
            swap(order, move)
        return scale * (after - before)

    return so.Moves(
        start=lambda rng: rng.permutation(12).tolist(),
        energy=lambda order: scale * length(order),
        propose=lambda order, rng: tuple(rng.integers(12, size=2).tolist()),
        delta=delta,
        apply=(lambda order, move: swap(list(order), move)) if bug == "applies to a copy" else swap,
    )


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (None, None),
        ("misses the last edge", r"delta is .* for the move \(\d+, \d+\) from \["),
        ("leaves the move made", "delta changed the energy"),
        ("applies to a copy", "a change of 0.0"),
    ],
)
def test_check_delta(bug, message, scale):
    with pytest.raises(AssertionError, match=message) if bug else contextlib.nullcontext():
        testing.check_delta(swaps(bug, scale), examples=4)


def test_check_delta_allows_forbidden_states_and_reaches_low_ones():
    def energy(state):
        return np.inf if state[0] > 60 else abs(state[0])

    def line(delta):
        return so.Moves(
            start=[60],
            energy=energy,
            propose=lambda state, rng: int(rng.choice([-1, 1])),
            delta=delta,
            apply=lambda state, move: state.__setitem__(0, state[0] + move),
        )

    testing.check_delta(line(lambda state, move: energy([state[0] + move]) - energy(state)))
    with pytest.raises(AssertionError, match=r"move -1 from \[0\]"):
        testing.check_delta(line(lambda state, move: np.inf if state[0] + move > 60 else move))


@pytest.mark.parametrize("ring", [8, 9])
def test_check_delta_sees_an_index_out_of_range_in_a_compiled_helper(ring):
    @numba.njit
    def field(spins, i):
        return spins[i - 1] + spins[(i + 1) % ring]

    @numba.njit
    def flip(spins, i):
        spins[i] = -spins[i]

    moves = so.Moves(
        start=np.ones(8),
        energy=lambda spins: spins @ np.roll(spins, 1),
        propose=lambda spins, rng: int(rng.integers(8)),
        delta=numba.njit(lambda spins, i: -2 * spins[i] * field(spins, i)),
        apply=flip,
    )
    if ring == 8:
        assert "in_range" in testing.check_delta(moves, examples=2).ran
    else:
        with pytest.raises(AssertionError, match=r"'in_range': index 8 is out of .* the move 7"):
            testing.check_delta(moves, examples=2)


def test_check_delta_catches_a_proposal_that_ignores_rng():
    moves = attrs.evolve(
        swaps(), propose=lambda order, rng: np.random.default_rng().integers(12, size=2)
    )
    with pytest.raises(AssertionError, match="two walks from one seed differ"):
        testing.check_delta(moves, examples=1)


def test_check_delta_does_not_pass_what_it_could_not_test():
    with pytest.raises(AssertionError, match="untested"):
        testing.check_delta(swaps(scale=np.nan), examples=1)


def jitter(genes, rate, space, rng):
    return genes + rng.normal(size=genes.shape) * (rng.random(genes.shape) < rate)


def in_place(genes, rate, space, rng):
    genes[:] = space.low
    return genes


@pytest.mark.parametrize(
    ("mutation", "space", "message"),
    [
        (jitter, [(0, 1)], "left the space: the gene of coordinate 0"),
        (lambda *a: np.clip(jitter(*a), 0, 9), [so.Integer(0, 9)], "left the space"),
        (lambda genes, *_: genes * np.nan, [(0, 1)], "is nan"),
        (lambda genes, *_: genes[0], so.Bits(3), "must have shape"),
        (in_place, [(0, 1)], "changed its argument"),
        (lambda genes, *_: genes * random.random(), [(0, 1)], "global random state"),
        (lambda genes, *_: genes * np.random.default_rng().random(), [(0, 1)], "second call"),
    ],
)
def test_check_mutation_catches(mutation, space, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_mutation(mutation, space)


def test_check_crossover_catches_a_cut_through_permutations():
    def cut(first, second, space, rng):
        left = np.arange(space.size) < rng.integers(space.size)
        return np.where(left, first, second), np.where(left, second, first)

    testing.check_crossover(cut, testing.strategies.spaces("named", "bits"), examples=20)
    with pytest.raises(AssertionError, match="not a permutation"):
        testing.check_crossover(cut, so.Permutation(4))
    with pytest.raises(AssertionError, match="two arrays"):
        testing.check_crossover(lambda *args: cut(*args)[0], so.Bits(4))


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (lambda costs, count, rng: np.argsort(costs)[:count], "must return 2 indices"),
        (lambda costs, count, rng: rng.integers(len(costs), size=count), "lowest was picked"),
        (lambda costs, count, rng: np.full(count, costs.argmax()), "lowest was picked 0"),
        (lambda costs, count, rng: np.full(count, abs(costs).argmin()), "lowest was picked 0"),
    ],
)
def test_check_selection_catches(selection, message):
    with pytest.raises(AssertionError, match=message):
        testing.check_selection(selection)


def test_check_em():
    e_step, m_step, start = poisson_mixture.e_step, poisson_mixture.m_step, poisson_mixture.START
    sound = so.expectation_maximization(e_step, m_step, start)
    testing.check_em(sound)
    assert sound.latest is None
    with pytest.raises(AssertionError, match="at iteration 0, the E-step's"):
        testing.check_em(sound, lambda parameters: e_step(parameters)[1] + 1)

    def wrong_weight(days):
        weight, low, high = m_step(days)
        return 1 - weight, low, high

    with pytest.raises(AssertionError, match=r"at iteration 1, the log-likelihood fell from -"):
        testing.check_em(lambda seed: so.expectation_maximization(e_step, wrong_weight, start))
    with pytest.raises(TypeError, match="not of walk"):
        testing.check_em(walk)


def test_the_invariant_stage_names_the_first_bad_iteration():
    guarded = testing.invariant(testing.never_worsens)(walk(0, "forgets its best"))
    values = []
    with pytest.raises(AssertionError, match="never_worsens") as caught:
        values.extend(snapshot.best_value for snapshot in guarded)
    assert values == sorted(values, reverse=True)
    assert caught.value.snapshot.iteration == len(values)
    assert caught.value.snapshot.best_value > values[-1]
