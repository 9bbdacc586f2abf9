"""The laws of optimisers: relations between runs that any sound method keeps, however plain."""

import math
import zlib
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Any

import attrs
import numpy as np

from streamopt.core.population import PopulationSnapshot
from streamopt.core.snapshot import RUNNING
from streamopt.support.arrays import Floats
from streamopt.support.values import brief, same
from streamopt.testing.bowls import LOW, SIZE, WIDTH, Bowl, Optimiser
from streamopt.testing.laws import ABSOLUTE, OWN_GENERATOR
from streamopt.testing.properties import require

_SEEDS = range(7)
_WINS = 3  # Of those. A weak but sound method wins two runs in three, and a broken one hardly any.
_STEPS, _POINTS = 25, 1500  # Of a run that is compared with another: rounding has yet to grow.
_SAME_POINT = 1e-4  # Of the box: above the noise of a finite difference.
_SOLVED = 1e-6  # A height below which rounding may decide a comparison.
_PROBE_GAIN = 1e-3  # A point that is lower by less may be a finite difference, and no candidate.
_FAIR_START = 200  # Evaluations before which a lucky start could pass for progress.
_LUCK = 0.005  # How seldom random search may match a winning best, in as many points.
_LOWEST_PART = 0.01  # The share of the box in which a winning search may be centred.
_FEW_STEPS = 10  # A run that ends sooner has had no time to show what it does with its values.


def mirrored(optimiser: Optimiser) -> None:
    """Maximising -f visits the same points as minimising f."""
    first = next(Bowl(0, maximize=True).run(optimiser))
    cause = "maximize is ignored, or is not passed to so.Run"
    require(first.run.maximize, "with maximize=True, run.maximize is False", cause)
    cause = "some comparison or ranking ignores maximize"
    _same_search(optimiser, "maximising -f", cause, maximize=True)


def rescaled(optimiser: Optimiser) -> None:
    """Other units of x or of f give the same search. Powers of two round alike."""
    for power in (-60, 40):
        _same_search(optimiser, f"with x times 2**{power}", f"{ABSOLUTE} in x", x_scale=2.0**power)
    for power in (-80, 70):
        _same_search(optimiser, f"with f times 2**{power}", f"{ABSOLUTE} in f", f_scale=2.0**power)


def shift_free(optimiser: Optimiser) -> None:
    """Moving the box and the objective together moves the search with them."""
    cause = "a position or a bound is used where a difference is meant, or coordinates are pooled"
    for shift in (8, -8):
        _same_search(optimiser, f"with the box moved {shift} widths", cause, shift=shift)


def _same_search(optimiser: Optimiser, change: str, cause: str, **changes: Any) -> None:
    """Fail if `changes` alter the search for most seeds. For a few, rounding may break a tie."""

    def difference(seed: int) -> str | None:
        plain, changed = Bowl(seed), Bowl(seed, **changes)
        for bowl in (plain, changed):
            any(len(bowl.points) >= _POINTS for _ in bowl.run(optimiser, _STEPS))
        for count, point in enumerate(plain.points[:_POINTS]):
            if count == len(changed.points):
                return f"the run stops short after {count} evaluations ({plain})"
            if np.abs(changed.points[count] - point).max() > _SAME_POINT:
                found, expected = (brief(LOW + WIDTH * p) for p in (changed.points[count], point))
                return f"evaluation {count + 1} stands for {found}, not {expected} ({plain})"
            if plain.height(point) < _SOLVED:
                break
        return None

    finding = _unless_enough(difference, passes=3, seeds=_SEEDS[:5])
    require(not finding, f"{change}, {finding}", cause)


def _unless_enough(fault: Callable[[int], str | None], passes: int, seeds: range) -> str | None:
    """The first seed's fault, unless `passes` of the seeds have none."""
    faults: list[str] = []
    for tried, seed in enumerate(seeds, 1):
        faults.extend(filter(None, [fault(seed)]))
        if tried - len(faults) == passes:
            return None
        if len(faults) > len(seeds) - passes:
            break
    return faults[0]


def seeded(optimiser: Optimiser) -> None:
    """Another seed gives another search."""
    one, other = Bowl(0), Bowl(0)
    runs = one.run(optimiser, seed=1), other.run(optimiser, seed=2)
    require(
        _steps_in_common(one, other, *runs) is None,
        "the seeds 1 and 2 visit the same points",
        f"{OWN_GENERATOR} (if it makes none, pass seeded=False)",
    )


def _steps_in_common(one: Bowl, other: Bowl, *runs: Iterator[Any]) -> int | None:
    """How long two runs are, if they visit the same points throughout."""
    compared, steps = 0, 0
    for _ in zip(*runs, strict=False):
        if not same(one.points[compared:], other.points[compared:]):
            return None
        compared, steps = len(one.points), steps + 1
    return steps


def keeps_best(optimiser: Optimiser) -> None:
    """`best` is the best point seen, `best_iteration` says since when, and `values` are true."""
    for bowl in (Bowl(0), Bowl(1, maximize=True)):
        run, lowest, read = [], math.inf, 0
        for s in bowl.run(optimiser, 2 * _STEPS):
            run.append(s)
            lowest, read = min([lowest, *map(bowl.height, bowl.points[read:])]), len(bowl.points)
            require(
                bowl.height(bowl.in_cube(s.best)) <= lowest + _PROBE_GAIN,
                f"at iteration {s.iteration}, a point better than best has been evaluated ({bowl})",
                "best is chosen from only some of the points, too early, or the wrong way round",
            )
            if isinstance(s, PopulationSnapshot) and len(s.population):
                truth = [bowl.value(point) for point in bowl.in_cube(s.population)]
                require(
                    np.shape(s.values) == np.shape(truth) and np.allclose(s.values, truth, 1e-9, 0),
                    f"at iteration {s.iteration}, values is not f at population ({bowl})",
                    "one is updated or reordered without the other",
                )
        _require_dated(run)


def _require_dated(run: list[Any]) -> None:
    cause = "it is not set just when best improves, as so.record_best does, so stalled would err"
    idle = []
    for before, after in pairwise(run):
        is_dated_now = after.best_iteration == after.iteration
        if after.best_value == before.best_value:
            idle.append(is_dated_now)
        else:
            finding = f"best improved at iteration {after.iteration}, but best_iteration is "
            require(is_dated_now, f"{finding}{after.best_iteration}", cause)
    require(len(idle) < 5 or not all(idle), "best_iteration advances with no improvement", cause)


def moves(optimiser: Optimiser) -> None:
    """The steps try new values of every coordinate."""
    bowl = Bowl(0)
    run = bowl.run(optimiser)
    last = next(run)
    known, read = np.reshape(bowl.points, (-1, SIZE)), len(bowl.points)
    stuck = set(range(SIZE))
    for last in run:  # noqa: B007
        new, read = np.reshape(bowl.points[read:], (-1, SIZE)), len(bowl.points)
        if not (stuck := {i for i in stuck if np.isin(new[:, i], known[:, i]).all()}):
            return
    require(
        last.iteration < _FEW_STEPS and last.status != RUNNING,
        f"in {last.iteration} steps, the coordinates {sorted(stuck)} took no new value ({bowl})",
        "the move is zero, or is worked out and then dropped",
    )


def learns(optimiser: Optimiser) -> None:
    """Where the search goes next depends on the values that it finds, early and later."""

    def notices(steps: int, offset: float) -> bool:
        plain, changed = Bowl(0), Bowl(0)
        runs = plain.run(optimiser), changed.run(optimiser)
        for run in runs:
            list(islice(run, steps + 1))
        changed.landscape = lambda point: plain.height(1 - point) + offset
        common = _steps_in_common(plain, changed, *runs)
        return common is None or common < _FEW_STEPS

    for steps in (0, _FEW_STEPS):
        require(
            notices(steps, -10) or notices(steps, 10),
            f"after iteration {steps}, it visits the same points whatever their values ({Bowl(0)})",
            "what selection finds is never stored in the snapshot, or never read",
        )


def progresses(optimiser: Optimiser) -> None:
    """On a bowl, many runs do clearly better than random search with as many evaluations."""
    finding = _unless_enough(lambda seed: _loss(optimiser, Bowl(seed)), _WINS, _SEEDS)
    cause = "it climbs the wrong way, ignores what it has found, or its steps vanish or explode"
    require(not finding, f"most runs do no better than random search: {finding}", cause)


def _loss(optimiser: Optimiser, bowl: Bowl) -> str | None:
    """None if the run is clearly ahead of random search; else how it ended.

    It may be ahead by its best point, or by centring its later points near the optimum. The second
    way is for sound methods whose steps are long, or shrink too soon.
    """
    lowest, count = math.inf, 0
    for _ in bowl.run(optimiser):
        for point in bowl.points[count:]:
            count += 1
            if all(g(point) <= 0 for g in bowl.constraints):
                lowest = min(lowest, bowl.height(point))
            if max(count, _FAIR_START) * bowl.chance(lowest) < _LUCK:
                return None
    # Unlike the mean, the median is not moved by clipping.
    if bowl.chance(bowl.height(np.median(bowl.points[count // 2 :], axis=0))) < _LOWEST_PART:
        return None
    return f"one is {lowest**0.5:.2g} of the box from the optimum after {count} points ({bowl})"


def constrained(optimiser: Optimiser) -> None:
    """`violation` is true, a feasible point beats any other, and the search heeds that."""
    cause = "a ranking leaves out the violations (if it takes none, pass constrained=False)"
    for seed in _SEEDS[:2]:
        free, cut = Bowl(seed), _cut_off(seed)
        common = _steps_in_common(free, cut, free.run(optimiser), cut.run(optimiser))
        finding = f"it visits the same points when a constraint forbids the optimum ({cut})"
        require(common is None, finding, cause)
        for bowl in (_cut_off(seed), _confined(seed)):
            _require_feasible_first(optimiser, bowl, cause)
    loss = _unless_enough(lambda seed: _loss(optimiser, _lured(seed)), _WINS, _SEEDS)
    require(not loss, f"most runs are lured by low values that are infeasible: {loss}", cause)


def _require_feasible_first(optimiser: Optimiser, bowl: Bowl, cause: str) -> None:
    def is_feasible(point: Floats) -> bool:
        return all(g(point) <= 0 for g in bowl.constraints)

    met, read = False, 0
    for s in bowl.run(optimiser, _STEPS):
        met, read = met or any(map(is_feasible, bowl.points[read:])), len(bowl.points)
        if s.best is not None:
            excess = max(g(bowl.in_cube(s.best)) for g in bowl.constraints)
            where = f"at iteration {s.iteration}, a constraint is {excess:.3g} at best"
            finding = f"{where}, but violation is {s.violation} ({bowl})"
            require((s.violation > 0) == (excess > 0) and s.violation >= 0, finding, cause)
            require(excess <= 0 or not met, f"{where}, though it has met a feasible point", cause)
        if isinstance(s, PopulationSnapshot) and len(s.population):
            require(
                np.array_equal(s.violations == 0, [*map(is_feasible, bowl.in_cube(s.population))]),
                f"at iteration {s.iteration}, violations is not that of population ({bowl})",
                "one is updated or reordered without the other",
            )


def _cut_off(seed: int) -> Bowl:
    """A bowl whose lower part is infeasible. An idle constraint comes before or after that one."""
    bowl = Bowl(seed)
    side = math.copysign(1, bowl.centre[0] - 0.5)
    both = lambda point: side * (point[0] - 0.5) + 0.05, lambda point: point[1] - 2
    return attrs.evolve(bowl, constraints=both[:: -1 if seed % 2 else 1])


def _confined(seed: int) -> Bowl:
    """A bowl that is feasible in so small a ball, far from its optimum, that runs start outside."""
    bowl = Bowl(seed)
    return attrs.evolve(bowl, constraints=(lambda point: bowl.height(1 - point) - 0.25**2,))


def _lured(seed: int) -> Bowl:
    """A bowl with far lower values beyond a constraint, on the side away from its optimum."""
    bowl = Bowl(seed)
    side = math.copysign(1, 0.5 - bowl.centre[0])

    def excess(point: Floats) -> float:
        return float(side * (point[0] - 0.5) - 0.2)

    def landscape(point: Floats) -> float:
        return bowl.height(point) - 8 * max(excess(point), 0)

    return attrs.evolve(bowl, landscape=landscape, constraints=(excess,))


def nan_proof(optimiser: Optimiser) -> None:
    """A NaN never replaces a valid best, nor hides a better point."""
    for bowl in (Bowl(0), Bowl(1, maximize=True)):
        run = bowl.run(optimiser, _STEPS)
        next(run)
        bowl.landscape = _with_holes(bowl)
        for s in run:
            require(
                not math.isnan(s.best_value),
                f"at iteration {s.iteration}, best_value is NaN, as a third of values are ({bowl})",
                "np.argmin picks a NaN, or a comparison that a NaN fails is negated",
            )
        lowest = np.nanmin([*map(bowl.landscape, bowl.points)])
        require(
            bowl.height(bowl.in_cube(s.best)) <= lowest + _PROBE_GAIN,
            f"a point better than best has been evaluated, among values of NaN ({bowl})",
            "np.argmin picks a NaN, and so hides the best of its batch",
        )


def _with_holes(bowl: Bowl) -> Callable[[Floats], float]:
    """`bowl.height`, but NaN at a third of the points that have not been evaluated yet."""
    known = {point.tobytes() for point in bowl.points}

    def landscape(point: Floats) -> float:
        is_valid = (key := point.tobytes()) in known or zlib.crc32(key) % 3
        return bowl.height(point) if is_valid else math.nan

    return landscape
