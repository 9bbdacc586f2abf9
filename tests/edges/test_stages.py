"""`check_stage` passes sound stages, and names the law that each bug breaks."""

import contextlib
from itertools import count, pairwise, takewhile

import pytest

import streamopt as so
from streamopt.testing import check_stage


def thinned(bug=""):
    shared = count()

    def stage(snapshots):
        kept = []
        for place, s in enumerate(list(snapshots) if bug == "collects its input" else snapshots):
            is_final = s.stopped_by or s.status != "running"
            number = place if bug == "counts for itself" else s.iteration
            if bug == "counts across runs":
                number = next(shared)
            if bug == "keeps every snapshot":
                kept.append(s)
            if number % 3 == 0 and is_final and bug == "repeats the final one":
                yield s
            if number % 3 == 0 or (is_final and bug != "drops the final one"):
                yield s.changed(sigma=1.0) if bug == "tries to steer" else s

    return stage if bug == "never closes" else so.observer(stage)


@so.observer
def looks_ahead(snapshots):
    return (before for before, _ in pairwise(snapshots))


@so.observer
def stops_too_soon(snapshots):
    return takewhile(lambda s: s.iteration < 9, snapshots)


@so.observer
def hides_errors(snapshots):
    with contextlib.suppress(Exception):
        yield from snapshots


def halving(calls=None):
    def halved(s):
        number = s.iteration if calls is None else next(calls)
        return s if number % 4 else s.changed(sigma=s.sigma / 2)

    return so.steer(halved)


@pytest.mark.parametrize(
    ("stage", "law"),
    [
        (thinned("collects its input"), "lazy"),
        (looks_ahead, "lazy"),
        (lambda snapshots: iter(list(snapshots)), "lazy"),
        (thinned("counts across runs"), "reusable"),
        (thinned("repeats the final one"), "faithful"),
        (thinned("tries to steer"), "faithful"),
        (thinned("drops the final one"), "passes_final"),
        (stops_too_soon, "passes_final"),
        (thinned("never closes"), "closes"),
        (hides_errors, "raises"),
        (thinned("counts for itself"), "resumable"),
        (thinned("keeps every snapshot"), "bounded"),
        (halving(count()), "pure"),
    ],
)
def test_a_bug_breaks_its_law(stage, law):
    with pytest.raises(AssertionError, match=f"^This breaks the law '{law}': .*; most likely"):
        check_stage(stage)


@pytest.mark.parametrize(
    "stage",
    [
        thinned(),
        so.every(7),
        so.improvements(),
        so.tap(lambda s: None),
        so.until(so.stalled(5)),
        so.until(so.max_iterations(2)),
        so.log(every=50),
    ],
)
def test_a_sound_observer_skips_nothing(stage):
    assert not check_stage(stage).skipped


def test_a_stage_may_yield_other_things():
    assert "passes_final" in check_stage(so.observer(lambda run: pairwise(run))).skipped


@pytest.mark.parametrize("stage", [halving(), so.restarts(so.max_iterations(3)), so.polished()])
def test_a_sound_steering_stage_leaves_a_lawful_stream(stage):
    assert {"pure", "resumable", "lasting"} <= set(check_stage(stage, examples=1).ran)


def test_a_stage_that_keeps_a_record_across_runs_is_not_reusable():
    seen = set()

    @so.observer
    def unseen(snapshots):
        return (s for s in snapshots if s.iteration not in seen and not seen.add(s.iteration))

    with pytest.raises(AssertionError, match="'reusable': used again, it gave nothing"):
        check_stage(unseen)


def test_a_checkpoint_is_reusable_only_if_it_overwrites(tmp_path):
    with pytest.raises(AssertionError, match="'reusable': used again, it raised FileExistsError"):
        check_stage(so.checkpoint(tmp_path / "run"))
    assert not check_stage(so.checkpoint(tmp_path / "run", overwrite=True)).skipped


def test_a_sink_is_no_stage():
    with pytest.raises(TypeError, match="sink"):
        check_stage(lambda snapshots: sum(1 for _ in snapshots))
