"""What holds of the whole public interface, and of the package's layout."""

import graphlib
import importlib
import inspect
import pkgutil
import re
import typing

import grimp

import streamopt as so
from streamopt.core.record import BUILT_IN_NAMES
from tests.processes import python

NAMESPACES = [so, so.problems, so.operators, so.plot, so.testing, so.testing.strategies, so.sklearn]
CALLABLES = {
    f"{module.__name__}.{name}": value
    for module in NAMESPACES
    for name in module.__all__
    if callable(value := getattr(module, name))
}


def described(value):
    """The names under `Args:` and `Attributes:`. A class's bases describe their own fields."""
    owners = value.__mro__ if inspect.isclass(value) else [value]
    text = "\n".join(inspect.cleandoc(each.__doc__ or "") + "\n" for each in owners)
    sections = re.findall(r"^(?:Args|Attributes):\n((?: {4}.*\n)+)", text, re.MULTILINE)
    return set(re.findall(r"^ {4}\**(\w+):", "".join(sections), re.MULTILINE))


def faults(check):
    return {name: found for name, value in CALLABLES.items() if (found := check(value))}


def test_docstrings_give_every_parameter():
    def missing(value):
        if value is not so.Status:
            signature = inspect.signature(getattr(value, "__attrs_init__", value))
            return signature.parameters.keys() - described(value) - {"self", "fields"}

    assert faults(missing) == {}


def test_docstrings_give_the_result():
    def is_silent(value):
        return (
            not inspect.isclass(value)
            and inspect.signature(value).return_annotation not in (None, "None")
            and not re.search(r"^(Returns|Yields):\n", inspect.getdoc(value) or "", re.MULTILINE)
        )

    assert list(faults(is_silent)) == []


def test_objectives_spaces_and_constraints_have_real_types():
    def untyped(value):
        return [
            name
            for name, each in inspect.signature(value).parameters.items()
            if name in ("objective", "space", "constraints")
            and any(
                part in (typing.Any, "Any", each.empty)
                for part in (each.annotation, *typing.get_args(each.annotation))
            )
        ]

    assert faults(untyped) == {}


def test_no_modules_import_each_other():
    graph = grimp.build_graph("streamopt", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)


def test_the_names_of_built_in_records_are_listed():
    saved_as = {
        kind.saved_as
        for module in pkgutil.walk_packages(so.__path__, "streamopt.")
        for kind in vars(importlib.import_module(module.name)).values()
        if inspect.isclass(kind) and so.Record in kind.__mro__[1:]
    }
    # A class that sets no name of its own is saved under its path, which no other can take.
    assert {name for name in saved_as if not name.startswith("streamopt.")} == BUILT_IN_NAMES


EVERY_FAMILY = """
import numba
import numpy as np
import streamopt as so

assert numba.config.DISABLE_JIT
BOX = [(-3, 5)] * 2


def bowl(x):
    return float(np.sum((x - 1) ** 2))


def after(stream, steps):
    return so.pipe(stream, so.until(so.max_iterations(steps)), so.last)


levels = np.array([2.0, 3.0, 5.0])
for finder in so.bisection, so.brent, so.chandrupatla:
    assert np.isclose(so.solve(finder(lambda x: x * x - 2, 0, 3)).best, 2**0.5)
    assert np.allclose(so.solve(finder(lambda x, c: x * x - c, 0, 3, (levels,))).best, levels**0.5)
assert np.allclose(so.solve(so.newton(lambda x, c: x * x - c, 1, args=(levels,))).best, levels**0.5)

for optimiser, steps in [
    (so.cma_es, 30),
    (so.differential_evolution, 30),
    (so.evolution_strategy, 15),
    (so.one_plus_one, 200),
    (so.genetic_algorithm, 15),
    (so.simulated_annealing, 100),
    (so.parallel_tempering, 10),
    (so.portfolio, 40),
]:
    final = after(optimiser(bowl, BOX, seed=1), steps)
    assert final.best_value == bowl(final.best) < 0.05, final
assert so.solve(so.polished(so.max_iterations(2))(so.cma_es(bowl, BOX, seed=1))).best_value < 1e-9

rows = so.solve(so.simulated_annealing(so.problems.queens(6), seed=1), so.reached(0)).best
assert len(set(rows)) == len(set(rows + np.arange(6))) == len(set(rows - np.arange(6))) == 6

front = after(so.nsga2(lambda x: [x[0] ** 2, (x[0] - 2) ** 2], BOX[:1], seed=1), 5).best
assert np.all(np.abs(front - 1) < 1.1) and np.ptp(front) > 1.5

data = np.random.default_rng(0).normal(size=(2, 30, 2)) + [[[0]], [[20]]]
for covariance in "full", "diag":
    fit = after(so.gaussian_mixture(data.reshape(60, 2), 2, covariance=covariance, seed=1), 5).best
    assert np.allclose(np.sort(fit.means, axis=0), data.mean(axis=1))
print("done")
"""


def test_every_family_runs_uncompiled(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert python(EVERY_FAMILY).stdout == "done\n"
