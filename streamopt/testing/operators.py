"""Checks of genetic operators: each is pure, and keeps to its space."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from streamopt.spaces.box import Box
from streamopt.spaces.reading import SpaceLike, as_space
from streamopt.spaces.space import Space
from streamopt.support.values import brief, same
from streamopt.testing.properties import as_strategy, for_all, global_random_state, require
from streamopt.testing.report import Report, naming
from streamopt.testing.strategies import Drawn, populations, seeds


def check_mutation(
    mutation: Callable[..., Any], space: Drawn[SpaceLike], examples: int = 100
) -> Report:
    """Check that `mutation(genes, rate, space, rng)` is pure and gives rows of `space`.

    This is stricter than a run, which clips and rounds an operator's result into a box.

    Args:
        mutation: The operator.
        space: A space, or a strategy of spaces.
        examples: How many populations to try.

    Returns:
        The report.
    """
    rates = st.just(1.0) | st.floats(0, 1)

    def holds(space: Any, rate: float, seed: int, data: st.DataObject) -> None:
        space = as_space(space)
        genes = data.draw(populations(space), label="genes")
        mutants = _purely(lambda rows, rng: mutation(rows, rate, space, rng), seed, genes)
        _require_genes(mutants, space, len(genes))

    return _checked(holds, examples, space=as_strategy(space), rate=rates, data=st.data())


def check_crossover(
    crossover: Callable[..., Any], space: Drawn[SpaceLike], examples: int = 100
) -> Report:
    """Check that `crossover(first, second, space, rng)` is pure and gives two broods in `space`.

    Args:
        crossover: The operator.
        space: A space, or a strategy of spaces.
        examples: How many populations to try.

    Returns:
        The report.
    """

    def holds(space: Any, seed: int, data: st.DataObject) -> None:
        space = as_space(space)
        first = data.draw(populations(space), label="first")
        second = data.draw(populations(space, len(first)), label="second")
        broods = _purely(lambda a, b, rng: crossover(a, b, space, rng), seed, first, second)
        require(
            isinstance(broods, tuple | list) and len(broods) == 2,
            f"a crossover must return two arrays of children, not {brief(broods)}",
        )
        for children in broods:
            _require_genes(children, space, len(first))

    return _checked(holds, examples, space=as_strategy(space), data=st.data())


def check_selection(selection: Callable[..., Any], examples: int = 100) -> Report:
    """Check that `selection(costs, count, rng)` is pure, gives indices, and favours low costs.

    Args:
        selection: The operator. Costs may be negative, all equal, or `inf`.
        examples: How many arrays of costs to try.

    Returns:
        The report.
    """
    costs = st.lists(st.floats(-1e12, 1e12) | st.just(np.inf), min_size=1, max_size=8)

    def holds(costs: Any, count: int, seed: int) -> None:
        chosen = np.asarray(_purely(lambda each, rng: selection(each, count, rng), seed, costs))
        require(
            chosen.shape == (count,)
            and chosen.dtype.kind in "iu"
            and np.isin(chosen, range(len(costs))).all(),
            f"a selection must return {count} indices below {len(costs)}, not {brief(chosen)}",
        )

    report = _checked(holds, examples, costs=costs.map(np.array), count=st.integers(1, 12))
    _favours_low_costs(selection)
    return Report((*report.ran, "selective"))


@naming("selective")
def _favours_low_costs(selection: Callable[..., Any]) -> None:
    rng = np.random.default_rng(0)
    for least in (1.0, -4.0, -20.0):
        spread = least + np.array([2.0, 15.0, 0.0, 5.0, 1.0, 9.0, 3.0, 7.0])
        picked = np.concatenate([selection(spread.copy(), 8, rng) for _ in range(500)])
        counts = np.bincount(picked, minlength=8)
        require(
            counts[2] - counts[1] > 3 * np.sqrt(counts[2] + counts[1]),  # More than luck.
            f"of the costs {spread}, the lowest was picked {counts[2]} times, "
            f"and the highest {counts[1]} times",
            "it takes a cost for a fitness, or for a positive number",
        )


def _checked(holds: Callable[..., None], examples: int, **drawn: st.SearchStrategy[Any]) -> Report:
    """Run `holds`, which checks that a result of `_purely` is in bounds."""
    with naming("in_bounds"):
        for_all(examples, holds, seed=seeds(), **drawn)
    return Report(("pure", "in_bounds"))


@naming("pure")
def _purely(operator: Callable[..., Any], seed: int, *arrays: Any) -> Any:
    """The operator's result, once it is known to depend on its arguments alone."""
    given, state = copy.deepcopy(arrays), global_random_state()
    result = operator(*given, np.random.default_rng(seed))
    require(same(given, arrays), "the operator changed its argument: work on a copy")
    require(same(state, global_random_state()), "the operator used a global random state, not rng")
    again = operator(*given, np.random.default_rng(seed))
    require(same(result, again), "with the same rng, a second call gave another result")
    return result


def _require_genes(result: Any, space: Space, count: int) -> None:
    genes, shape = np.asarray(result), (count, space.size)
    require(genes.shape == shape, f"the result must have shape {shape}, not {brief(result)}")
    if isinstance(space, Box):
        for row, gene in np.argwhere(space.snapped(genes) != genes)[:1].tolist():
            raise AssertionError(
                f"the operator left the space: the gene of {space.label(gene)} is "
                f"{genes[row, gene]}, which is not one of {space.dimensions[gene]}"
            )
    else:
        for row in genes:
            whole = np.array_equal(np.sort(row), range(space.size))
            require(whole, f"the operator left the space: {row} is not a permutation")
