import numba
import numpy as np
import pytest
from scipy.optimize import LinearConstraint, NonlinearConstraint

import streamopt as so
from tests.annealing.cases import take, unsortedness
from tests.hard_inputs import BOX, OptimiserContract, sphere


class TestSimulatedAnnealing(OptimiserContract):
    optimiser = staticmethod(so.simulated_annealing)

    def solved(self, objective, space=BOX, **options):
        stream = self.optimiser(objective, space, seed=3, **options)
        return so.solve(stream, so.max_iterations(100))

    def test_an_exception_names_the_candidate_and_the_run_resumes(self):
        self.solved = OptimiserContract.solved.__get__(
            self
        )  # This one compares runs under the default rule.
        super().test_an_exception_names_the_candidate_and_the_run_resumes()


class TestParallelTempering(TestSimulatedAnnealing):
    @staticmethod
    def optimiser(*args, **options):
        return so.parallel_tempering(*args, chains=3, moves_per_temperature=30, **options)


def best(*args, budget=20_000, **options):
    stream = so.simulated_annealing(*args, seed=1, **options)
    return so.solve(stream, so.max_evaluations(budget))


def test_finds_the_global_minimum_of_rastrigin():
    final = best(lambda x: np.sum(x * x + 10 - 10 * np.cos(2 * np.pi * x)), [(-4, 6)] * 5)
    assert final.best_value < 1e-9


def test_follows_a_curved_valley():
    final = best(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, BOX)
    np.testing.assert_allclose(final.best, 1, atol=1e-6)


def test_slides_along_an_equality():
    final = best(sphere, BOX, constraints=LinearConstraint([[1, 2]], 1, 1))
    np.testing.assert_allclose(final.best, [0.6, 0.2], atol=1e-3)


def test_default_rule_ends_with_a_cycle():
    final = so.solve(so.simulated_annealing(lambda x: abs(x[0] - 7), [so.Integer(0, 999)], seed=1))
    assert final.best.tolist() == [7]
    assert final.memory["cycle"].began == final.iteration


def test_unbounded_coordinates_need_a_start():
    space = [(None, None), (0, None)]
    with pytest.raises(ValueError, match="coordinate 0 is unbounded"):
        so.simulated_annealing(sphere, space)
    final = best(lambda x: sphere(x - 1000), space, x0=[0, 3])
    np.testing.assert_allclose(final.best, 1001)


def test_the_widest_box_does_not_overflow():
    final = best(lambda x: np.abs(x / 1e300 - 1).sum(), [(-1.7e308, 1.7e308)] * 2, budget=9000)
    np.testing.assert_allclose(final.best, 1e300, rtol=1e-3)


def test_bits_permutations_and_names():
    assert best(np.sum, so.Bits(40), maximize=True, budget=5000).best.tolist() == [1] * 40
    assert best(unsortedness, so.Permutation(10), budget=8000).best.tolist() == list(range(10))
    assert best(unsortedness, so.Permutation(1), budget=100).best.tolist() == [0]
    space = {"rate": so.Real(1e-6, 1, log=True), "kind": so.Choice(["a", "b", "c"])}
    final = best(lambda p: np.log(p["rate"] / 1e-4) ** 2 + (p["kind"] != "c"), space, budget=3000)
    assert final.best == {"rate": pytest.approx(1e-4), "kind": "c"}


def test_every_form_of_objective_gives_one_run():
    forms = [sphere, so.vectorized(lambda rows: ((rows - 1) ** 2).sum(axis=1)), so.cached(sphere)]
    first, *others = (take(so.simulated_annealing(form, BOX, seed=1), 3) for form in forms)
    assert others == [first, first]


def test_a_tolerant_objective_counts_its_failures():
    final = best(so.tolerant(lambda x: sphere(x) / int(x[0] > 0)), BOX, budget=3000)
    assert final.failures > 0
    np.testing.assert_allclose(final.best, 1, atol=1e-3)


def test_nan_values_are_counted():
    seen = []

    def patchy(x):
        seen.append(np.nan if x[0] < 0 else sphere(x))
        return seen[-1]

    assert best(patchy, BOX, budget=500, x0=[-1, 0]).failures == np.isnan(seen).sum() > 0


def test_a_compiled_objective_gives_the_python_run_and_names_a_bad_candidate():
    def bowl(x):
        if x[0] > 100:
            raise ValueError("too far")
        return (x[0] - 1) * (x[0] - 1) + abs(x[1])

    compiled = numba.njit(bowl)
    python, fast = (take(so.simulated_annealing(f, BOX, seed=2), 20) for f in (bowl, compiled))
    assert python == fast
    with pytest.raises(ValueError, match="too far") as raised:
        best(compiled, [(0, 1000)] * 2, x0=[0, 0])
    assert "at the candidate" in raised.value.__notes__[0]


@pytest.fixture(scope="module")
def warmed_up():
    """Enough moves round a Python objective that later ones run compiled."""
    so.solve(so.simulated_annealing(lambda x: 1.0, BOX, seed=1), so.max_evaluations(101_000))


def sometimes_limited(x):
    return sphere(x) if x[0] > 1 else so.Result(sphere(x), [1 - x[1], 100 * (0.5 - x[0])])


@pytest.mark.parametrize(
    ("objective", "space", "constraints"),
    [
        (lambda x: float(x @ x), BOX, None),
        (lambda x: x @ x if x[0] < 2 else np.nan, [(-5, 5), so.Integer(-9, 9), (0, 1)], None),
        (lambda p: p["a"] ** 2 + p["b"], {"a": (-1, 1), "b": (0, 5)}, None),
        (
            lambda p: p["a"] + len(p["b"]),
            {"a": so.Real(1, 9, log=True), "b": so.Choice(["x", "yy"])},
            None,
        ),
        (lambda x: x @ np.arange(-5, 7), so.Bits(12), lambda x: x.sum() - 3),
        (unsortedness, so.Permutation(9), None),
        (sphere, BOX, lambda x: 1 - x[0] if x[1] < 3 else np.nan),
        (sphere, BOX, {"type": "ineq", "fun": lambda x: x - [1, 2]}),
        (sphere, BOX, NonlinearConstraint(np.sum, -np.inf, -2)),
        (sphere, BOX, LinearConstraint([1, 2], lb=1)),
        (sphere, BOX, LinearConstraint(np.eye(2), lb=1)),
        (sometimes_limited, BOX, None),
    ],
)
def test_a_long_run_gives_the_run_of_a_wrapped_objective(warmed_up, objective, space, constraints):
    plain, wrapped = (
        take(so.simulated_annealing(each, space, constraints=constraints, seed=2), 15)
        for each in (objective, so.tolerant(objective))
    )
    assert plain == wrapped


def test_in_a_long_run_the_objective_may_keep_or_spoil_its_candidate(warmed_up):
    kept = []

    def spoils(x):
        kept.append((x, value := sphere(x)))
        x *= -1
        return value

    final = so.solve(so.simulated_annealing(spoils, BOX, seed=1), so.max_iterations(9))
    assert final == so.solve(so.simulated_annealing(sphere, BOX, seed=1), so.max_iterations(9))
    assert len(kept) == final.evaluations
    assert all(sphere(-x) == value for x, value in kept)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("role", ["objective", "constraint"])
def test_in_a_long_run_an_error_names_its_function_and_candidate(warmed_up, role, error):
    seen = []

    def fails(x):
        seen.append(x.tolist())
        x[:] = 0
        if len(seen) == 200:
            raise error
        return -1.0

    objective, limit = (fails, None) if role == "objective" else (sphere, fails)
    stream = so.simulated_annealing(objective, BOX, constraints=limit, seed=1)
    with pytest.raises(error) as raised:
        take(stream, 5)
    if error is ValueError:
        (note,) = (each for each in raised.value.__notes__ if "raised by" in each)
        assert "fails" in note
        assert str(seen[-1]) in note
    assert next(stream).iteration == 2


def test_conditions_and_steps():
    space = {
        "kind": so.Choice(["flat", "bowl"]),
        "rate": so.Real(0, 1, step=0.05, when={"kind": ["bowl"]}),
        "size": so.Integer(1, 1000, log=True),
        "shift": so.Real(-1, 1, when={"kind": ["flat"]}),
    }

    def loss(p):
        assert ("rate" in p) == (p["kind"] == "bowl") != ("shift" in p)
        return abs(p.get("rate", 0.9) - 0.34) + abs(np.log(p["size"] / 30)) + p.get("shift", 0) ** 2

    assert best(loss, space, budget=6000).best == {"kind": "bowl", "rate": 0.35, "size": 30}
