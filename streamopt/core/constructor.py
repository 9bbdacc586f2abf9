"""From a class of settings to the function that users call, so that keywords are stated once."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, cast

from streamopt.core.randomness import Seed, resolve_seed
from streamopt.core.snapshot import S
from streamopt.core.stream import Algorithm, Stream
from streamopt.objectives.constraints import Constraints
from streamopt.objectives.problem import ObjectiveLike, Problem, as_problem, box_problem
from streamopt.spaces.reading import SpaceLike
from streamopt.support import docstrings

Options = ParamSpec("Options")


class Optimiser(Protocol[Options, S]):
    """The keywords that every optimiser takes, and then its own."""

    def __call__(
        self,
        objective: ObjectiveLike,
        space: SpaceLike | None = None,
        seed: Seed = None,
        maximize: bool | Sequence[bool] | None = None,
        constraints: Constraints = None,
        *args: Options.args,
        **options: Options.kwargs,
    ) -> Stream[S]:
        """Build the stream.

        Args:
            objective: A function of one candidate, or a `Problem`.
            space: Where the function's candidates live.
            seed: Fixes the run.
            maximize: Whether higher values are better.
            constraints: Functions with g(x) <= 0 where feasible, or SciPy's constraints.
        """


def optimiser(
    settings: Callable[Concatenate[Problem, Options], Algorithm[S]],
    pose: Callable[..., Algorithm[S]] | None = None,
) -> Optimiser[Options, S]:
    """The function `name(objective, space, seed=, maximize=, constraints=, **options)`.

    Args:
        settings: A class that takes a `Problem`, and then the options. The function gets its
            name, its keywords, their types and their descriptions from this class and its bases.
        pose: Makes the settings from `(settings, objective, space, maximize, constraints,
            **options)`, for a method that takes more than `Problem` does.

    Returns:
        A function that checks its arguments and gives the stream.
    """
    kind: Any = settings

    def construct(
        objective: ObjectiveLike,
        space: SpaceLike | None = None,
        *,
        seed: Seed = None,
        maximize: bool | None = None,
        constraints: Constraints = None,
        **options: Any,
    ) -> Stream[S]:
        if unknown := options.keys() - own.keys():
            raise TypeError(f"{kind.name}() got an unexpected keyword argument {min(unknown)!r}")
        method = (pose or _posed)(kind, objective, space, maximize, constraints, **options)
        return method.stream(resolve_seed(seed))

    # A converter's signature would hide the type that the class declares.
    declared = {each.alias: each.type for each in getattr(kind, "__attrs_attrs__", ()) if each.type}
    fields = {
        name: p.replace(annotation=declared.get(name, p.annotation)) if p.annotation is Any else p
        for name, p in inspect.signature(kind).parameters.items()
    }
    own = {name: p.replace(kind=p.KEYWORD_ONLY) for name, p in fields.items() if name != "problem"}
    objective, space, *shared, _ = inspect.signature(construct).parameters.values()
    parameters = [objective, space, *own.values(), *(p for p in shared if p.name not in own)]
    signature = inspect.Signature(parameters, return_annotation=Stream[kind.snapshot_type])
    entries = docstrings.arguments(*kind.__mro__, Optimiser.__call__)
    construct.__doc__ = docstrings.with_arguments(
        kind, entries, signature.parameters, returns="The stream, which has evaluated nothing yet."
    )
    kind.__doc__ = docstrings.with_arguments(kind, entries, fields)
    construct.__name__ = construct.__qualname__ = kind.name
    construct.__module__, vars(construct)["__signature__"] = kind.__module__, signature
    return cast(Optimiser[Options, S], construct)


def _posed(
    settings: Callable[..., Algorithm[S]],
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None,
    constraints: Constraints,
    **options: Any,
) -> Algorithm[S]:
    return settings(as_problem(objective, space, maximize, constraints), **options)


def posed_from_x0(
    settings: Callable[..., Algorithm[S]],
    objective: ObjectiveLike,
    space: SpaceLike | None,
    maximize: bool | None,
    constraints: Constraints,
    **options: Any,
) -> Algorithm[S]:
    """The `pose` of a method for which `x0` with no space stands for an unbounded box."""
    problem = box_problem(objective, space, maximize, constraints, options.get("x0"))
    return settings(problem, **options)
