import itertools
import pickle

import attrs
import pytest

import streamopt as so
from tests.toys import Counter, scripted

VALUES = [9, 7, 7, 5, 6, 6, 6, 1]


@pytest.mark.parametrize(
    ("rule", "iteration", "reasons"),
    [
        (so.reached(5), 3, ["reached(5): best_value 5"]),
        (so.stalled(3), 6, ["stalled(3): no improvement since iteration 3"]),
        (so.max_iterations(0), 0, ["max_iterations(0): iteration 0"]),
        (so.max_evaluations(7.0), 3, ["max_evaluations(7): 9 evaluations"]),
        (so.reached(0) | so.stalled(1), 2, ["stalled(1)"]),
        (so.reached(5) | so.max_iterations(3), 3, ["reached(5)", "max_iterations(3)"]),
        (so.reached(5) & so.stalled(1), 4, ["reached(5)", "stalled(1)"]),
        ((lambda s: s.best_value < 8) & so.stalled(2), 5, ["<lambda>: iteration 5", "stalled"]),
        ((lambda s: s.iteration == 1) | so.stalled(2), 1, ["<lambda>"]),
    ],
)
def test_rules_fire_and_say_what_they_saw(rule, iteration, reasons):
    final = so.solve(scripted(VALUES), rule)
    assert final == so.pipe(scripted(VALUES), so.until(rule), so.last)
    assert final.iteration == iteration
    assert all(said.startswith(why) for said, why in zip(final.stopped_by, reasons, strict=True))


def test_reached_respects_direction_and_feasibility():
    assert so.solve(scripted([1, 2, 3, 4], maximize=True), so.reached(3)).iteration == 2
    assert not so.reached(5)(Counter(best_value=0, violation=0.1))


def test_rules_are_plain_predicates():
    assert len(list(itertools.takewhile(lambda s: not so.reached(5)(s), scripted(VALUES)))) == 3


def test_rules_pickle():
    rule = so.reached(5) & so.stalled(1) & bool | so.max_seconds(99) | so.colder_than(0.1)
    rule |= so.max_iterations(9) | so.max_evaluations(99)
    assert so.solve(scripted(VALUES), pickle.loads(pickle.dumps(rule))).iteration == 4


def test_max_seconds_starts_with_each_pipeline(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    stop = so.until(so.max_seconds(3))
    for _ in range(2):
        now[0] += 100
        ticking = so.tap(lambda s: now.__setitem__(0, now[0] + 1))
        assert so.pipe(scripted([1]), ticking, stop, so.last).iteration == 2


def test_colder_than():
    cooled = so.cooling(so.geometric(8, 0.5))(scripted([1]))
    assert so.solve(cooled, so.colder_than(1)).temperature == 0.5
    with pytest.raises(TypeError, match="needs a temperature"):
        so.colder_than(1)(so.Snapshot())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: so.reached(0) or so.stalled(2), r"\| and &"),
        (lambda: so.until(so.stalled), "call the rule"),
        (lambda: so.until(100), "callable"),
        (lambda: so.stalled(0), "patience"),
        (lambda: so.reached(float("nan")), "nan"),
        (lambda: so.last(scripted([1])), "never ends"),
        (lambda: so.history(scripted([1])), "names of fields"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


@attrs.frozen(kw_only=True)
class Brief(so.Snapshot):
    def default_rule(self):
        return so.max_iterations(5)


@pytest.mark.parametrize("observe", [lambda s: s, so.every(1), lambda s: itertools.islice(s, 99)])
@pytest.mark.parametrize(
    ("rules", "iteration"), [((), 5), ((so.reached(-1),), 5), ((so.max_iterations(8),), 8)]
)
def test_solve_adds_the_default_rule_through_any_stage(observe, rules, iteration):
    stream = so.Stream(lambda s: s.changed(iteration=s.iteration + 1), Brief(best_value=0))
    assert so.solve(observe(stream), *rules).iteration == iteration


@pytest.mark.parametrize(
    ("change", "message"),
    [({"status": so.Status.DIVERGED}, "diverged"), ({"violation": 2.0}, "no feasible point")],
)
def test_solve_raises_where_until_only_ends(change, message):
    spoil = so.steer(lambda s: attrs.evolve(s, **change) if s.iteration == 2 else s)
    with pytest.raises(so.Failed, match=message) as failure:
        so.solve(spoil(scripted([1])), so.max_iterations(2))
    assert failure.value.snapshot == so.last(so.until(so.max_iterations(2))(spoil(scripted([1]))))


@pytest.mark.parametrize("sink", [so.last, so.solve, so.history("iteration")])
def test_ctrl_c_leaves_the_last_snapshot_reachable(sink):
    def interrupt(snapshot):
        if snapshot.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        so.pipe(scripted([1]), so.tap(interrupt), so.every(5), so.until(so.max_iterations(9)), sink)
    assert raised.value.snapshot.iteration == 3


def test_a_negated_rule():
    final = so.solve(scripted(VALUES), ~so.stalled(1) & so.max_iterations(2))
    assert (final.iteration, final.stopped_by[0]) == (3, "~stalled(1): iteration 3")


@pytest.mark.parametrize("sign", [1, -1])
def test_gains_within_the_tolerance_count_only_once_they_add_up(sign):
    values = [sign * each for each in [9, 8.7, 8.4, 8.3, 8.2, 8.1, 8.0, 7.9]]
    rule = so.stalled(3, tolerance=0.5)
    final = so.solve(scripted(values, maximize=sign < 0), rule)
    assert final.stopped_by == ("stalled(3, 0.5): no improvement since iteration 2",)
    assert final == so.pipe(scripted(values, maximize=sign < 0), so.until(rule), so.last)
    assert next(so.until(rule)(scripted(values))).iteration == 0
    halfway = so.solve(scripted(values, maximize=sign < 0), rule, so.max_iterations(4))
    assert so.solve(so.resume(halfway)(scripted(values, maximize=sign < 0)), rule) == final


def test_rules_are_frozen_values():
    assert so.stalled(3) == so.stalled(3.0) != so.stalled(4)
    with pytest.raises(AttributeError):
        so.stalled(3).patience = 4
