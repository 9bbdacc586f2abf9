"""What a stop rule is: a frozen predicate that joins with `|`, `&` and `~`, and explains itself."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, Self, TypeAlias

import attrs

from streamopt.core.snapshot import S, Snapshot
from streamopt.support import checks
from streamopt.support.values import brief, same

Predicate: TypeAlias = Callable[[Any], Any]


class Rule(ABC):
    """A stop rule. Subclass it and write `holds`; the other members have sound defaults.

    >>> import attrs, streamopt as so
    >>> @attrs.frozen
    ... class narrower_than(so.Rule):
    ...     width: float
    ...     def holds(self, snapshot):
    ...         return snapshot.error < self.width
    >>> so.solve(so.bisection(lambda x: x - 1, 0, 3), narrower_than(0.5)).stopped_by
    ('narrower_than(0.5): iteration 3',)
    """

    @abstractmethod
    def holds(self, snapshot: Any) -> Any:
        """Whether the rule fires."""

    def saw(self, snapshot: Any) -> str:
        """What made it fire, for `stopped_by`."""
        return f"iteration {snapshot.iteration}"

    @property
    def may_never_fire(self) -> bool:
        """Whether `solve` should add the default rule."""
        return False

    @property
    def replayable(self) -> bool:
        """Whether it depends on snapshots alone, so that it may decide a step."""
        return True

    @property
    def remembers(self) -> bool:
        """Whether it has a `noted` that each snapshot must pass through."""
        return False

    @property
    def limits(self) -> Mapping[str, int]:
        """Values of `iteration` or `evaluations` at which the rule is sure to have fired."""
        return {}

    def noted(self, snapshot: S, before: S) -> S:
        """`snapshot`, with what the rule remembers carried into its `memory` from `before`."""
        return snapshot

    def afresh(self) -> Self:
        """The rule for one new pass over a stream, with any clock at zero."""
        return self

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        """Each part of the rule that fires on `snapshot`, with what it saw."""
        return (f"{self}: {self.saw(snapshot)}",) if self.holds(snapshot) else ()

    def for_item(self, item: Any) -> Any:
        """`holds` for what is no snapshot: on a tuple, whether it holds for any snapshot there."""
        if not (found := snapshots_in(item)):
            raise TypeError(
                f"{self} needs snapshots, but got {brief(item)}: move its stage before the one "
                "that makes those, or give a function of them"
            )
        return any(map(self.holds, found))

    @staticmethod
    def of(predicate: Predicate) -> "Rule":
        """Any function of a snapshot, as a rule."""
        if isinstance(predicate, Rule):
            return predicate
        if isinstance(predicate, type) and issubclass(predicate, Rule):
            raise TypeError(f"call the rule to give its limit: {predicate.__name__}(...)")
        return _Function(checks.function("a stop rule", predicate))

    def __call__(self, snapshot: Any) -> bool:
        if hasattr(snapshot, "__next__"):
            raise TypeError(f"{self} is a stop rule, not a stage: put it inside so.until(...)")
        return bool(self.holds(snapshot))

    def __str__(self) -> str:
        fields = getattr(self, "__attrs_attrs__", ())
        given = ((getattr(self, each.name), each.default) for each in fields if each.repr)
        shown = (
            brief(value).removesuffix(".0") for value, usual in given if not same(value, usual)
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def __or__(self, other: Predicate) -> "Rule":
        return any_of([self, other])

    def __ror__(self, other: Predicate) -> "Rule":
        return any_of([other, self])

    def __and__(self, other: Predicate) -> "Rule":
        return _Both((self, Rule.of(other)))

    def __rand__(self, other: Predicate) -> "Rule":
        return _Both((Rule.of(other), self))

    def __invert__(self) -> "Rule":
        return _Not((self,))

    def __bool__(self) -> bool:
        raise TypeError("join stop rules with | and & and ~, not with 'or', 'and' and 'not'")


def any_of(predicates: Iterable[Predicate]) -> Rule:
    """The rule that fires when one of these does. With none, it never fires."""
    rules = [rule for rule in map(Rule.of, predicates) if rule is not NEVER]
    return functools.reduce(lambda left, right: _Either((left, right)), rules) if rules else NEVER


def snapshots_in(item: Any) -> list[Snapshot]:
    """The item itself, or the snapshots in a tuple such as `zip` or a window makes."""
    if isinstance(item, tuple | list):
        return list(chain.from_iterable(map(snapshots_in, item)))
    return [item] if isinstance(item, Snapshot) else []


@attrs.frozen
class _Function(Rule):
    function: Predicate

    def holds(self, snapshot: Any) -> Any:
        return self.function(snapshot)

    def for_item(self, item: Any) -> Any:
        return self.function(item)

    def __str__(self) -> str:
        return getattr(self.function, "__name__", None) or brief(self.function)


@attrs.frozen
class _Never(Rule):
    def holds(self, snapshot: Any) -> bool:
        return False

    def for_item(self, item: Any) -> bool:
        return False


NEVER = _Never()


@attrs.frozen
class _Joined(Rule):
    parts: tuple[Rule, ...]

    @property
    def may_never_fire(self) -> bool:
        return all(part.may_never_fire for part in self.parts)

    @property
    def replayable(self) -> bool:
        return all(part.replayable for part in self.parts)

    @property
    def remembers(self) -> bool:
        return any(part.remembers for part in self.parts)

    def noted(self, snapshot: S, before: S) -> S:
        for part in self.parts:
            snapshot = part.noted(snapshot, before)
        return snapshot

    def afresh(self) -> Self:
        return type(self)(tuple(part.afresh() for part in self.parts))


class _Either(_Joined):
    def holds(self, snapshot: Any) -> Any:
        left, right = self.parts
        return left.holds(snapshot) or right.holds(snapshot)

    def for_item(self, item: Any) -> bool:
        return any(part.for_item(item) for part in self.parts)

    @property
    def limits(self) -> Mapping[str, int]:
        limits = chain.from_iterable(part.limits.items() for part in self.parts)
        return dict(sorted(limits, reverse=True))  # The least of each comes last, and stays.

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        return tuple(chain.from_iterable(part.reasons(snapshot) for part in self.parts))

    def __str__(self) -> str:
        return f"({' | '.join(map(str, self.parts))})"


class _Both(_Joined):
    def holds(self, snapshot: Any) -> Any:
        left, right = self.parts
        return left.holds(snapshot) and right.holds(snapshot)

    def for_item(self, item: Any) -> bool:
        return all(part.for_item(item) for part in self.parts)

    def reasons(self, snapshot: Any) -> tuple[str, ...]:
        left, right = (part.reasons(snapshot) for part in self.parts)
        return left + right if left and right else ()

    def __str__(self) -> str:
        return f"({self.parts[0]} & {self.parts[1]})"


class _Not(_Joined):
    def holds(self, snapshot: Any) -> bool:
        return not self.parts[0].holds(snapshot)

    def for_item(self, item: Any) -> bool:
        return not self.parts[0].for_item(item)

    @property
    def may_never_fire(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"~{self.parts[0]}"
