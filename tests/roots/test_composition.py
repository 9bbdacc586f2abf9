import io
import math

import attrs
import numpy as np
import pytest

import streamopt as so
from streamopt.pipeline.files import read, write


def cubic(x, level):
    return x**3 - level


def slope(x, level):
    return 3 * x * x


def at(iteration, **changes):
    return so.steer(lambda s: attrs.evolve(s, **changes) if s.iteration == iteration else s)


def run(stream):
    return list(so.until()(stream))


@pytest.mark.parametrize("method", [so.bisection, so.brent, so.chandrupatla])
def test_a_steered_bracket_is_evaluated_counted_and_used(method):
    seen = []
    stream = method(lambda x: seen.append(x) or math.cos(x), 0, 3)
    snapshots = run(at(1, lower=4, upper=5)(stream))
    assert seen[3:5] == [4, 5]
    assert all(4 < x < 5 for x in seen[5:])
    assert (snapshots[1].best, snapshots[1].best_value, snapshots[1].error) == (5, math.cos(5), 1)
    assert snapshots[-1].best == pytest.approx(1.5 * math.pi, rel=1e-15)
    assert snapshots[-1].evaluations == len(seen)


def test_a_steered_bracket_needs_a_sign_change():
    with pytest.raises(so.Failed, match="no sign change"):
        so.solve(at(1, lower=0, upper=1)(so.brent(math.cos, 0, 3)))


def test_only_the_elements_that_move_start_again():
    def stream():
        return so.bisection(np.cos, 0, [3, 3, 3])

    steered = run(at(1, lower=[1.5, 4, 0], upper=[3, 5, 1])(stream()))
    assert steered[1].evaluations == run(stream())[1].evaluations + 4
    assert steered[-1].statuses.tolist() == ["converged", "converged", "no sign change"]
    assert steered[-1].best[:2] == pytest.approx([0.5 * math.pi, 1.5 * math.pi], rel=1e-15)


@pytest.mark.parametrize("x0", [1, 1 + 0j, [1, 2]])
@pytest.mark.parametrize(
    "method", [so.secant, so.newton, lambda f, x0: so.newton(f, x0, lambda x: -np.sin(x))]
)
def test_an_open_method_goes_on_from_a_steered_best(method, x0):
    snapshots = run(at(1, best=5)(method(np.cos, x0)))
    assert np.all(snapshots[1].best == 5)
    assert snapshots[1].best_value == pytest.approx(math.cos(5))
    assert snapshots[-1].best == pytest.approx(1.5 * math.pi, rel=1e-15)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        (so.brent, {"best": 1.0}, "goes on from 'lower' and 'upper'"),
        (so.secant, {"lower": 1.0}, "goes on from 'best'"),
        (so.brent, {"error": 0.0}, "only reports"),
        (so.brent, {"upper": math.inf}, "finite"),
        (so.secant, {"best": 1j}, "float64"),
        (so.secant, {"best": [1, 2]}, "shape"),
    ],
)
def test_steering_that_cannot_take_effect_is_refused(method, changes, message):
    with pytest.raises(ValueError, match=message):
        so.solve(at(1, **changes)(method(math.cos, 0, 3)))


def chain(level):
    polish = so.then(lambda s: so.newton(cubic, s.best, slope, (level,)), so.max_iterations(4))
    return polish(so.bisection(cubic, 0, 4, (level,)))


def race(level):
    return so.race(so.bisection(cubic, 0, 4, (level,)), so.secant(cubic, 3, 4, (level,)), seed=1)


@pytest.mark.parametrize("level", [2.0, [2.0, 5.0, 30.0]])
@pytest.mark.parametrize("joined", [chain, race])
def test_chains_and_races_find_the_root_and_resume(joined, level):
    snapshots = run(joined(level))
    assert so.solve(joined(level)).best == pytest.approx(np.cbrt(level), rel=1e-15)
    for saved in snapshots[2:9:3]:
        file = io.BytesIO()
        write(saved, file, allow_pickle=False)
        assert run(so.resume(read(file, allow_pickle=False))(joined(level)))[-1] == snapshots[-1]
