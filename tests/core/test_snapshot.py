import copy
import pickle

import attrs
import numpy as np
import pytest

import streamopt as so
from streamopt.support.values import FrozenDict, same


@attrs.frozen(kw_only=True)
class Slotted(so.Snapshot):
    points: np.ndarray


@attrs.frozen(kw_only=True, slots=False)
class Unslotted(so.Snapshot):
    points: np.ndarray


@pytest.fixture(params=[Slotted, Unslotted])
def snapshot(request):
    return request.param(points=np.array([1.0, np.nan]), memory={"kept": (np.arange(3),)})


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), attrs.evolve]
)
def test_copies_are_equal_and_read_only(snapshot, copied):
    twin = copied(snapshot)
    assert twin == snapshot
    assert not twin.points.flags.writeable
    assert not twin.memory["kept"][0].flags.writeable


def test_changed_leaves_the_original(snapshot):
    later = snapshot.changed(points=np.zeros(2), iteration=1)
    assert (later.iteration, snapshot.iteration, snapshot.points[0]) == (1, 0, 1)
    assert later != snapshot
    assert not later.points.flags.writeable


def test_fields_and_memory_are_frozen(snapshot):
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        snapshot.iteration = 3
    with pytest.raises(TypeError, match="frozen"):
        snapshot.memory["kept"] = 1


def test_the_constructor_does_not_share_or_lock_the_callers_array():
    mine = np.zeros(2)
    snapshot = Slotted(points=mine)
    mine[0] = 5
    assert snapshot.points[0] == 0


def test_repr_fits_a_screen():
    text = repr(Slotted(points=np.zeros((500, 500)), best=list(range(10_000))))
    assert len(text.splitlines()) < 20
    assert max(map(len, text.splitlines())) <= 100
    assert "500x500" in text


def test_users_text_stays_text_in_a_notebook():
    html = so.Snapshot(best="<script>alert(1)</script>")._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html


def test_deep_equality():
    class State:
        def __init__(self, cells):
            self.cells = np.array(cells)

    assert same([State([1, 2])], [State([1, 2])])
    assert not same(State([1, 2]), State([1, 3]))
    assert not same(np.zeros(2), np.zeros(3))
    assert FrozenDict(a=np.array([np.nan])) == {"a": np.array([np.nan])}


def test_a_read_only_view_of_a_writable_array_is_copied():
    beneath = np.ones(3)
    snapshot = so.Snapshot(best=np.broadcast_to(beneath, (2, 3)))
    beneath[:] = 5
    assert snapshot.best.sum() == 6
