"""Checks and seeds for streams that are to be joined into one."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from streamopt.core.population import Population, PopulationSnapshot
from streamopt.core.randomness import DrawnSeed, Seed, child_seed, resolve_seed
from streamopt.core.snapshot import S, Snapshot
from streamopt.core.stream import Algorithm, Stream
from streamopt.genetic import GeneticSnapshot
from streamopt.hybrids.nesting import NestedSnapshot
from streamopt.objectives.problem import Problem
from streamopt.pipeline.flow import Flow
from streamopt.pipeline.resuming import change_at_best
from streamopt.roots import RootSnapshot
from streamopt.support.arrays import Floats
from streamopt.support.values import brief

PROBES = 3
"""At how many points two runs' functions must agree, unless they are the same objects."""


def new_streams(joiner: str, given: Sequence[Any]) -> tuple[Stream[Any], ...]:
    """Several streams, or one list of them, none of which has a past."""
    if (
        len(given) == 1
        and isinstance(given[0], Iterable)
        and not isinstance(given[0], Stream | Flow)
    ):
        given = list(given[0])
    if not given:
        raise ValueError(f"{joiner} needs at least one stream")
    return tuple(new_stream(joiner, each) for each in given)


def new_stream(joiner: str, stream: Any) -> Stream[Any]:
    """A private copy of a stream that has no past."""
    if not isinstance(stream, Stream):
        raise TypeError(
            f"each run of {joiner} must be a Stream, not a {type(stream).__name__}: "
            f"put until, log and other stages that only observe after {joiner}"
        )
    if stream.latest is not None or stream.saved is not None:
        raise ValueError(f"{stream!r} has a past: give new streams, and put resume after {joiner}")
    return stream.with_stages(stream.stages)


def joint_seed(seed: Seed, streams: Sequence[Stream[Any]]) -> int:
    """The seed of the whole: the one given, or else one that follows from those of its runs."""
    if seed is not None:
        return resolve_seed(seed)
    joint = child_seed(0, *(each.seed or 0 for each in streams))
    return DrawnSeed(joint) if any(isinstance(each.seed, DrawnSeed) for each in streams) else joint


def reseeded(stream: Stream[S], seed: int | None, *labels: int | str) -> Stream[S]:
    """`stream` with a seed of its own from that of the whole, if it takes one."""
    own = None if stream.seed is None else child_seed(seed or 0, *labels)
    return stream.rebuilt(stream.algorithm, own)


def require_one_problem(label: str, streams: Sequence[Stream[Any]], runs: Sequence[Any]) -> None:
    """Values pass between the runs, so must mean the same in all. An unknown trait is let by."""

    def traits(stream: Stream[Any], run: Any) -> dict[str, object]:
        problem = stream.algorithm.problem
        return {
            "space": (run and run.space) or None,
            "number of objectives": stream.algorithm.several_objectives,
            "direction (maximize)": run and run.maximize,
            "data set, target, directions or reference": run.data
            if run and (run.data or problem)
            else None,
            "number of constraints": problem and len(problem.constraints),
        }

    known: dict[str, object] = {}
    for i, (stream, run) in enumerate(zip(streams, runs, strict=True)):
        for trait, value in traits(stream, run).items():
            if value is not None and known.setdefault(trait, value) != value:
                raise ValueError(
                    f"the {label}s share one problem, but {label} {i} has another {trait}"
                )


def require_one_kind(runs: Sequence[Snapshot]) -> None:
    """Refuse to compare a residual, of which the size counts, with the value of an objective."""
    if len({type(lead_of(run)).cost_of for run in runs}) > 1:
        names = " and ".join(run.run.algorithm for run in runs)
        raise ValueError(f"{names} cannot be joined: one solves another kind of problem")


def lead_of(run: Any) -> Any:
    """The innermost run that matters most."""
    return lead_of(run.lead) if isinstance(run, NestedSnapshot) else run


def require_comparable(joiner: str, stream: Stream[Any]) -> None:
    """Refuse a stream whose `best_value` is on a scale of its own."""
    algorithm = stream.algorithm
    if algorithm.several_objectives and getattr(algorithm, "reference", None) is None:
        raise ValueError(f"{joiner} compares hypervolumes: give each nsga2 the same reference=")


def probe(label: str, first: Algorithm[Any], second: Algorithm[Any], known: Any) -> int:
    """Refuse an algorithm whose functions disagree with the first's. Return the evaluations spent.

    `known` is a snapshot of a run of the first.
    """
    if isinstance(lead := lead_of(known), RootSnapshot):
        return _probe_equations(label, first, second, lead)
    problem, other = first.problem, second.problem
    if problem is None or other is None or _functions(problem) == _functions(other):
        return 0
    if (points := _evaluated_points(problem, lead)) is None:
        return 0
    genes = points.genes.copy()
    values, violations, *_ = other.evaluate(genes, several=True)
    for what, found, expected in [
        ("objective", values, points.values),
        ("constraint", violations, points.violations),
    ]:
        if _disagree(found, expected):
            raise ValueError(
                f"joined streams share one problem, but {label} has another {what}: it gives "
                f"{brief(found)} where the first gives {brief(expected)}. If that is noise, "
                "give every run the same function object"
            )
    return len(genes)


def _probe_equations(label: str, first: Any, second: Algorithm[Any], known: RootSnapshot) -> int:
    is_alike = getattr(first, "f", first) is getattr(second, "f", second)
    if is_alike or type(known) is not second.snapshot_type:
        return 0
    change, looks = change_at_best(second, known)
    if change:
        raise ValueError(
            f"joined streams share one equation, but {label} has another function, args or "
            f"target: {change}"
        )
    return looks * np.size(known.best)


def _evaluated_points(problem: Problem, s: Any) -> Population | None:
    if isinstance(s, PopulationSnapshot | GeneticSnapshot) and len(s.values):
        return Population(s.population, s.values, s.violations)[:PROBES]
    if s.best is None:
        return None
    return Population(problem.space.encode(s.best)[None], [s.best_value], [s.violation])


def _functions(problem: Problem) -> list[Any]:
    """The user's own functions, whatever wrappers they have, and the constraints' bounds."""
    limits = [(c.function.function, repr(c.lower), repr(c.upper)) for c in problem.constraints]
    return [problem.objective and problem.objective.function, *limits]


def _disagree(found: Floats, known: Floats) -> bool:
    """Whether values differ by more than single precision explains. Failures prove nothing."""
    if found.shape != known.shape:
        return bool(np.isfinite(found).any() and np.isfinite(known).any())
    valid = np.isfinite(found) & np.isfinite(known)
    scale = np.abs(known).max(axis=0, where=valid, initial=0)
    return bool((valid & ~np.isclose(found, known, rtol=0, atol=1e-5 * scale)).any())
