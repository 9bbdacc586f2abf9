"""Starts from other optimisers, and states that are injected, repaired or steered."""

import attrs
import numpy as np
import pytest

import streamopt as so
from tests.annealing.cases import attacking_pairs, sorting_moves, take, unsortedness

SORTED, REVERSED = list(range(20)), list(range(19, -1, -1))
QUEENS = [*range(1, 20, 2), 2, 0, *range(6, 20, 2), 4]
NAMED = {"rate": so.Real(1e-3, 10, log=True), "kind": so.Choice(["a", "b"])}


def bowl(x):
    return float(np.sum((np.asarray(x) - 1) ** 2))


def tuning(p):
    return abs(p["rate"] - 1) + (p["kind"] == "a")


def rotated(items, rng):
    return items[1:] + items[:1]


# A problem, its energy, its best state and a poor one.
CASES = {
    "box": (so.Problem(bowl, [(-5, 5)] * 3), bowl, [1, 1, 1], [5, 5, 5]),
    "named": (
        so.Problem(tuning, NAMED),
        tuning,
        {"rate": 1, "kind": "b"},
        {"rate": 9, "kind": "a"},
    ),
    "order": (so.Problem(unsortedness, so.Permutation(20)), unsortedness, SORTED, REVERSED),
    "built in": (so.problems.queens(20), attacking_pairs, QUEENS, SORTED),
    "moves": (sorting_moves(), unsortedness, SORTED, REVERSED),
    "neighbours": (
        so.Neighbours(start=REVERSED, energy=unsortedness, neighbour=rotated),
        unsortedness,
        SORTED,
        [*range(10, 20), *range(10)],
    ),
}

both = pytest.mark.parametrize("annealer", [so.simulated_annealing, so.parallel_tempering])
every_case = pytest.mark.parametrize("case", CASES)


def hot(annealer, problem, *stages, **options):
    stream = annealer(problem, seed=1, chains=3, moves_per_temperature=5, **options)
    return so.pipe(stream, so.cooling(50), *stages)


def assert_true_energies(run, energy):
    for s in run:
        assert s.best_value == pytest.approx(energy(s.best))
        assert [c.energy for c in s.chains] == pytest.approx([energy(c.state) for c in s.chains])


@both
@every_case
def test_a_better_candidate_replaces_the_worst_chain(annealer, case):
    problem, energy, good, _ = CASES[case]
    plain = take(hot(annealer, problem), 2)[2]
    run = take(hot(annealer, problem, so.inject(lambda s: [good] * (s.iteration == 2))), 4)
    assert (run[2].best_value, run[2].best_iteration) == (0, 2)
    assert run[2].evaluations == plain.evaluations + 1
    before, after = (sorted(c.energy for c in s.chains) for s in (plain, run[2]))
    assert after == [0, *before[:-1]]
    assert_true_energies(run, energy)


@both
@every_case
def test_a_repair_is_taken_even_if_worse_and_the_best_stays(annealer, case):
    problem, energy, good, poor = CASES[case]
    spoil = so.repair(lambda _: poor, when=lambda s: s.iteration == 2)
    plain = take(hot(annealer, problem, x0=good), 2)[2]
    run = take(hot(annealer, problem, spoil, x0=good), 4)
    assert [c.energy for c in run[2].chains] == pytest.approx([energy(poor)] * 3)
    assert run[2].best_value == 0
    changed = sum(c.energy != energy(poor) for c in plain.chains)
    assert run[2].evaluations == plain.evaluations + changed
    assert_true_energies(run, energy)


@every_case
def test_a_repair_that_changes_nothing_costs_nothing(case):
    plain = hot(so.simulated_annealing, CASES[case][0])
    assert take(so.repair(lambda state: state)(plain), 3) == take(plain, 3)


@both
@every_case
def test_steer_evaluates_a_changed_state(annealer, case):
    problem, energy, good, _ = CASES[case]

    def placed(s):
        first = attrs.evolve(s.chains[0], state=good)
        return attrs.evolve(s, chains=(first, *s.chains[1:])) if s.iteration == 1 else s

    run = take(hot(annealer, problem, so.steer(placed)), 3)
    assert run[1].energy == run[1].best_value == 0
    assert run[1].evaluations == take(hot(annealer, problem), 1)[1].evaluations + 1
    assert_true_energies(run, energy)


def test_a_repair_may_work_in_place_and_spoils_no_snapshot():
    def sort(items):
        items.sort()
        return items

    moves = sorting_moves(start=np.array(REVERSED))
    first = next(hot(so.simulated_annealing, moves, so.repair(sort)))
    assert (list(first.state), first.energy) == (SORTED, 0)
    with pytest.raises(TypeError, match="must return the new state"):
        next(hot(so.simulated_annealing, moves, so.repair(np.ndarray.sort)))


def test_injection_respects_direction_constraints_and_the_space():
    problem = so.Problem(sum, [(0, 5)] * 2, maximize=True, constraints=lambda x: x[0] - 4)
    first = next(hot(so.simulated_annealing, problem, so.inject(lambda s: [[5, 5], [4, 5]])))
    assert (list(first.best), first.best_value, first.violation) == ([4, 5], 9, 0)
    with pytest.raises(ValueError, match="outside the space"):
        next(hot(so.simulated_annealing, problem, so.inject(lambda s: [[6, 6]])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.changed(state=SORTED), r"so\.repair"),
        (lambda s: attrs.evolve(s, state=SORTED), r"so\.inject"),
        (lambda s: s.changed(chains=tuple(c.changed(energy=0.0) for c in s.chains)), "energy"),
        (lambda s: s.changed(chains=s.chains[:2]), "all 3 chains"),
        (lambda s: s.changed(acceptance=0.5), "acceptance"),
        (lambda s: s.changed(swaps=(9, 9)), "swaps"),
        (lambda s: s.changed(temperature=-1), "temperature"),
        (lambda s: s.changed(ladder=(1, 2)), "3 ratios"),
        (lambda s: s.changed(ladder=(1, 3, 2)), "rise from 1"),
    ],
)
def test_steer_refuses_what_would_not_take_effect(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        next(hot(so.parallel_tempering, sorting_moves(), so.steer(change)))


def test_a_steered_temperature_and_ladder_take_effect():
    def acceptance(**changes):
        stream = so.parallel_tempering(sorting_moves(), seed=1, chains=2, x0=SORTED)
        return take(so.steer(lambda s: s.changed(**changes))(stream), 1)[1].acceptance

    assert acceptance(temperature=0.0, ladder=(1, 1)) < 0.1
    assert acceptance(temperature=1e-3, ladder=(1, 1e12)) == pytest.approx(0.525, abs=0.02)


@both
@pytest.mark.parametrize("case", ["box", "named", "order", "built in"])
def test_x0_takes_another_optimisers_best_population_or_snapshot(annealer, case):
    problem, energy, *_ = CASES[case]
    bred = next(so.genetic_algorithm(problem, population=6, seed=1))
    for x0, values in [
        (bred.best, [bred.best_value] * 3),
        (bred.population, bred.values[:3]),
        (bred, np.sort(bred.values)[:3]),
    ]:
        first = next(hot(annealer, problem, x0=x0))
        assert [c.energy for c in first.chains] == pytest.approx(values)
        assert_true_energies([first], energy)


def test_own_moves_start_from_a_snapshot_or_a_frozen_best():
    bred = next(so.genetic_algorithm(CASES["named"][0], seed=1))
    moves = so.Moves(
        start={},
        energy=tuning,
        propose=lambda p, rng: p | {"rate": rng.uniform(0, 2)},
        delta=lambda p, new: tuning(new) - tuning(p),
        apply=lambda p, new: p.update(new),
    )
    for x0 in (bred, bred.best):
        run = take(hot(so.simulated_annealing, moves, x0=x0), 2)
        assert run[0].state == dict(bred.best)
        assert_true_energies(run, tuning)


@both
@every_case
def test_restarts_keep_an_injected_best(annealer, case):
    problem, energy, good, _ = CASES[case]
    hint = so.inject(lambda s: [good] if s.iteration == 1 else None)
    run = take(hot(annealer, problem, so.restarts(so.max_iterations(2)), hint), 7)
    assert (run[-1].memory["restarts"].count, run[-1].best_value) == (2, 0)
    assert_true_energies(run, energy)


@every_case
def test_the_annealers_chain_and_race(case):
    problem, energy, *_ = CASES[case]

    def short(annealer, **options):
        return annealer(problem, seed=1, chains=2, moves_per_temperature=5, **options)

    tempered = so.then(lambda s: short(so.parallel_tempering, x0=s), when=so.max_iterations(2))
    chained = take(tempered(short(so.simulated_annealing)), 6)
    raced = take(so.race(short(so.simulated_annealing), short(so.parallel_tempering)), 6)
    assert (chained[-1].phase, chained[-1].current.best_value) == (1, chained[-1].best_value)
    assert raced[-1].evaluations == sum(run.evaluations for run in raced[-1].runs)
    for s in chained + raced:
        assert s.best_value == pytest.approx(energy(s.best))
