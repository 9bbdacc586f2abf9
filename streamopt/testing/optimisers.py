"""Check an optimiser: the laws of streams on drawn problems, and then its own."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st

from streamopt.core.stream import Stream
from streamopt.spaces.box import Box
from streamopt.spaces.reading import as_space
from streamopt.support import checks
from streamopt.support.values import brief
from streamopt.testing import relations
from streamopt.testing.bowls import BOX, LOW, WIDTH, Bowl, Optimiser
from streamopt.testing.laws import NOT_CLIPPED
from streamopt.testing.properties import for_all, require
from streamopt.testing.report import WHOLE, Gaps, Report, checked, naming, unable
from streamopt.testing.strategies import KnownOptimum, objectives, seeds
from streamopt.testing.streams import SHORT, Law, once
from streamopt.testing.subjects import Subject, Trial, contains

_FEWEST_EXAMPLES, _MOST_EXAMPLES = 4, 20
_WORK = 20_000  # Evaluations in one run of every example: the laws then take some seconds.
_NO_BOXES = "it needs an optimiser of plain boxes, and problems= has none that it takes"


def check_optimiser(
    optimiser: Optimiser,
    problems: st.SearchStrategy[KnownOptimum] | None = None,
    examples: int | None = None,
    steps: int = 5,
    *,
    seeded: bool = True,
    constrained: bool = True,
    skip: Collection[str] = (),
) -> Report:
    """Check that an optimiser obeys the laws of streams, and that it optimises.

    It compares runs on a bowl in five coordinates, by relations that any sound method keeps. They
    are skipped if `problems` draws no box of real numbers alone.

    - `mirrored`: maximising -f visits the same points as minimising f.
    - `unit_free`, `shift_free`: so does a run with x or f in other units, or with the box moved.
    - `seeded`: another seed visits other points; `seeded=False` says that the method draws nothing.
    - `moves`: the steps try new values of every coordinate.
    - `keeps_best`: `best` is the best point evaluated, `best_iteration` dates it, and `values`
      belongs to `population`.
    - `learns`: other values lead to other points, at the start and ten steps on.
    - `progresses`: three runs of seven beat random search: they centre their later points in the
      lowest hundredth of the box, or reach a point that it would match once in 200 runs.
    - `constrained`: `violation` and `violations` are true, feasible points come first, and low
      values beyond a constraint do not lure the search; `constrained=False` says that the method
      takes none.
    - `nan_proof`: a NaN never replaces a valid best, nor hides a better point.

    Args:
        optimiser: A function `(objective, space, seed=, maximize=, constraints=) -> Stream`.
        problems: For the laws of streams; by default `strategies.objectives()`, over plain boxes.
        examples: How many of those problems to try for each law. By default 20, or as few as 4
            for a method whose steps take hundreds of evaluations.
        steps: How many steps to take on each.
        seeded: False for a method that draws nothing.
        constrained: False for a method that takes no constraints. So is one with no such keyword.
        skip: The names of laws to leave out.

    Returns:
        The report.
    """
    checks.function("the optimiser", optimiser)
    seeded, steps = checks.flag("seeded", seeded), checks.whole("steps", steps)
    drawn = objectives() if problems is None else problems
    sample: list[KnownOptimum] = []
    for_all(examples or _MOST_EXAMPLES, lambda problem: sample.append(problem), problem=drawn)
    largest = max(sample, key=lambda problem: as_space(problem.space).size)
    if examples is None:
        trial = Trial(0, spoils=False)
        list(islice(_on_problem(optimiser, largest, seeded).build(trial), steps + 1))
        examples = max(_FEWEST_EXAMPLES, min(_WORK // (len(trial.seen) or 1), _MOST_EXAMPLES))
    on_boxes = problems is None or (any(map(_is_on_a_box, sample)) and _takes_a_box(optimiser))

    def on_drawn(law: Law) -> Gaps:
        def holds(problem: KnownOptimum, seed: int) -> Gaps:
            return law(_on_problem(optimiser, problem, seeded), Trial(seed), steps)

        return for_all(examples, holds, problem=drawn, seed=seeds())

    def on_bowls(*laws: Callable[[Optimiser], None]) -> dict[str, Callable[[], Gaps]]:
        return {
            law.__name__: partial(law, optimiser) if on_boxes else unable(_NO_BOXES) for law in laws
        }

    def unit_free() -> Gaps:
        if on_boxes:
            relations.rescaled(optimiser)
        gaps = on_drawn(SHORT["unit_free"]) or {}
        return None if on_boxes else gaps if WHOLE in gaps else {"x_scale": _NO_BOXES}

    long = _in_a_valley(optimiser, seeded) if on_boxes else _on_problem(optimiser, largest, seeded)
    short = {name: partial(on_drawn, law) for name, law in SHORT.items()}
    # A fault breaks many laws, so those that name a narrow cause come first.
    laws: dict[str, Callable[[], Gaps]] = {
        **{name: short[name] for name in ("pure", "replayable")},
        **on_bowls(relations.mirrored),
        **short,
        "unit_free": unit_free,
        **on_bowls(relations.seeded, relations.shift_free, relations.moves),
        **once(long),
        **on_bowls(relations.keeps_best, relations.progresses, relations.learns),
        **on_bowls(relations.constrained, relations.nan_proof),
    }
    if not seeded:
        laws["seeded"] = unable("seeded=False")
    if not checks.flag("constrained", constrained):
        laws["constrained"] = unable("constrained=False")
    elif not _has_keyword(optimiser, "constraints"):
        laws["constrained"] = unable("the optimiser has no keyword constraints")
    return checked(laws, skip)


def _subject(
    optimiser: Optimiser, f: Callable[[Any], float], space: Any, maximize: bool, **known: Any
) -> Subject:
    def build(trial: Trial) -> Stream[Any]:
        objective = trial.spy(lambda x: trial.f_scale * f(x))
        stream = optimiser(objective, space, seed=trial.seed, maximize=maximize)
        if not isinstance(stream, Stream):
            raise TypeError(f"the optimiser must return a Stream, not {brief(stream)}")
        return stream

    return Subject(build, value_of=f, **known)


def _on_problem(optimiser: Optimiser, problem: KnownOptimum, seeded: bool) -> Subject:
    space = as_space(problem.space)

    def objective(candidate: Any) -> float:
        try:
            return problem.objective(candidate)
        except AssertionError as error:
            with naming("in_bounds"):
                require(False, str(error), NOT_CLIPPED)
            raise

    return _subject(
        optimiser,
        objective,
        problem.space,
        problem.maximize,
        inside=partial(contains, space),
        unscaled=lambda best, trial: space.encode(best),
        seeded=seeded,
    )


def _in_a_valley(optimiser: Optimiser, seeded: bool) -> Subject:
    """On Rosenbrock's function, which keeps most methods going for hundreds of steps."""

    def valley(x: Any) -> float:
        z = ((x - LOW) / WIDTH * 4 - 2.5).tolist()
        return float(sum(100 * (b - a * a) ** 2 + (1 - a) ** 2 for a, b in pairwise(z)))

    def inside(x: Any) -> bool:
        return all(low <= each <= high for each, (low, high) in zip(x, BOX, strict=True))

    return _subject(optimiser, valley, BOX, False, inside=inside, seeded=seeded)


def _is_on_a_box(problem: KnownOptimum) -> bool:
    space = as_space(problem.space)
    return isinstance(space, Box) and space.names is None and not np.any(space.discrete)


def _takes_a_box(optimiser: Optimiser) -> bool:
    try:
        next(Bowl(0).run(optimiser))
    except (TypeError, ValueError):
        return False
    return True


def _has_keyword(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.name == name or each.kind is each.VAR_KEYWORD for each in parameters)
