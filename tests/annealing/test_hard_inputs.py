import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import rosen

import streamopt as so
from streamopt.problems import geometric_median, ising, qubo, queens, tour
from tests.annealing.cases import (
    attacking_pairs,
    sorting_moves,
    swap_delta,
    take,
    tour_length,
    unsortedness,
)

ANNEALERS = so.simulated_annealing, so.parallel_tempering
POINTS = np.random.default_rng(0).random((9, 2))
DISTANCES = np.linalg.norm(POINTS[:, None] - POINTS, axis=2)
COUPLINGS = np.triu(np.random.default_rng(1).normal(size=(9, 9)), 1)
PROBLEMS = {
    "queens": (lambda: queens(9), attacking_pairs),
    "textbook queens": (lambda: queens(9, "textbook"), attacking_pairs),
    "tour": (lambda: tour(POINTS), lambda order: tour_length(POINTS, order)),
    "matrix": (lambda: tour(distances=DISTANCES), lambda order: tour_length(POINTS, order)),
    "ising": (lambda: ising(COUPLINGS, 0.5), lambda s: s @ COUPLINGS @ s + s.sum() / 2),
    "qubo": (lambda: qubo(COUPLINGS), lambda x: x @ COUPLINGS @ x),
    "median": (
        lambda: geometric_median(POINTS),
        lambda x: np.linalg.norm(POINTS - x, axis=1).sum(),
    ),
}


@pytest.mark.parametrize("bounds", [(-10, 1e6), (-1e9, 1e9)])
def test_a_wide_box_does_not_lose_the_basin_of_the_start(bounds):
    def rosenbrock(x):
        return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(3))

    stream = so.simulated_annealing(rosenbrock, [bounds] * 4, x0=np.zeros(4), seed=1)
    assert rosen(so.solve(stream, so.max_evaluations(20_000)).best) < 1e-9


@pytest.mark.parametrize("annealer", ANNEALERS)
def test_a_run_that_runs_away_fails(annealer):
    with pytest.raises(so.Failed, match="diverged"):
        so.solve(annealer(lambda x: -x[0], [(0, np.inf)], x0=[1], seed=1))


def test_a_chain_that_wanders_off_on_a_plateau_is_no_divergence():
    stream = so.simulated_annealing(lambda x: min(abs(x[0] - 2), 3), [(None, None)], x0=[0], seed=1)
    assert so.solve(stream, so.max_iterations(150)).best == pytest.approx([2])


@pytest.mark.parametrize(
    "wrong", [lambda *given: abs(swap_delta(*given)), lambda *given: 200 + swap_delta(*given)]
)
def test_a_wrong_delta_is_found_though_no_move_is_accepted(wrong):
    with pytest.raises(ValueError, match="delta disagrees"):
        take(so.cooling(0)(so.simulated_annealing(sorting_moves(delta=wrong), seed=1)), 3)


@pytest.mark.parametrize("price", [1e9, np.inf])
def test_a_delta_may_forbid_a_move_by_its_price(price):
    moves = sorting_moves(
        delta=lambda items, move: price if min(move) < 9 else swap_delta(items, move)
    )
    final = take(so.cooling(0)(so.simulated_annealing(moves, seed=1)), 9)[-1]
    assert final.best[:9] == list(range(19, 10, -1))


def test_hidden_values_are_refused():
    hidden = DISTANCES.copy()
    hidden[0, 1] = -999
    hidden = np.ma.masked_equal(hidden, -999)
    for build in (lambda table: tour(distances=table), tour, geometric_median, qubo):
        with pytest.raises(ValueError, match=r"\[0, 1\].*masked"):
            build(hidden)
    assert tour(distances=np.ma.masked_equal(DISTANCES, 0)).data == tour(distances=DISTANCES).data


@pytest.mark.parametrize(
    "table", [DISTANCES, DISTANCES + np.triu(DISTANCES), DISTANCES + np.eye(9)]
)
def test_distances_are_not_taken_for_points(table):
    with pytest.raises(ValueError, match="distances="):
        tour(table)
    assert tour(np.column_stack([table, np.zeros(9)])).space.size == 9


def test_frames_are_read_by_their_labels():
    names, symmetric = list("abcdefghi"), COUPLINGS + COUPLINGS.T
    assert tour(pd.DataFrame(POINTS).convert_dtypes()).data == tour(POINTS).data
    shuffled = pd.DataFrame(DISTANCES, names, names)[names[::-1]]
    assert tour(distances=shuffled).data == tour(distances=DISTANCES).data
    labelled = ising(pd.DataFrame(symmetric, names, names), pd.Series(range(9), names)[::-1])
    assert labelled.data == ising(symmetric, range(9)).data
    with pytest.raises(TypeError, match="column 'when'"):
        geometric_median(pd.DataFrame({"x": [1, 2], "when": pd.to_datetime(["2020", "2021"])}))


@pytest.mark.parametrize("annealer", ANNEALERS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_pickled_problem_gives_the_same_run_and_true_values(name, annealer):
    build, value_of = PROBLEMS[name]
    run, again = (
        take(annealer(problem, seed=1, chains=2, moves_per_temperature=40), 5)
        for problem in (build(), pickle.loads(pickle.dumps(build())))
    )
    assert run == again
    for snapshot in run:
        assert snapshot.best_value == pytest.approx(value_of(snapshot.best))
        assert snapshot.energy == pytest.approx(value_of(snapshot.state))


def test_islands_of_spins_on_processes_give_the_serial_run():
    def final(**options):
        stream = so.genetic_algorithm(ising(COUPLINGS), population=8, seed=1)
        return so.solve(so.islands([stream] * 2, **options), so.max_iterations(2))

    serial = final()
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pooled = final(executor=pool)
    assert (pooled.best_value, pooled.best.tolist()) == (serial.best_value, serial.best.tolist())


def test_resume_refuses_other_chains_and_temperatures():
    def stream(**options):
        return so.parallel_tempering(sorting_moves(), moves_per_temperature=5, **options)

    saved = next(stream(temperatures=[1, 2]))
    assert len(next(so.resume(saved)(stream())).chains) == 2
    for name, value in {"chains": 3, "temperatures": [1, 3]}.items():
        with pytest.raises(ValueError, match=f"another {name}"):
            so.resume(saved)(stream(**{name: value}))


def test_resume_lets_a_noisy_energy_by():
    noise = np.random.default_rng(0)
    problem = so.Neighbours(
        start=[1], energy=lambda s: unsortedness(s) + noise.normal(), neighbour=lambda s, rng: s
    )
    saved = next(so.simulated_annealing(problem, moves_per_temperature=5))
    assert next(so.resume(saved)(so.simulated_annealing(problem))) == saved


def test_a_helper_of_compiled_moves_keeps_its_errors():
    quotient = numba.njit(lambda a, b: a // b)
    moves = so.Moves(
        start=np.zeros(1, np.int64),
        energy=np.sum,
        propose=numba.njit(lambda x, rng: 0),
        delta=numba.njit(lambda x, move: quotient(7, x[0])),
        apply=numba.njit(lambda x, move: None),
    )
    for call in (lambda: next(so.simulated_annealing(moves)), lambda: quotient(7, 0)):
        with pytest.raises(ZeroDivisionError):
            call()


def interrupted(work):
    """Work that would take hours ends, or the test hangs."""
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start() or work()
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_ends_a_count():
    so.problems.count_queens(4)
    interrupted(lambda: so.problems.count_queens(20))


def test_ctrl_c_ends_a_slow_compiled_sweep_on_every_thread():
    @numba.njit
    def slow(x, move):
        total = 0.0
        for i in range(x[0]):
            total += np.sin(i)
        return 0.0 * total

    parts = {"propose": numba.njit(lambda x, rng: 0), "apply": numba.njit(lambda x, move: None)}

    def stream(work, moves):
        problem = so.Moves(start=np.array([work]), energy=len, delta=slow, **parts)
        return so.cooling(1)(so.simulated_annealing(problem, chains=2, moves_per_temperature=moves))

    take(stream(1, 5), 1)
    interrupted(lambda: take(stream(10**6, 10**6), 1))


def test_parallel_callbacks_run_with_several_chains_on_the_workqueue_layer():
    script = """
import numba, streamopt as so
bowl = numba.njit(parallel=True)(lambda x: (x * x).sum())
stream = so.simulated_annealing(bowl, [(-1, 1)] * 2, chains=2, moves_per_temperature=5000, seed=1)
assert so.solve(stream, so.max_iterations(1)).best_value < 0.01
"""
    layer = {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | layer)
