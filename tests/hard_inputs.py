"""Inputs that break other libraries, with the right answers, for every optimiser.

Subclass `OptimiserContract` as `TestSomething` and set `optimiser` to a static function
`(objective, space, seed=, constraints=, x0=) -> Stream`.
"""

from itertools import islice

import numpy as np
import pytest

import streamopt as so

BOX = [(-5, 5)] * 2


def sphere(x):
    return float(np.sum((x - 1) ** 2))


class OptimiserContract:
    tolerance = 1e-3

    def solved(self, objective, space=BOX, **options):
        return so.solve(self.optimiser(objective, space, seed=3, **options))

    def assert_finds(self, expected, objective, space=BOX, **options):
        final = self.solved(objective, space, **options)
        np.testing.assert_allclose(final.best, expected, atol=self.tolerance, rtol=0)
        return final

    @pytest.mark.parametrize("invalid", [np.nan, np.inf])
    def test_starts_where_values_are_invalid(self, invalid):
        self.assert_finds([1, 1], lambda x: invalid if x[0] < 0 else sphere(x), x0=[-3, 2])

    def test_always_nan_fails_soon(self):
        with pytest.raises(so.Failed, match="no valid value") as failure:
            self.solved(lambda x: np.nan)
        assert failure.value.snapshot.status == "no valid value"
        assert failure.value.snapshot.evaluations < 2000

    @pytest.mark.parametrize("result", [None, "1.5", 1j])
    def test_a_result_that_is_no_number_is_named(self, result):
        def broken(x):
            return result

        with pytest.raises(TypeError, match=f"broken.*{result}"):
            self.solved(broken)

    @pytest.mark.parametrize("wrap", [np.atleast_1d, np.array, np.float32])
    def test_numpy_results(self, wrap):
        final = self.assert_finds([1, 1], lambda x: wrap(sphere(x)))
        assert type(final.best_value) is float

    def test_objective_that_changes_its_argument(self):
        def careless(x):
            value = sphere(x)
            x += 100
            return value

        final = self.assert_finds([1, 1], careless)
        assert final.best_value == sphere(final.best)

    def test_an_exception_names_the_candidate_and_the_run_resumes(self):
        seen = []

        def flaky(x):
            seen.append(x.tolist())
            if len(seen) == 400:
                raise KeyError("crashed")
            return sphere(x)

        stream = self.optimiser(flaky, BOX, seed=3)
        with pytest.raises(KeyError) as raised:
            list(islice(stream, 1000))
        assert str(seen[-1]) in "".join(raised.value.__notes__)
        resumed = so.resume(stream.latest)(self.optimiser(sphere, BOX, seed=3))
        assert so.solve(resumed) == self.solved(sphere)

    def test_fixed_coordinate(self):
        assert self.assert_finds([1, 2], sphere, [(-5, 5), (2, 2)]).best[1] == 2

    def test_every_coordinate_fixed(self):
        assert self.solved(sphere, [(3, 3), (2, 2)]).best_value == 5

    def test_one_dimension(self):
        self.assert_finds([0.3], lambda x: (x - 0.3) ** 2, [(0, 1)])

    def test_optimum_in_a_corner(self):
        self.assert_finds([1, 1], lambda x: np.sum((x - 2) ** 2), [(0, 1)] * 2)

    @pytest.mark.parametrize(
        ("space", "options"),
        [(BOX, {"x0": [0, 6]}), ([(0, 1), (2, 1)], {}), ([(0, 1), (0, np.nan)], {})],
    )
    def test_a_bad_coordinate_is_named(self, space, options):
        with pytest.raises(ValueError, match="coordinate 1"):
            self.optimiser(sphere, space, **options)

    def test_tiny_values(self):
        self.assert_finds([1, 1], lambda x: 1e-15 * sphere(x))

    def test_constant_objective_ends(self):
        assert self.solved(lambda x: 4).best_value == 4

    def test_active_constraint(self):
        final = self.solved(sphere, constraints=[lambda x: x[0] + x[1] - 1])
        assert final.best.sum() <= 1
        assert final.best_value == pytest.approx(0.5, abs=10 * self.tolerance)

    def test_no_feasible_point(self):
        with pytest.raises(so.Failed, match="no feasible point") as failure:
            self.solved(sphere, constraints=[lambda x: 1 + np.sum((x + 2) ** 2)])
        np.testing.assert_allclose(failure.value.snapshot.best, [-2, -2], atol=10 * self.tolerance)
        assert failure.value.snapshot.violation >= 1
