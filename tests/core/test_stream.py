import itertools
import pickle

import attrs
import numpy as np
import pytest
import toolz

import streamopt as so
from examples.own_algorithm import shrinking_search
from tests.hard_inputs import BOX, sphere
from tests.toys import Counter, iterations, scripted


def test_a_stream_is_toolz_iterate():
    stream = scripted([5, 3, 4, 1])
    expected = list(toolz.take(6, toolz.iterate(stream.step, stream.first())))
    assert list(itertools.islice(stream, 6)) == expected


def test_n_snapshots_cost_n_minus_one_steps():
    calls = []

    def step(s):
        calls.append("step")
        return attrs.evolve(s, iteration=s.iteration + 1)

    stream = so.Stream(step, lambda: calls.append("start") or Counter())
    assert calls == []
    list(itertools.islice(stream, 3))
    assert calls == ["start", "step", "step"]


def test_the_start_is_never_called_after_resume():
    stream = so.Stream(scripted([1]).step, lambda: 1 / 0)
    assert next(so.pipe(stream, so.resume(Counter(iteration=4)), so.cooling(2.0))).iteration == 4


def test_a_second_pipeline_carries_on():
    stream = scripted([1])
    assert iterations(so.until(so.max_iterations(2))(stream)) == [0, 1, 2]
    assert iterations(so.until(so.max_iterations(4))(stream)) == [3, 4]


def test_a_stream_survives_an_exception():
    errors = [StopIteration()]

    def step(s):
        if errors:
            raise errors.pop()
        return attrs.evolve(s, iteration=s.iteration + 1)

    stream = so.Stream(step, Counter())
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(itertools.islice(stream, 3))
    assert next(stream).iteration == 1


def test_a_start_that_is_no_snapshot():
    with pytest.raises(TypeError, match=r"so\.Snapshot"):
        next(so.Stream(abs, 3))


def test_a_steered_stream_pickles_in_mid_run():
    stream = so.watch(first_coordinate)(shrinking_search(sphere, BOX, seed=1))
    next(stream)
    assert next(pickle.loads(pickle.dumps(stream))) == next(stream)


def first_coordinate(snapshot):
    return snapshot.best[0]


def test_ask_and_tell_equals_the_stream():
    stream = shrinking_search(sphere, BOX, seed=4)
    method = shrinking_search(None, BOX).algorithm
    snapshot = method.start(seed=4)
    for expected in itertools.islice(stream, 4):
        snapshot = method.tell(snapshot, [sphere(x) for x in method.ask(snapshot)])
        assert snapshot == expected
    with pytest.raises(ValueError, match="20 candidates"):
        method.tell(snapshot, [1.0])


def test_own_algorithm_finds_the_minimum():
    final = so.solve(shrinking_search(sphere, BOX, seed=1), so.max_iterations(150))
    np.testing.assert_allclose(final.best, 1, atol=1e-4)
