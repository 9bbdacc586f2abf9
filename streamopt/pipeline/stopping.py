"""Stop rules: predicates on a snapshot that join with `|` and `&` and say what they saw."""

import time
from collections.abc import Callable
from typing import Any, TypeAlias

from streamopt.core import checks
from streamopt.core.record import brief

Predicate: TypeAlias = Callable[[Any], Any]


def _iteration(snapshot: Any) -> str:
    return f"iteration {snapshot.iteration}"


class Rule:
    """A named predicate on a snapshot.

    Attributes:
        holds: The bare predicate.
        limits: Values of `iteration` or `evaluations` at which the rule is sure to have fired.
        recipe: The call that makes the rule again after pickling, since closures do not pickle.
    """

    def __init__(
        self,
        name: str,
        holds: Predicate,
        saw: Callable[[Any], str] = _iteration,
        limits: dict[str, int] | None = None,
        recipe: tuple[Callable[..., "Rule"], tuple[Any, ...]] | None = None,
    ) -> None:
        self.recipe = recipe
        self.name, self.holds, self._saw, self.limits = name, holds, saw, limits or {}

    def __call__(self, snapshot: Any) -> bool:
        if hasattr(snapshot, "__next__"):
            raise TypeError(f"{self.name} is a stop rule, not a stage: put it inside so.until(...)")
        return bool(self.holds(snapshot))

    def __or__(self, other: Predicate) -> "Rule":
        return _Either(self, as_rule(other))

    def __ror__(self, other: Predicate) -> "Rule":
        return _Either(as_rule(other), self)

    def __and__(self, other: Predicate) -> "Rule":
        return _Both(self, as_rule(other))

    def __rand__(self, other: Predicate) -> "Rule":
        return _Both(as_rule(other), self)

    def __bool__(self) -> bool:
        raise TypeError("join stop rules with | and &, not with 'or' and 'and'")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe or (Rule, (self.name, self.holds, self._saw, self.limits))

    def __repr__(self) -> str:
        return self.name

    @property
    def may_never_fire(self) -> bool:
        """Whether `solve` should add the default rule."""
        return False

    def afresh(self) -> "Rule":
        """The rule for one new pass over a stream, with any clock at zero."""
        return self

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        """Each part of the rule that fires on `snapshot`, with what it saw."""
        return (f"{self.name}: {self._saw(snapshot)}",) if self.holds(snapshot) else ()


class _Either(Rule):
    def __init__(self, left: Rule, right: Rule) -> None:
        first, second = left.holds, right.holds
        both = left.limits.keys() & right.limits.keys()
        least = {key: min(left.limits[key], right.limits[key]) for key in both}
        super().__init__(
            f"({left.name} | {right.name})",
            lambda snapshot: first(snapshot) or second(snapshot),
            limits=left.limits | right.limits | least,
            recipe=(_Either, (left, right)),
        )
        self.parts = left, right

    @property
    def may_never_fire(self) -> bool:
        return all(part.may_never_fire for part in self.parts)

    def afresh(self) -> Rule:
        return _Either(*(part.afresh() for part in self.parts))

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        return self.parts[0].reasons(snapshot) + self.parts[1].reasons(snapshot)


class _Both(Rule):
    def __init__(self, left: Rule, right: Rule) -> None:
        first, second = left.holds, right.holds
        super().__init__(
            f"({left.name} & {right.name})",
            lambda snapshot: first(snapshot) and second(snapshot),
            recipe=(_Both, (left, right)),
        )
        self.parts = left, right

    @property
    def may_never_fire(self) -> bool:
        return all(part.may_never_fire for part in self.parts)

    def afresh(self) -> Rule:
        return _Both(*(part.afresh() for part in self.parts))

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        left, right = (part.reasons(snapshot) for part in self.parts)
        return left + right if left and right else ()


class _Target(Rule):
    @property
    def may_never_fire(self) -> bool:
        return True


class _Clock(Rule):
    def __init__(self, seconds: float, began: float | None = None) -> None:
        def elapsed() -> float:
            nonlocal began
            now = time.monotonic()
            if began is None:
                began = now
            return now - began

        super().__init__(
            f"max_seconds({seconds:g})",
            lambda _: elapsed() >= seconds,
            lambda _: f"{elapsed():.3g} seconds",
            recipe=(_Clock, (seconds,)),
        )
        self.seconds = seconds

    def afresh(self) -> Rule:
        return _Clock(self.seconds, time.monotonic())


def as_rule(predicate: Predicate) -> Rule:
    if isinstance(predicate, Rule):
        return predicate
    checks.function("a stop rule", predicate)
    if getattr(predicate, "__module__", None) == __name__:
        raise TypeError(f"call the rule to give its limit: so.{predicate.__name__}(...)")
    return Rule(getattr(predicate, "__name__", None) or brief(predicate), predicate)


def reached(value: float) -> Rule:
    """Stop when a feasible `best` is at least as good as `value`. For roots: abs(f) <= value."""
    value = checks.number("value", value)
    return _Target(
        f"reached({value:.10g})",
        lambda snapshot: snapshot.has_reached(value),
        lambda snapshot: f"best_value {brief(snapshot.best_value)}",
        recipe=(reached, (value,)),
    )


def stalled(patience: int) -> Rule:
    """Stop after `patience` iterations in which `best`, or a `watch`ed measure, did not improve."""
    patience = checks.whole("patience", patience, least=1)

    def improved_at(snapshot: Any) -> Any:
        memory = snapshot.memory
        return memory["watch"].iteration if "watch" in memory else snapshot.best_iteration

    return Rule(
        f"stalled({patience})",
        lambda snapshot: snapshot.iteration - improved_at(snapshot) >= patience,
        lambda snapshot: f"no improvement since iteration {improved_at(snapshot)}",
        recipe=(stalled, (patience,)),
    )


def max_iterations(n: int) -> Rule:
    """Stop at iteration `n`."""
    n = checks.whole("n", n)
    return Rule(
        f"max_iterations({n})",
        lambda snapshot: snapshot.iteration >= n,
        limits={"iteration": n},
        recipe=(max_iterations, (n,)),
    )


def max_evaluations(n: int) -> Rule:
    """Stop once `n` evaluations are spent. Rules act between steps, so the last may overshoot."""
    n = checks.whole("n", n)
    return Rule(
        f"max_evaluations({n})",
        lambda snapshot: snapshot.evaluations >= n,
        lambda snapshot: f"{snapshot.evaluations} evaluations",
        limits={"evaluations": n},
        recipe=(max_evaluations, (n,)),
    )


def max_seconds(seconds: float) -> Rule:
    """Stop `seconds` after the pipeline began in this process. It is the one impure rule."""
    return _Clock(checks.number("seconds", seconds, low=0))


def colder_than(temperature: float) -> Rule:
    """Stop when the snapshot's temperature is below `temperature`."""
    temperature = checks.positive("temperature", temperature)

    def holds(snapshot: Any) -> Any:
        try:
            return snapshot.temperature < temperature
        except AttributeError:
            raise TypeError(
                f"colder_than needs a temperature, and {snapshot.run.algorithm} has none: "
                "use max_iterations or stalled"
            ) from None

    return Rule(
        f"colder_than({temperature:g})",
        holds,
        lambda snapshot: f"temperature {brief(snapshot.temperature)}",
        recipe=(colder_than, (temperature,)),
    )
