"""Mixtures and a user's own model under `then`, `race`, `restarts`, `resume` and `steer`."""

import dataclasses
from itertools import islice

import numpy as np
import pytest

import streamopt as so
from tests.mixtures.shared import assert_close, log_likelihood

ROWS = so.Mixture([0.4, 0.6], [[0, 0], [3, 1]], [1.0, 1.5]).sample(300, seed=1)[0]
POINTS = np.r_[np.linspace(-5, -3, 22), np.linspace(3, 5, 18)]


def hard_then_soft():
    soft = so.then(lambda s: so.gaussian_mixture(ROWS, 2, start=s.best))
    return soft(so.gaussian_mixture(ROWS, 2, assignment="hard", seed=1))


def models():
    kinds = [(1, "full"), (2, "spherical"), (2, "full"), (2, "full")]
    return so.race([so.gaussian_mixture(ROWS, k, covariance=kind) for k, kind in kinds], seed=1)


def cauchy_e_step(centre):
    """A Cauchy location, as a Gaussian with a hidden precision. Each clump holds a maximum."""
    spread = 1 + (POINTS - centre) ** 2
    return 2 / spread, -np.log(spread).sum()


def cauchy(start=lambda rng: rng.uniform(-6, 6), seed=None):
    def m_step(precisions):
        return precisions @ POINTS / precisions.sum()

    return so.expectation_maximization(cauchy_e_step, m_step, start, seed=seed)


def test_hard_em_hands_over_to_soft():
    final = so.solve(hard_then_soft())
    hard = so.solve(so.gaussian_mixture(ROWS, 2, assignment="hard", seed=1))
    soft = so.solve(so.gaussian_mixture(ROWS, 2, start=hard.best))
    assert (final.phase, final.status) == (1, "converged")
    assert final.evaluations == hard.evaluations + soft.evaluations
    assert final.best_value == pytest.approx(log_likelihood(final.best, ROWS), rel=1e-12)
    assert final.best_value > log_likelihood(hard.best, ROWS) > hard.best_value
    assert_close(final.best, soft.best)


def test_a_race_of_models_is_won_by_the_likeliest():
    final = so.solve(models())
    values = [log_likelihood(run.best, ROWS) for run in final.runs]
    assert final.best_value == pytest.approx(max(values), rel=1e-12)
    assert (len(final.best.weights), final.best.covariance_type) == (2, "full")
    assert values[0] < values[1] < values[2]


@pytest.mark.parametrize("other", [{"data": ROWS[1:]}, {"data": ROWS, "weights": np.arange(300)}])
def test_likelihoods_of_other_data_are_not_compared(other):
    with pytest.raises(ValueError, match="another data set"):
        so.race(so.gaussian_mixture(ROWS, 2), so.gaussian_mixture(k=2, **other))


@pytest.mark.parametrize(
    "build",
    [
        hard_then_soft,
        models,
        lambda: so.pipe(cauchy(seed=1), so.accelerated(), so.restarts(so.max_iterations(3))),
        lambda: so.race(cauchy(), cauchy(), seed=1),
        lambda: so.then(lambda s: cauchy(s.best), when=so.max_iterations(3))(cauchy(seed=1)),
    ],
)
def test_joined_runs_resume_to_the_bit(build, tmp_path):
    snapshots = list(islice(build(), 16))
    for at in (0, 2, 5, 12):
        so.pipe(
            build(), so.checkpoint(tmp_path / f"{at}"), so.until(so.max_iterations(at)), so.last
        )
        saved = so.load(tmp_path / f"{at}").iteration
        assert list(islice(so.resume(tmp_path / f"{at}")(build()), 16 - saved)) == snapshots[saved:]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("k", 3),
        ("covariance", "tied"),
        ("assignment", "hard"),
        ("start", "random"),
        ("regularization", 0.1),
    ],
)
def test_resume_refuses_another_model(name, value):
    saved = next(so.gaussian_mixture(ROWS, 2, seed=1))
    with pytest.raises(ValueError, match=f"cannot resume with another {name}"):
        next(so.resume(saved)(so.gaussian_mixture(ROWS, **{"k": 2, name: value})))


def test_resume_refuses_other_fixed_values():
    def stream(mean, fixed="means"):
        start = so.Mixture([0.5, 0.5], [[0, 0], [mean, 1]], [1, 1])
        return so.gaussian_mixture(ROWS, 2, start=start, fixed=fixed)

    for other in stream(4), stream(3, ()), stream(3, {"means": [1]}):
        with pytest.raises(ValueError, match="another fixed"):
            so.resume(next(stream(3)))(other)


def test_an_earlier_file_keeps_its_assignment():
    run = so.Snapshot().run.changed(space="k=2, full covariance, hard assignment")
    fields = so.MixtureSnapshot.migrated({"run": run}, 1)
    assert fields == {"run": so.Snapshot().run, "assignment": "hard"}


def test_drawn_starts_escape_a_local_maximum():
    grid = np.linspace(-6, 6, 2401)
    highest = grid[np.argmax([cauchy_e_step(centre)[1] for centre in grid])]
    assert so.solve(cauchy(4.0)).best > 0
    unlucky = next(seed for seed in range(50) if so.solve(cauchy(seed=seed)).best > 0)
    for stream in so.restarts()(cauchy(seed=unlucky)), so.race([cauchy()] * 4, seed=1):
        assert so.solve(stream).best == pytest.approx(highest, abs=0.005)


def test_a_drawn_start_runs_as_if_it_were_given():
    drawn = so.solve(so.accelerated()(cauchy(seed=3)))
    given = so.solve(so.accelerated()(cauchy(drawn.start)))
    assert drawn.changed(start=None, run=given.run) == given


def test_a_drawn_start_is_checked():
    with pytest.raises(ValueError, match=r"start\(rng\) must hold finite numbers"):
        next(cauchy(lambda rng: np.nan))


def test_a_callable_data_class_is_parameters():
    @dataclasses.dataclass
    class Line:
        slope: float

        def __call__(self, x):
            return self.slope * x

    stream = so.expectation_maximization(lambda f: (f(0.5), -(f.slope**2)), Line, Line(1.0))
    assert [s.best.slope for s in islice(stream, 3)] == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    "change",
    [
        {"current": so.Mixture([1], [0], [1])},
        {"current_value": 0.0},
        {"distance": 0.0},
        {"collapsed": (0,)},
        {"empty": (0,)},
        {"assignment": "hard"},
    ],
)
def test_steer_refuses_what_only_reports(change):
    steered = so.steer(lambda s: s.changed(**change))(so.gaussian_mixture(ROWS, 2, seed=1))
    with pytest.raises(ValueError, match=f"steer cannot set {min(change)!r}"):
        so.solve(steered)
