"""Check a root finder: it finds the roots that are there, and claims none that is not."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, TypeAlias

import attrs
import numpy as np

from streamopt.core.snapshot import CONVERGED, RUNNING, Failed, Snapshot, Status
from streamopt.core.stream import Stream
from streamopt.support import checks
from streamopt.testing.endurance import limited
from streamopt.testing.laws import ABSOLUTE
from streamopt.testing.properties import for_all, require
from streamopt.testing.report import WHOLE, Gaps, Report, checked, unable
from streamopt.testing.strategies import KnownRoot, bracketed_functions
from streamopt.testing.streams import LAWS, laws_of
from streamopt.testing.subjects import Subject, Trial

Function: TypeAlias = Callable[[float], float]
Finder: TypeAlias = Callable[[Function, float, float], Stream[Any] | Snapshot | float]

_MOST_STEPS = 1200  # Bisection halves its way down to a root at 0 in fewer.
_PATIENCE = 50  # Evaluations after which a slow method, such as regula falsi, may give up.
_REFUSALS = (Failed, ValueError, ArithmeticError, RuntimeError)
_LOW, _HIGH, _ROOT = 0.5, 3.0, 2 ** (1 / 3)


def _cubic(x: float) -> float:
    return x * x * x - 2


def check_root_finder(
    finder: Finder,
    examples: int = 50,
    *,
    rtol: float = 1e-6,
    bracketed: bool = True,
    skip: Collection[str] = (),
) -> Report:
    """Check a root finder on smooth functions, poles and brackets with no root, in any units.

    On a drawn function it may give up after 50 evaluations. A stream also gets the laws of streams.

    - `keeps_bracket`: `lower` and `upper` keep the sign change, and never move apart.
    - `converges`, `finds_roots`: it finds the root of a smooth function, even at an end, to
      `rtol=1e-6`.
    - `unit_free`: x or f in other units gives the same root and status.
    - `no_false_root`: it does not converge on a pole, or where f keeps one sign.
    - `tiny_values`: it gives no wrong root when a product of two values underflows.

    Args:
        finder: A function `(f, a, b)`, where a < b. It returns a stream, a final snapshot or the
            root. It may refuse by a failed status, by NaN or by raising.
        examples: How many functions to draw.
        rtol: How near a root must be, as a share of the bracket's width or of the root's size.
        bracketed: False for a method that takes `a` and `b` as mere starts, and so may fail.
        skip: The names of laws to leave out.

    Returns:
        The report.
    """
    checks.function("the root finder", finder)
    case = _Finder(finder, checks.positive("rtol", rtol), checks.flag("bracketed", bracketed))
    try:
        first = finder(_cubic, _LOW, _HIGH)
    except _REFUSALS:  # `converges` will say so.
        first = math.nan
    if isinstance(first, Stream):
        of_streams = laws_of(case.subject(first.first()), min(examples, 4))
    else:
        of_streams = dict.fromkeys(LAWS, unable("the root finder returns no stream"))
    drawn = bracketed_functions().map(lambda f: attrs.evolve(f, a=min(f.a, f.b), b=max(f.a, f.b)))
    own: dict[str, Callable[[], Gaps]] = {
        "keeps_bracket": partial(for_all, examples, case.keeps_bracket, known=drawn),
        "converges": case.converges,
        "unit_free": case.unit_free,
        "finds_roots": partial(for_all, examples, case.finds_roots, known=drawn),
        "no_false_root": case.no_false_root,
        "tiny_values": case.tiny_values,
    }
    del of_streams["unit_free"], of_streams["fresh"]
    return checked(of_streams | own, skip)


@attrs.frozen
class _Finder:
    """The laws of root finders."""

    finder: Finder
    rtol: float
    bracketed: bool

    def subject(self, first: Snapshot) -> Subject:
        def build(trial: Trial) -> Any:
            return self.finder(trial.spy(_cubic), _LOW, _HIGH)

        is_signed = first.best_value < 0 or hasattr(first, "lower")
        return Subject(
            build,
            value_of=_cubic if is_signed else None,
            inside=(lambda x: _LOW <= x <= _HIGH) if self.bracketed else None,
            invariant=lambda before, after: True,  # That is `keeps_bracket`.
            seeded=False,
        )

    def run(self, f: Function, a: float, b: float) -> list[Snapshot]:
        """The snapshots of a search. A bare result, or a refusal, counts as a final one."""
        try:
            with np.errstate(all="ignore"):
                result = self.finder(f, a, b)
                if isinstance(result, Stream):
                    return list(limited(result, _MOST_STEPS))
        except _REFUSALS as error:
            return [Snapshot(best=math.nan, status=Status.NO_PROGRESS, stopped_by=(repr(error),))]
        if isinstance(result, Snapshot):
            return [result]
        found = result is not None and not math.isnan(result)
        return [Snapshot(best=result, status=CONVERGED if found else Status.NAN_VALUE)]

    def is_near(self, x: float, root: float, width: float) -> bool:
        return abs(x - root) <= self.rtol * max(width, abs(root))

    def keeps_bracket(self, known: KnownRoot) -> Gaps:
        """`lower` and `upper` keep the sign change between them, and never move apart."""
        low, high = known.a, known.b
        gaps: Gaps = {WHOLE: "its snapshots have no lower and upper"}
        for s in self.run(_scalar(known), low, high) if self.bracketed else ():
            a, b = sorted(getattr(s, end, math.nan) for end in ("lower", "upper"))
            if a <= b and s.status in (RUNNING, CONVERGED):
                where, gaps = f"at iteration {s.iteration}, the bracket [{a!r}, {b!r}]", None
                require(
                    np.sign(known.f(a)) * np.sign(known.f(b)) <= 0,
                    f"{where} has lost its sign change",
                    "the wrong end is replaced when f falls or is exactly 0, or a value is stale",
                )
                require(low <= a and b <= high, f"{where} has widened", "a step is not kept inside")
                low, high = a, b
        return gaps if self.bracketed else {WHOLE: "bracketed=False"}

    def converges(self) -> Gaps:
        """An easy root is found, whether f rises or falls."""
        for name, f in [("x**3 - 2", _cubic), ("2 - x**3", lambda x: -_cubic(x))]:
            last = self.run(f, _LOW, _HIGH)[-1]
            require(
                self.is_near(last.best, _ROOT, _HIGH - _LOW),
                f"for {name} on [{_LOW}, {_HIGH}], {_ending(last)}, not at {_ROOT}",
                "it assumes that f rises, stalls, or stops too soon (if by design, raise rtol)",
            )
        return {"status": "it never says converged"} if last.status == RUNNING else None

    def unit_free(self) -> None:
        """Other units of x or of f give the same root, and the same verdict."""
        plain = self.run(_cubic, _LOW, _HIGH)[-1]
        for name, x_power, f_power in [("x", -70, 0), ("x", 60, 0), ("f", 0, -100), ("f", 0, 100)]:
            scale = 2.0**x_power
            last = self.run(_stretched(_cubic, x_power, f_power), _LOW * scale, _HIGH * scale)[-1]
            require(
                last.status == plain.status
                and math.isclose(last.best / scale, plain.best, rel_tol=self.rtol),
                f"for x**3 - 2 with {name} times 2**{x_power + f_power}, {_ending(last)}, not "
                f"'{plain.status}' at {plain.best * scale!r}",
                f"{ABSOLUTE} in {name}",
            )

    def finds_roots(self, known: KnownRoot) -> None:
        """A search that ends on a smooth function ends at its root, which may be at an end."""
        trial = Trial(None)
        last = self.run(trial.spy(_scalar(known)), known.a, known.b)[-1]
        gave_up = len(trial.seen) >= _PATIENCE and last.status not in (Status.POLE, Status.JUMP)
        if last.status == CONVERGED or (last.status != RUNNING and self.bracketed and not gave_up):
            require(
                last.status == CONVERGED and self.is_near(last.best, known.root, known.b - known.a),
                f"{_ending(last)}, but the root is {known.root!r}",
                "a small step or a small f passes for a root, or f of exactly 0 is mishandled",
            )

    def no_false_root(self) -> None:
        """A pole is no root, and nor is any point of a function that keeps one sign."""
        at_pole = "a narrow bracket passes for a root, though f has grown there and not shrunk"
        unchecked = "the signs at the two ends are not compared"
        cases: list[tuple[str, Function, float, float, str]] = [
            ("1 / (x*x - 2)", lambda x: 1 / (x * x - 2), 0.5, 3.0, at_pole),
            ("1 / (2 - x*x)", lambda x: 1 / (2 - x * x), 1.0, 1.75, at_pole),
            ("x*x + 1", lambda x: x * x + 1, -1.0, 2.0, unchecked),
            ("-x*x - 1", lambda x: -x * x - 1, 1.0, 2.0, unchecked),
        ]
        for power in (0, -100, 100):
            for name, f, a, b, cause in cases:
                last = self.run(_stretched(f, 0, power), a, b)[-1]
                scaled = f"2**{power} * ({name})" if power else name
                finding = f"{scaled} has no root in [{a}, {b}], but {_ending(last)}"
                require(last.status != CONVERGED, finding, f"{ABSOLUTE} in f" if power else cause)

    def tiny_values(self) -> None:
        """Values whose product underflows may be refused, but give no wrong root."""
        last = self.run(_stretched(_cubic, 0, -600), _LOW, _HIGH)[-1]
        require(
            last.status != CONVERGED or self.is_near(last.best, _ROOT, _HIGH - _LOW),
            f"for 2**-600 * (x**3 - 2), {_ending(last)}, not at {_ROOT}",
            "signs are compared by a product, which underflows to 0",
        )


def _scalar(known: KnownRoot) -> Function:
    return lambda x: float(known.f(x))


def _stretched(f: Function, x_power: int, f_power: int) -> Function:
    return lambda x: 2.0**f_power * f(x / 2.0**x_power)


def _ending(last: Snapshot) -> str:
    if last.stopped_by and last.status == Status.NO_PROGRESS:
        return f"it ended with {last.stopped_by[0]}"
    return f"it is '{last.status}' at {last.best!r}"
