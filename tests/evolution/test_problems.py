import numpy as np
import pytest
from scipy.optimize import rosen
from scipy.spatial.distance import pdist

from examples import circle_packing, plus_strategy
from streamopt.problems import functions, packed_circles

X = np.array([0.3, -1.7, 2.2])
WAVES = np.cos(2 * np.pi * X)


@pytest.mark.parametrize(
    ("name", "optimum", "textbook"),
    [
        ("sphere", 0, X @ X),
        ("ellipsoid", 0, X**2 @ [1, 1e3, 1e6]),
        ("rosenbrock", 1, rosen(X)),
        ("rastrigin", 0, 30 + np.sum(X**2 - 10 * WAVES)),
        ("ackley", 0, 20 + np.e - 20 * np.exp(-0.2 * np.mean(X**2) ** 0.5) - np.exp(WAVES.mean())),
        ("griewank", 0, 1 + X @ X / 4000 - np.prod(np.cos(X / np.sqrt([1, 2, 3])))),
        ("schwefel", 420.968746, 3 * 418.982887 - X @ np.sin(abs(X) ** 0.5)),
    ],
)
def test_usual_functions(name, optimum, textbook):
    objective = getattr(functions, name)(3).objective
    assert objective(X) == pytest.approx(textbook)
    assert objective([optimum] * 3) == pytest.approx(0, abs=1e-10)


def test_the_plus_strategy_finds_the_global_basin():
    final = plus_strategy.search()
    assert final.evaluations == 251 * 350
    assert abs(final.best).max() < 0.05


@pytest.mark.parametrize("container", ["square", "circle"])
@pytest.mark.parametrize(("n", "gap"), [(5, 1e-3), (10, 1e-3), (15, 1e-3), (20, 0.01), (30, 0.01)])
def test_packings_are_real_and_close_to_the_best_known(container, n, gap):
    final = circle_packing.pack(n, container)
    centres, radius = packed_circles(final.best, container)
    assert radius == final.best_value
    assert 1 - gap <= radius / circle_packing.BEST_KNOWN[container][n] <= 1 + 1e-9
    assert pdist(centres).min() == pytest.approx(2 * radius)
    if container == "square":
        assert abs(centres).max() + radius <= 0.5 + 1e-12
    else:
        assert np.linalg.norm(centres, axis=1).max() + radius <= 1 + 1e-12
