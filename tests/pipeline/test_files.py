import errno
import fractions
import io
import json
import os
import pickle
import zipfile

import attrs
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as arrays

import streamopt as so
from streamopt.testing.laws import through_a_file

KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary()
LEAVES = (
    KEYS
    | st.floats()
    | st.complex_numbers(allow_nan=False)
    | arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
    | st.sets(KEYS)
    | st.just(np.float32(1.5))
)
STATES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner)
)
SNAPSHOT = so.Snapshot(iteration=3, best=np.arange(50.0))


@pytest.fixture
def path(tmp_path):
    so.save(SNAPSHOT, tmp_path / "run.ckpt")
    return tmp_path / "run.ckpt"


@given(state=STATES)
def test_plain_data_survives_without_pickle(tmp_path_factory, state):
    file = tmp_path_factory.getbasetemp() / "plain.ckpt"
    so.save(so.Snapshot(best=state), file)
    loaded = so.load(file)
    assert loaded == so.Snapshot(best=state)
    assert type(loaded.best) is type(state)


def test_a_list_held_twice_stays_one_list():
    row = [1]
    best = through_a_file(so.Snapshot(best={"rows": [row, [1]], "first": row})).best
    assert best["first"] is best["rows"][0]
    assert best["first"] is not best["rows"][1]


def test_numpy_and_json_alone_can_read_the_file(path):
    with np.load(path) as archive:
        document = json.loads(archive["snapshot.json"])
        index = document["snapshot"]["record"][1]["best"]["array"]
        assert (document["version"], archive[str(index)].sum()) == (2, 1225)


def test_pickle_is_a_choice_on_both_sides(path):
    snapshot = so.Snapshot(best=[fractions.Fraction(1, 3)])
    with pytest.raises(TypeError, match=r"snapshot\.best holds a Fraction.*allow_pickle"):
        so.save(snapshot, path)
    assert so.load(path) == SNAPSHOT
    so.save(snapshot, path, allow_pickle=True)
    with pytest.raises(ValueError, match="allow_pickle=True if you trust"):
        so.load(path)
    assert so.load(path, allow_pickle=True) == snapshot


def test_every_truncation_is_refused_and_no_flipped_byte_changes_the_result(path):
    whole = path.read_bytes()
    for cut in range(0, len(whole), 7):
        path.write_bytes(whole[:cut])
        with pytest.raises(ValueError, match="truncated"):
            so.load(path)
        path.write_bytes(whole[:cut] + bytes([whole[cut] ^ 0x55]) + whole[cut + 1 :])
        try:
            assert so.load(path) == SNAPSHOT
        except ValueError as error:
            assert "run.ckpt" in str(error)


def npy(header=None, array=None):
    file = io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
    else:
        np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("member", "edit", "message"),
    [
        ("snapshot.json", lambda text: text.replace(b'"version": 2', b'"version": 3'), "newer"),
        ("snapshot.json", lambda text: text.replace(b'"run", {', b'"os.system", {'), "os.system"),
        ("snapshot.json", lambda text: text.replace(b'"violation"', b'"other"'), "other"),
        ("snapshot.json", lambda text: b"[" * 100_000, "not a streamopt checkpoint"),
        ("0.npy", lambda _: npy({"descr": "<f8", "shape": (10**14,)}), "claims the size"),
        ("0.npy", lambda _: npy(array=np.array([print])), "allow_pickle"),
    ],
)
def test_a_doctored_file_gets_a_clear_error(path, member, edit, message):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {member: edit(members[member])}).items():
            archive.writestr(name, content)
    with pytest.raises(ValueError, match=message):
        so.load(path)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: pickle.dump(SNAPSHOT, file),
        lambda file: np.savez(file, a=[1]),
        lambda file: np.savez_compressed(file, a=np.zeros(10**6)),
    ],
)
def test_a_foreign_file_is_refused(path, write):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a streamopt checkpoint"):
        so.load(path)


def test_a_full_disk_leaves_the_previous_checkpoint_whole(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            so.save(so.Snapshot(best=np.zeros(2**18)), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert so.load(path) == SNAPSHOT
    assert os.listdir(path.parent) == [path.name]


def test_saving_keeps_a_link_and_private_permissions(path):
    path.chmod(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    so.save(so.Snapshot(iteration=9), link)
    assert (so.load(path).iteration, path.stat().st_mode & 0o777) == (9, 0o600)


def test_a_field_may_be_added_or_renamed(tmp_path):
    @attrs.frozen(kw_only=True)
    class Old(so.Snapshot):
        saved_as = "test record"
        speed: float

    so.save(Old(speed=2.0), tmp_path / "run")

    @attrs.frozen(kw_only=True)
    class New(so.Snapshot):
        saved_as = "test record"
        velocity: float
        trail: list = attrs.Factory(list)

        @classmethod
        def migrated(cls, fields, version):
            return {"velocity" if name == "speed" else name: each for name, each in fields.items()}

    assert so.load(tmp_path / "run") == New(velocity=2.0)
