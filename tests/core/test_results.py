"""`Result` and `trials`, through every optimiser and wrapper."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import NonlinearConstraint

import streamopt as so
from tests.core.test_hard_problems import BOX, OPTIMISERS, ROWS, after, sphere


def limits(x):
    return [x[0] + x[1] - 1, -x[0]]


def simulate(x):
    return so.Result(sphere(x), limits(x), gap=x[0] - x[1], note="ok")


def simulate_rows(rows):
    values, x = ((rows - 1) ** 2).sum(axis=1), rows.T
    return so.Result(values, limits(x), gap=x[0] - x[1], note="ok")


def table_of(stream, evaluations=200):
    return so.pipe(stream, so.until(so.max_evaluations(evaluations)), so.trials)


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_one_call_gives_each_row_and_the_best(optimiser):
    calls = []
    stream = optimiser(lambda x: calls.append(x.tolist()) or simulate(x), BOX, seed=1)
    frame, final = pd.DataFrame(table_of(stream, 2000)), stream.latest
    assert list(frame) == ["x0", "x1", "value", "violation", "iteration", "gap", "note"]
    assert frame[["x0", "x1"]].to_numpy().tolist() == calls
    assert (len(frame), frame.iteration.max()) == (final.evaluations, final.iteration)
    np.testing.assert_allclose(frame.violation, np.maximum(limits(np.transpose(calls)), 0).sum(0))
    np.testing.assert_allclose(frame.gap, frame.x0 - frame.x1)
    assert final.best_value == frame.value[frame.violation == 0].min()
    assert final.best_value == pytest.approx(0.5, abs=0.1)
    assert final == after(2000, optimiser(simulate, BOX, seed=1)).changed(stopped_by=())


def test_minimize_uses_the_constraints_as_it_does_separate_ones():
    beam = so.problems.welded_beam()
    apart = so.minimize(beam, budget=300, seed=1)

    def joined(x):
        return so.Result(beam.objective(x), beam.constraints[0].function(x))

    together = so.minimize(joined, beam.space, budget=300, seed=1)
    assert together.best_value == pytest.approx(apart.best_value, rel=1e-9)


def test_every_wrapper_gives_the_same_table(tmp_path):
    expected = table_of(so.differential_evolution(simulate, BOX, seed=1))
    with ThreadPoolExecutor(2) as pool:
        for objective in [
            so.vectorized(simulate_rows),
            so.tolerant(so.cached(so.parallel(so.vectorized(simulate_rows), pool))),
            so.parallel(simulate, 2),
            so.cached(simulate, store=tmp_path / "store"),
            so.cached(simulate, store=tmp_path / "store"),
        ]:
            assert table_of(so.differential_evolution(objective, BOX, seed=1)) == expected
    once = pd.DataFrame(expected).drop_duplicates(
        [name for name in expected if name != "iteration"]
    )
    assert so.trials(tmp_path / "store") == once.to_dict("list")


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_calls_that_fail_among_results(optimiser):
    def fragile(x):
        if x[0] > 0.4:
            raise ValueError
        return simulate(x)

    stream = optimiser(so.tolerant(fragile), BOX, constraints=lambda x: x[1] - 4, seed=1)
    final = after(2000, stream)
    assert (final.violation, final.failures > 0) == (0, True)
    assert final.best_value == pytest.approx(0.52, abs=0.1)


@pytest.mark.parametrize("optimiser", [so.cma_es, so.portfolio])
def test_results_to_tell(optimiser):
    method = optimiser(None, BOX).algorithm
    told = by_columns = method.start(1)
    for _ in range(8):
        by_columns = method.tell(by_columns, simulate_rows(method.ask(by_columns)))
        told = method.tell(told, [simulate(x) for x in method.ask(told)])
    run = so.solve(optimiser(simulate, BOX, seed=1), so.max_iterations(7))
    assert told == by_columns == run.changed(stopped_by=())


def test_several_objectives_with_constraints():
    def two(x):
        return so.Result([x[0], x[1]], 1 - x[0] - x[1], total=x.sum())

    frame = pd.DataFrame(table_of(so.nsga2(two, BOX, seed=1)))
    assert frame.value.tolist() == frame[["x0", "x1"]].to_numpy().tolist()
    np.testing.assert_allclose(frame.violation, np.maximum(1 - frame.total, 0), atol=1e-12)


@pytest.mark.parametrize("bad", [so.Result(None), so.Result(1.0, [True]), so.Result(1.0, "a")])
def test_a_bad_result_is_refused(bad):
    with pytest.raises(TypeError, match="objective"):
        so.Problem(lambda x: bad, BOX).evaluate(ROWS)


def test_values_alone_never_drop_constraints():
    with pytest.raises(TypeError, match="evaluate"):
        so.Problem(simulate, BOX).values(ROWS)
    assert so.Problem(lambda x: so.Result(x[0], a=1), BOX).values(ROWS).tolist() == [0, 2, -1]


def test_trials_of_islands_on_any_executor():
    def islands(executor):
        return so.islands(
            *(so.genetic_algorithm(simulate, BOX, seed=i) for i in (1, 2)), executor=executor
        )

    serial = table_of(stream := islands(None), 600)
    assert len(serial["value"]) == stream.latest.evaluations
    assert table_of(islands(2), 600) == serial


def test_trials_of_compiled_chains():
    objective = numba.njit(lambda x: x[0] ** 2 + x[1] ** 2)
    table = table_of(stream := so.simulated_annealing(objective, BOX, chains=2, seed=1))
    assert len(table["value"]) == stream.latest.evaluations
    assert min(table["value"]) == stream.latest.best_value


def test_trials_leave_out_what_the_run_does_not_count():
    def nested(x):
        return so.minimize(sphere, BOX, budget=3, seed=1).best_value + x[0]

    first = after(1, so.cma_es(nested, BOX, seed=1))
    stream = so.resume(first)(so.cma_es(nested, BOX, seed=1))
    assert len(table_of(stream, 20)["value"]) == stream.latest.evaluations - first.evaluations


def test_an_exception_carries_the_trials():
    calls = iter(range(13))
    with pytest.raises(KeyError) as raised:
        table_of(so.cma_es(lambda x: {i: i for i in range(12)}[next(calls)], BOX, population=6))
    assert raised.value.trials["value"] == list(range(12))


def test_trials_refuse_a_run_with_no_whole_candidates():
    with pytest.raises(TypeError, match="whole candidates"):
        table_of(so.simulated_annealing(so.problems.queens(30), seed=1), 10**4)


@pytest.mark.parametrize("executor", [None, 1])
@pytest.mark.parametrize("as_result", [False, True])
def test_a_transposed_result_is_refused_though_every_batch_makes_it_square(executor, as_result):
    def table(layout):
        def two(rows):
            columns = layout([rows[:, 0], 1 - rows[:, 1]])
            return so.Result(rows[:, 2], columns) if as_result else columns

        f = (
            so.vectorized(two)
            if executor is None
            else so.parallel(so.vectorized(two), executor, batch=2)
        )
        problem, genes = so.Problem(f, [(0, 9)] * 3), np.arange(6.0).reshape(2, 3)
        found = [problem.evaluate(genes, several=True) for _ in range(2)][-1]
        return (found.excesses if as_result else found.values).tolist()

    assert table(np.column_stack) == [[0, 0], [3, -3]]
    with pytest.raises(TypeError, match="one row for each"):
        table(np.array)


@pytest.mark.parametrize("optimiser", [so.evolution_strategy, so.differential_evolution, so.cma_es])
def test_a_run_without_values_goes_on_while_its_violation_falls(optimiser):
    def run(limit):
        ball = NonlinearConstraint(limit, -np.inf, 1e-2, keep_feasible=True)
        return after(20_000, optimiser(np.sum, [(-5, 5)] * 8, constraints=ball, seed=0))

    assert run(sphere).best_value == pytest.approx(8 - 0.1 * 8**0.5, abs=0.1)
    assert run(lambda x: 1.0).status == "no valid value"


@pytest.mark.parametrize("wrap", [lambda f: f, so.vectorized])
def test_a_store_knows_the_violations_of_a_generation_that_never_ended(wrap, tmp_path):
    calls = iter(range(5))

    def dies(p):
        return p["x"] + 0 * (1 / (4 - next(calls)))

    with ThreadPoolExecutor(1) as pool:
        f = so.cached(so.parallel(wrap(dies), pool, batch=1), store=tmp_path / "store")
        with pytest.raises(ZeroDivisionError):
            next(so.cma_es(f, {"x": (0, 1)}, constraints=lambda p: 2 - p["x"], population=5))
    table = so.trials(tmp_path / "store")
    assert table["violation"] == [2 - x for x in table["x"]] and len(table["x"]) == 4


@pytest.mark.parametrize("name", ["constraint", "Constraints", "contraints", "constrains"])
def test_misspelt_constraints_are_not_taken_for_a_metric(name):
    with pytest.raises(TypeError, match="did you mean constraints="):
        so.Result(1.0, **{name: [0.5]})


def test_a_count_of_constraints_is_a_metric():
    assert so.Result(1.0, n_constraints=3).extras == {"n_constraints": 3}
