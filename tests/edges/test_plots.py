"""Plots are judged by the data that they draw."""

import runpy
import sys
from itertools import islice

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_rgb
from scipy.stats import norm

import streamopt as so
from streamopt import plot
from streamopt.problems import circle_packing
from tests.toys import scripted

SQUARE = [(-2, 2), (-1, 3)]


def bowl(x):
    return (x[0] - 1) ** 2 + 5 * (x[0] - x[1]) ** 2


def steps(stream, count):
    return so.until(so.max_iterations(count))(stream)


def after(stream, count):
    return so.last(steps(stream, count))


def drawn(ax, line=0):
    return ax.lines[line].get_xydata()


def deviations(points, mean, covariance):
    gaps = points - mean
    return np.sqrt(np.einsum("ni,ij,nj->n", gaps, np.linalg.inv(covariance), gaps))


def test_convergence_keeps_the_corners_and_the_end(ax):
    assert plot.convergence(steps(scripted([9, 9, 4, 7, 4, 2, 5]), 8), ax) is ax
    assert drawn(ax).tolist() == [[0, 9], [6, 4], [15, 2], [24, 2]]
    assert (ax.get_yscale(), ax.lines[0].get_drawstyle()) == ("linear", "steps-post")


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
def test_convergence_reads_histories(ax, table):
    history = table(so.history()(steps(scripted([1, 3, 4.5], maximize=True), 2)))
    plot.convergence(history, ax, x="iteration", optimum=5)
    assert drawn(ax).tolist() == [[0, 4], [1, 2], [2, 0.5]]
    assert ax.get_yscale() == "log"


def test_convergence_leaves_out_infeasible_bests(ax):
    run = [so.Snapshot(best_value=0.0, violation=1.0), so.Snapshot(evaluations=1, best_value=3.0)]
    np.testing.assert_equal(drawn(plot.convergence(run, ax))[:, 1], [np.nan, 3])


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, -1.0])
def test_a_flat_or_invalid_run_draws_with_no_warning(ax, value, recwarn):
    plot.convergence([so.Snapshot(best_value=value)], ax, optimum=0).figure.draw_without_rendering()
    assert not recwarn


def test_convergence_of_a_batch_is_its_worst_residual(ax):
    run = list(steps(so.bisection(lambda x, c: x * x - c, 0, 5, args=([2, 11, -1],)), 6))
    plot.convergence(run, ax)
    assert drawn(ax)[-1, 1] == np.abs(run[-1].best_value[:2]).max()
    assert (ax.get_ylabel(), ax.get_yscale()) == ("|f(x)|", "log")


def test_labels_stay_text_and_runs_under_one_share_a_colour(ax):
    def run():
        return steps(scripted([2, 1]), 1)

    plot.convergence({"_private": [run(), run()], 0: run()}, ax)
    plot.convergence(run(), ax, label=r"$5 or \bad{ $6", c="red")
    ax.figure.draw_without_rendering()  # As mathematics, the last label would raise.
    labels = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    assert labels == ["_private", "0", r"$5 or \bad{ $6"]
    assert len(ax.legend().get_texts()) == 3
    colours = [line.get_color() for line in ax.lines]
    assert colours[0] == colours[1] != colours[2] and colours[3] == "red"


def test_temperature_and_acceptance(ax):
    stream = so.simulated_annealing(so.problems.queens(20), seed=1, chains=2)
    run = list(steps(so.cooling(so.geometric(4, 0.5))(stream), 3))
    plot.temperature(iter(run), ax)
    assert len(ax.lines) == 1 and drawn(ax).tolist() == [[0, 4], [1, 2], [2, 1], [3, 0.5]]
    np.testing.assert_equal(drawn(ax.figure.axes[1])[:, 1], [s.acceptance for s in run])


def test_each_rung_of_a_ladder_is_drawn(ax):
    stream = so.parallel_tempering(so.problems.queens(20), seed=1, temperatures=[1, 2, 8])
    plot.temperature(steps(stream, 2), ax)
    assert [line.get_ydata()[-1] for line in ax.lines] == [1, 2, 8]


@pytest.mark.parametrize(("target", "element"), [(1.0, None), ([7.0, 1.0], 1)])
def test_brackets(ax, target, element):
    run = steps(so.bisection(lambda x: x, 0, 10, target=target), 2)
    plot.brackets(run, lambda x: x - 1, ax, element=element)
    bars = [[[0, 0], [10, 0]], [[0, 1], [5, 1]], [[0, 2], [2.5, 2]]]
    np.testing.assert_equal(ax.collections[0].get_segments(), bars)
    assert drawn(ax.figure.axes[1])[[0, -1]].tolist() == [[0, -1], [10, 9]]


@pytest.mark.parametrize("sign", [1e-30, -1e30])
def test_the_darkest_contour_holds_the_optimum(ax, sign):
    plot.contours(lambda x: sign * bowl(x), SQUARE, ax, maximize=sign < 0)
    bands = ax.collections[0]
    darkest = bands.get_paths()[bands.get_facecolor()[:, :3].sum(axis=1).argmin()]
    assert np.abs(darkest.vertices - 1).max() < 0.4
    assert (ax.get_xlim(), ax.get_ylim()) == tuple(SQUARE)


def test_contours_slice_through_a_point_and_hatch_what_is_infeasible(ax):
    seen = []
    problem = so.Problem(
        lambda x: seen.append(x) or x.sum(), [(0, 1)] * 4, constraints=lambda x: x[3] - 0.5
    )
    plot.contours(problem, ax=ax, coordinates=(3, 1), through=[0.1, 0, 0.2, 0], resolution=20)
    assert len(seen) == 400 and {(x[0], x[2]) for x in seen} == {(0.1, 0.2)}
    hatched = ax.collections[1].get_paths()[0].get_extents()
    assert (hatched.x0, hatched.x1) == pytest.approx((0.5, 1))


@pytest.mark.parametrize("f", [lambda x: 1, lambda x: np.nan, lambda x: np.inf if x[0] else 0])
def test_contours_of_nothing_are_blank(ax, f):
    assert not plot.contours(f, [(0, 1)] * 2, ax, resolution=5).collections


@pytest.mark.parametrize("diagonal", [False, True])
def test_cma_ellipses_are_those_of_the_covariance(ax, diagonal):
    s = after(so.cma_es(bowl, [*SQUARE, (0, 1e-9)], seed=1, diagonal=diagonal), 8)
    plot.population(s, ax=ax, coordinates=(2, 0))
    np.testing.assert_equal(ax.collections[0].get_offsets().data, s.population[:, [2, 0]])
    for line in (0, 1):
        found = deviations(drawn(ax, line), s.mean[[2, 0]], s.covariance[np.ix_([2, 0], [2, 0])])
        np.testing.assert_allclose(found, line + 1)


def test_a_named_population_is_drawn_in_the_users_values(ax):
    space = {"$a_$": so.Real(1e-6, 1, log=True), "kind": so.Choice(["x", "$y^$"])}
    seen = []
    s = next(so.differential_evolution(lambda p: seen.append(p) or p["$a_$"], space, seed=1))
    plot.population(
        s, lambda p: p["$a_$"], space, ax, resolution=10
    ).figure.draw_without_rendering()
    dots = ax.collections[-1].get_offsets()
    np.testing.assert_allclose(np.sort(dots[:, 0]), sorted(p["$a_$"] for p in seen))
    assert drawn(ax)[0] == pytest.approx([s.best["$a_$"], int(s.best["kind"] != "x")])
    assert ax.get_xscale() == "log"


def test_a_close_up_need_not_hold_the_best(ax):
    s = after(so.cma_es(bowl, x0=[9, 9], sigma=0.1, seed=1), 1)
    plot.population(s, bowl, SQUARE, ax, resolution=5)
    assert drawn(ax, -1).tolist() == [s.best.tolist()] and ax.get_xlim() == (-2, 2)


def test_one_coordinate_is_drawn_against_the_value(ax):
    s = next(so.genetic_algorithm(lambda x: x[0] ** 2, [(-1, 2)], seed=1))
    plot.population(s, lambda x: x[0] ** 2, [(-1, 2)], ax)
    for x, y in (drawn(ax).T, ax.collections[0].get_offsets().T):
        np.testing.assert_allclose(y, x**2)


def test_each_island_has_its_own_dots(ax):
    members = [so.genetic_algorithm(bowl, SQUARE, population=count) for count in (6, 9)]
    plot.population(next(so.islands(members, seed=1)), ax=ax)
    assert [len(each.get_offsets()) for each in ax.collections] == [6, 9]


FULL = np.array([[4, 1, -1], [1, 2, 0], [-1, 0, 1]])


@pytest.mark.parametrize(
    ("covariances", "marginal"),
    [
        ([np.eye(3), FULL], [[1, -1], [-1, 4]]),
        (FULL, [[1, -1], [-1, 4]]),
        ([[1, 1, 1], [4, 2, 9]], [[9, 0], [0, 4]]),
        ([1, 3], [[3, 0], [0, 3]]),
    ],
)
def test_mixture_ellipses(ax, covariances, marginal):
    model = so.Mixture([0.5, 0.5], [[0, 0, 0], [30, 20, 10]], covariances)
    rows, labels = model.sample(50, seed=1)
    plot.mixture(model, pd.DataFrame(rows, columns=["a", "b", "c"]), ax, columns=("c", "a"))
    np.testing.assert_allclose(deviations(drawn(ax, 3), [10, 30], marginal), 2)
    np.testing.assert_equal(ax.collections[0].get_offsets().data, rows[:, [2, 0]])
    colours = ax.collections[0].get_facecolors()[:, :3]
    np.testing.assert_equal(colours, [to_rgb(f"C{label}") for label in labels])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")


def test_a_mixture_on_a_line_is_a_density(ax):
    plot.mixture(so.Mixture([0.25, 0.75], [0, 5], [1e-6, 4]), [0, 1, np.nan, 5], ax)
    x, y = drawn(ax, 2).T
    np.testing.assert_allclose(y, 0.25 * norm.pdf(x, 0, 1e-3) + 0.75 * norm.pdf(x, 5, 2))
    assert y.max() > 99


def test_big_data_is_sampled_throughout(ax):
    rows = np.arange(2e6).reshape(-1, 2)
    dots = plot.mixture(so.Mixture([1], [[0, 0]], [1e9]), rows, ax).collections[0].get_offsets()
    assert len(dots) == 5000 and dots.min() < 2e4 and dots.max() > 198e4


def test_pareto_fronts(ax):
    s = after(so.nsga2(lambda x: [x[0], x[1], 9 - x.sum()], SQUARE, population=12, seed=1), 2)
    plot.pareto(s, ax, objectives=("z", "x"), names="xyz")
    np.testing.assert_equal(drawn(ax, 1), s.front_values[:, [2, 0]])
    ax.clear()
    heights = np.array(plot.pareto(s, ax).collections[1].get_segments())[:, :, 1]
    low, high = s.front_values.min(axis=0), s.front_values.max(axis=0)
    np.testing.assert_allclose(low + heights * (high - low), s.front_values)


def test_an_empty_front_shows_the_members_alone(ax):
    s = next(so.nsga2(lambda x: x, SQUARE, population=8, constraints=lambda x: 1, seed=1))
    assert [len(line.get_xdata()) for line in plot.pareto(s, ax).lines] == [8, 0]


def test_a_tour_is_closed(ax):
    plot.tour([2, 0, 1], [[0, 0], [1, 0], [5, 7]], ax)
    assert drawn(ax).tolist() == [[5, 7], [0, 0], [1, 0], [5, 7]]


def test_a_board_marks_the_queens_under_attack(ax):
    queens = plot.board([0, 3, 1, 2], ax).collections[1]
    centres = [path.get_extents().get_points().mean(axis=0) for path in queens.get_paths()]
    np.testing.assert_allclose(centres, [[0, 0], [1, 3], [2, 1], [3, 2]], atol=1e-9)
    red = [tuple(colour[:3]) == to_rgb("C3") for colour in queens.get_facecolors()]
    assert red == [False, False, True, True]


def test_a_big_board_is_dots(ax):
    rows = 2 * np.arange(100_001) % 100_001
    plot.board(rows, ax)
    assert np.array_equal(drawn(ax)[:, 1], rows) and not len(drawn(ax, 1))


@pytest.mark.parametrize(("container", "reach"), [("square", 0.5), ("circle", 1)])
def test_packed_circles_have_the_best_radius_and_fit(ax, container, reach):
    s = after(so.cma_es(circle_packing(5, container), seed=1), 20)
    frames = [path.get_extents() for path in plot.packing(s, ax=ax).collections[0].get_paths()]
    assert [frame.width / 2 for frame in frames] == pytest.approx([s.best_value] * 5, rel=1e-4)
    assert np.abs([frame.get_points() for frame in frames]).max() <= reach * 1.0001
    assert ax.patches[0].get_width() == 2 * reach


def root():
    return so.brent(np.cos, 0, 3)


def queens():
    return next(so.simulated_annealing(so.problems.queens(4), seed=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.temperature(steps(root(), 2)), "annealer, not a snapshot of brent"),
        (lambda: plot.brackets([queens()]), "root finder, not a snapshot of simulated_annealing"),
        (lambda: plot.population(next(root())), "population, not a snapshot of brent"),
        (lambda: plot.mixture(next(root())), "gaussian_mixture, not a snapshot of brent"),
        (lambda: plot.pareto(next(root())), "nsga2, not a snapshot of brent"),
        (lambda: plot.board(next(root())), "queens, not a snapshot of brent"),
        (lambda: plot.packing(queens()), "packing .* another problem"),
        (lambda: plot.tour(queens(), so.problems.tour(np.eye(4))), "another problem"),
        (lambda: plot.tour([0, 0, 1], np.eye(3)), "each of 0 ... 2 once"),
        (lambda: plot.board([0, 2]), "from 0 to 1"),
        (lambda: plot.convergence(root()), "never ends: put so.until"),
        (lambda: plot.convergence(next(root())), "all the snapshots"),
        (lambda: plot.convergence({"best_value": [1]}), "columns evaluations and"),
        (lambda: plot.convergence([]), "no snapshots"),
        (lambda: plot.brackets(steps(so.bisection(np.cos, 0, [2, 3]), 1)), "element="),
        (lambda: plot.contours(bowl, SQUARE, coordinates=(0, 2)), "two of 0 to 1"),
        (lambda: plot.contours(bowl, [(0, 1), (None, 1)]), "coordinate 1 is unbounded"),
        (lambda: plot.contours(bowl, so.Permutation(3)), "a box"),
    ],
)
def test_wrong_input_is_named_before_a_figure_opens(call, message):
    figures = pyplot.get_fignums()
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert pyplot.get_fignums() == figures


def test_with_no_axes_a_new_figure_opens_and_no_setting_changes(monkeypatch):
    monkeypatch.setattr(pyplot, "show", pytest.fail)
    pyplot.switch_backend("agg")
    settings = dict(matplotlib.rcParams)
    first, second = plot.board([0]), plot.convergence(islice(root(), 3))
    assert first.figure is not second.figure and dict(matplotlib.rcParams) == settings
    pyplot.close(first.figure)
    pyplot.close(second.figure)


def test_the_readme_picture(tmp_path, monkeypatch, capsys):
    path = tmp_path / "families.png"
    monkeypatch.setattr(sys, "argv", ["picture.py", str(path)])
    runpy.run_module("examples.picture", run_name="__main__")
    assert capsys.readouterr().out == f"wrote {path}\n"
    assert 50_000 < path.stat().st_size < 250_000


def test_steps_log_integers_and_conditions_are_drawn_as_values(ax):
    space = {
        "n": so.Integer(1, 1000, log=True),
        "share": so.Real(2, 3, step=0.25, when={"kind": "c"}),
        "kind": so.Choice(["a", "b", "c"]),
        "rate": so.Real(5, 9, when={"kind": "a"}),
    }
    problem = so.Problem(lambda p: p.get("share", 9) + 1 / p["n"], space)
    plot.contours(problem, ax=ax, coordinates=["share", "n"], resolution=20)
    assert ax.get_xlim() == (1.875, 3.125) and ax.get_yscale() == "log"
    assert ax.get_ylim() == pytest.approx((0.5, 1000.5), 1e-3)
    assert ax.collections[0].levels.max() <= 4
    ax.clear()
    first = next(so.genetic_algorithm(problem, seed=0))
    plot.population(first, problem, ax=ax, resolution=5)
    members = problem.space.decode(first.population)
    expected = [[each["n"], each["share"]] for each in members if "share" in each]
    assert np.ma.compress_rows(ax.collections[-1].get_offsets()).tolist() == expected
    assert drawn(ax).tolist() == [[first.best["n"], first.best["share"]]]
