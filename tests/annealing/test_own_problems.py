import copy
import dataclasses
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

import streamopt as so
from tests.annealing.cases import (
    apply_swap,
    propose_swap,
    sorting_moves,
    swap_delta,
    take,
    unsortedness,
)

REVERSED = list(range(11, -1, -1))


@dataclasses.dataclass
class Shelf:
    items: np.ndarray


STATES = {
    "list": (REVERSED, lambda state: state),
    "array": (np.array(REVERSED), lambda state: state),
    "nested list": ([[0], REVERSED], lambda state: state[1]),
    "dict": ({"items": np.array(REVERSED)}, lambda state: state["items"]),
    "object": (Shelf(np.array(REVERSED)), lambda state: state.items),
}


def annealed(problem, temperature=None, **options):
    stream = so.simulated_annealing(problem, **{"seed": 1, "moves_per_temperature": 200} | options)
    return stream if temperature is None else so.cooling(temperature)(stream)


def as_moves(start, items):
    return so.Moves(
        start=start,
        energy=lambda state: unsortedness(items(state)),
        propose=lambda state, rng: propose_swap(items(state), rng),
        delta=lambda state, move: swap_delta(items(state), move),
        apply=lambda state, move: apply_swap(items(state), move),
    )


def as_moves_that_point_into_the_state(start, items):
    return so.Moves(
        start=start,
        energy=lambda state: unsortedness(items(state)),
        propose=lambda state, rng: (items(state), propose_swap(items(state), rng)),
        delta=lambda state, move: swap_delta(*move),
        apply=lambda state, move: apply_swap(*move),
    )


def as_neighbours(start, items, copier=copy.deepcopy):
    def neighbour(state, rng):
        state = copier(state)
        apply_swap(items(state), propose_swap(items(state), rng))
        return state

    return so.Neighbours(start=start, energy=lambda s: unsortedness(items(s)), neighbour=neighbour)


def as_neighbours_in_place(start, items):
    return as_neighbours(start, items, lambda state: state)


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize(
    "form", [as_moves, as_moves_that_point_into_the_state, as_neighbours, as_neighbours_in_place]
)
def test_any_state_is_solved_never_changes_and_resumes(form, kind):
    start, items = STATES[kind]
    run, copies = [], []
    for snapshot in so.until(so.max_iterations(10))(annealed(form(start, items))):
        run.append(snapshot)
        copies.append(pickle.dumps(snapshot))
        assert snapshot.best_value == unsortedness(items(snapshot.best))
        assert snapshot.energy == unsortedness(items(snapshot.state))
    assert run == list(map(pickle.loads, copies))
    assert list(items(start)) == REVERSED
    assert list(items(run[-1].best)) == sorted(REVERSED)
    assert take(so.resume(pickle.loads(copies[3]))(annealed(form(start, items))), 3) == run[3:7]


@pytest.mark.parametrize("kind", STATES)
@pytest.mark.parametrize("annealer", [so.simulated_annealing, so.parallel_tempering])
def test_any_state_resumes_from_a_file(annealer, kind, tmp_path):
    def stream(seed):
        return annealer(as_moves(*STATES[kind]), seed=seed, chains=2, moves_per_temperature=20)

    run, options = take(stream(1), 20), {"allow_pickle": kind == "object"}
    so.save(run[9], tmp_path / "run", **options)
    assert take(so.resume(so.load(tmp_path / "run", **options))(stream(2)), 11) == run[9:]


def test_every_form_of_move_gives_one_run():
    forms = as_moves, as_moves_that_point_into_the_state, as_neighbours, as_neighbours_in_place
    runs = [take(annealed(form(*STATES["list"]), 3.0), 8) for form in forms]
    seen = [[(each.state, each.best, each.acceptance) for each in run] for run in runs]
    assert all(run == seen[0] for run in seen)


def test_compiled_moves_give_the_python_run():
    parts = {"propose": propose_swap, "delta": swap_delta, "apply": apply_swap}
    fast = {name: numba.njit(function) for name, function in parts.items()}
    mixed = parts | {"propose": fast["propose"]}
    python, compiled = (
        take(annealed(sorting_moves(start=np.array(REVERSED), **each), chains=2), 12)
        for each in (parts, fast)
    )
    assert python == compiled
    assert take(annealed(sorting_moves(start=np.array(REVERSED), **mixed)), 12)[-1].best_value == 0


def test_compiled_neighbours():
    problem = so.Neighbours(
        start=9.0,
        energy=numba.njit(lambda x: abs(x - 2)),
        neighbour=numba.njit(lambda x, rng: x + rng.normal()),
    )
    assert so.solve(so.simulated_annealing(problem, seed=1), so.max_iterations(9)).best_value < 1e-3


def test_the_best_state_in_mid_sweep_is_kept_with_few_copies():
    lows, copies = [], []

    def apply(items, move):
        apply_swap(items, move)
        lows.append(unsortedness(items))

    def counted(items):
        copies.append(1)
        return items.copy()

    moves = sorting_moves(apply=apply, copy=counted)
    final = take(annealed(moves, 8.0, moves_per_temperature=3000), 1)[-1]
    assert final.best_value == min(lows) == unsortedness(final.best) < final.energy
    assert final.evaluations == 3000
    assert len(copies) <= 5


def test_a_wrong_delta_is_an_error_that_gives_both_values():
    def off_by_one(items, move):
        return swap_delta(items, move) - 1

    with pytest.raises(ValueError, match=r"lead to -?\d+\.0, but energy gives \d+\.0"):
        take(annealed(sorting_moves(delta=off_by_one)), 3)
    final = take(annealed(sorting_moves(delta=off_by_one, audit=False)), 3)[-1]
    assert final.best_value == unsortedness(final.best)


def test_a_wrong_delta_shows_under_a_large_offset():
    moves = sorting_moves(energy=lambda items: 1e9 + 0.1 + 2 * unsortedness(items))
    with pytest.raises(ValueError, match="delta disagrees"):
        take(annealed(moves), 3)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e6), (np.float32, 0), (np.float32, 9)])
def test_rounding_raises_no_alarm(dtype, offset):
    def apply(x, move):
        x[move[0]] = move[1]

    moves = so.Moves(
        start=np.ones(5, dtype),
        energy=lambda x: (np.sum(x * x) + offset) - (offset if dtype is np.float64 else 0),
        propose=lambda x, rng: (i := rng.integers(5), dtype(x[i] + rng.normal() * 0.1)),
        delta=lambda x, move: move[1] ** 2 - x[move[0]] ** 2,
        apply=apply,
    )
    assert np.abs(take(annealed(moves), 60)[-1].best).max() < 0.01


def test_an_energy_that_is_all_rounding_raises_no_alarm():
    items = np.random.default_rng(0).normal(size=50)
    moves = sorting_moves(start=items - items.mean(), energy=np.sum, delta=lambda items, move: 0)
    assert abs(take(annealed(moves), 20)[-1].best_value) < 1e-12


def test_moves_that_shrink_with_the_energy_raise_no_alarm():
    moves = so.Moves(
        start=np.array([9.0]),
        energy=lambda x: x[0] ** 2 - 2 * x[0] + 1,
        propose=lambda x, rng: 1 + (x[0] - 1) * rng.uniform(0.5, 1.1),
        delta=lambda x, new: (new - 1) ** 2 - (x[0] - 1) ** 2,
        apply=np.ndarray.fill,
    )
    assert take(annealed(moves, 0, moves_per_temperature=5), 30)[-1].best == pytest.approx([1])


@pytest.mark.parametrize("temperature", [0, 1e-320])
def test_no_heat_is_greedy_descent(temperature):
    def apply(items, move):
        assert swap_delta(items, move) <= 0
        apply_swap(items, move)

    final = take(annealed(sorting_moves(apply=apply, audit=False), temperature), 20)[-1]
    assert final.energy == final.best_value < 10


def test_constant_energy_ends():
    final = so.solve(annealed(sorting_moves(scale=0), moves_per_temperature=10))
    assert (final.best_value, final.acceptance) == (0, 1)
    assert final.iteration < 1000


def test_nan_energy_fails():
    with pytest.raises(so.Failed, match="no valid value"):
        so.solve(annealed(sorting_moves(scale=np.nan)))


def test_leaves_a_forbidden_start():
    problem = so.Neighbours(
        start=-3,
        energy=lambda x: np.inf if x < 0 else abs(x - 5),
        neighbour=lambda x, rng: x + 2 * rng.integers(2) - 1,
    )
    assert take(annealed(problem), 10)[-1].best == 5


def test_maximize_x0_and_a_drawn_start():
    final = take(annealed(sorting_moves(), maximize=True, x0=[0, 1, 2, 3]), 3)[-1]
    assert final.best_value == unsortedness(final.best) == 8
    drawn = next(annealed(sorting_moves(start=lambda rng: rng.permutation(20)), 1.0, chains=2))
    assert not np.array_equal(*(chain.state for chain in drawn.chains))
    assert drawn.best_value == min(chain.energy for chain in drawn.chains)


def test_a_later_change_to_the_start_does_not_reach_the_run():
    start = list(REVERSED)
    stream = annealed(sorting_moves(start=start), 1.0)
    start.clear()
    assert next(stream).state == REVERSED


def test_bad_parts_are_named():
    with pytest.raises(TypeError, match="apply must be callable"):
        sorting_moves(apply=None)
    with pytest.raises(TypeError, match="no space and no constraints"):
        so.simulated_annealing(sorting_moves(), [(0, 1)])
    with pytest.raises(TypeError, match=r"energy.*None"):
        next(annealed(sorting_moves(energy=lambda items: None)))
    with pytest.raises(TypeError, match="delta must return one number"):
        next(annealed(sorting_moves(delta=lambda items, move: None)))
    with pytest.raises(TypeError, match="neighbour must return"):
        next(annealed(so.Neighbours(start=[1], energy=sum, neighbour=lambda state, rng: None)))
    with pytest.raises(ValueError, match="use fewer"):
        annealed(sorting_moves(), chains=10**10)


def draws(rng):
    singles = [rng.integers(3), rng.integers(-2, 0), rng.integers(5, 6, endpoint=True)]
    return singles, rng.integers(4, size=2), rng.integers(2**62), rng.random(), rng.normal()


@pytest.mark.parametrize("compiled", [False, True])
def test_rng_is_a_generator_with_the_usual_ranges(compiled):
    draw = numba.njit(draws) if compiled else draws
    drawn = []

    def neighbour(state, rng):
        assert isinstance(rng, np.random.Generator)
        assert rng.choice([7]) == 7
        drawn.append(draw(rng))
        return state

    problem = so.Neighbours(start=0, energy=float, neighbour=neighbour)
    next(so.simulated_annealing(problem, moves_per_temperature=300, seed=1))
    singles, pairs, wide, reals, _ = zip(*drawn, strict=True)
    assert list(map(set, zip(*singles, strict=True))) == [{0, 1, 2}, {-2, -1}, {5, 6}]
    assert set(np.ravel(pairs)) == {0, 1, 2, 3}
    assert {each % 4 for each in wide} == {0, 1, 2, 3}
    assert np.mean(reals) == pytest.approx(0.5, abs=0.06)


def test_python_callbacks_never_load_numba():
    script = """
import sys, streamopt as so
from tests.annealing.cases import sorting_moves, take
take(so.parallel_tempering(sorting_moves()), 1)
take(so.simulated_annealing(sum, [(0, 1)] * 2, constraints=lambda x: x[0] - 1), 3)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("invalid", [np.nan, np.inf])
def test_moves_wander_out_of_an_invalid_start(invalid):
    def energy(items):
        return invalid if items[0] == 19 or items[1] == 18 else unsortedness(items)

    def delta(items, move):
        moved = items.copy()
        apply_swap(moved, move)
        return energy(moved) - energy(items)

    final = so.solve(annealed(sorting_moves(energy=energy, delta=delta)), so.max_iterations(60))
    assert (final.best, final.best_value) == (list(range(20)), 0)


def bowl(centre):
    return so.Neighbours(
        start=5.0, energy=lambda x: (x - centre) ** 2, neighbour=lambda x, rng: x + rng.normal()
    )


@pytest.mark.parametrize("problem", [bowl, sorting_moves])
def test_resume_refuses_another_energy(problem):
    saved = next(annealed(problem(1), moves_per_temperature=5))
    assert next(so.resume(saved)(annealed(problem(1)))) == saved
    with pytest.raises(ValueError, match="another objective"):
        next(so.resume(saved)(annealed(problem(2))))


def test_a_wrapped_energy_never_gets_a_list_as_an_array():
    with pytest.raises(TypeError, match="the state is a list"):
        next(annealed(sorting_moves(energy=so.tolerant(unsortedness))))


def test_a_python_neighbour_may_pass_its_rng_to_compiled_code():
    drawn = numba.njit(lambda rng: rng.integers(10))
    problem = so.Neighbours(start=5, energy=abs, neighbour=lambda _, rng: drawn(rng))
    assert next(annealed(problem)).best == 0
