import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from stream_wkm import checkpoint
from stream_wkm.checkpoint import CheckpointError, Folder, Snapshot
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from tests.support import ROOT, clusters, jsonl, points

STORED = ROOT / "tests" / "stored"
HELD = {
    name: held
    for file in STORED.glob("contents*.json")
    for name, held in json.loads(file.read_text()).items()
}


def learnt(n):
    model = Model(Params(n_clusters=3), ["x", "y"])
    model.learn(points(n))
    return model


def signed(body):
    return body + hashlib.sha256(body).digest()


@pytest.fixture
def path(tmp_path):
    checkpoint.save(tmp_path / "model.wkm", learnt(300))
    return tmp_path / "model.wkm"


@pytest.fixture
def folder(tmp_path):
    with closing(Folder(tmp_path / "state")) as folder:
        yield folder


def test_a_loaded_model_goes_on_as_if_unbroken(path):
    more = points(2000, seed=1)
    assert np.array_equal(checkpoint.load(path).model.learn(more).ids, learnt(300).learn(more).ids)


@pytest.mark.parametrize(("name", "held"), sorted(HELD.items()))
def test_checkpoints_of_released_formats_open_whole(name, held):
    """These files are never written again. A new format adds files of its own, and a migration."""
    model = checkpoint.load(STORED / name).model
    assert model.params == Params(3, half_life=500_000, **held["settings"])
    for field in ("centers", "counts", "scaling_factors"):
        np.testing.assert_allclose(getattr(model.status(), field), held[field], rtol=1e-12)
    assert "".join(map(str, model.predict(points(100, seed=1)).ids)) == held["ids"]
    model.learn(points(20_000, seed=2))
    assert model.status().imbalance < 1.3


def test_a_snapshot_ignores_what_is_learnt_later(tmp_path):
    model = learnt(300)
    snapshot = Snapshot(model, {"offset": 7})
    model.learn(points(1000))
    snapshot.write(tmp_path / "model.wkm")
    saved = checkpoint.load(tmp_path / "model.wkm")
    assert saved.position == {"offset": 7}
    assert np.array_equal(saved.model.status().centers, learnt(300).status().centers)


def test_only_the_owner_can_read_it(folder):
    name = folder.write(Snapshot(learnt(5)))
    assert stat.S_IMODE((folder.path / name).stat().st_mode) == 0o600
    assert stat.S_IMODE(folder.path.stat().st_mode) == 0o700


def test_any_cut_or_changed_byte_is_refused(path):
    whole = path.read_bytes()
    for at in [0, 1, 22, 30, len(whole) - 1, *np.random.default_rng(0).integers(len(whole), size=30)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(CheckpointError, match="damaged"):
                checkpoint.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"checkpoint 2\n", b"checkpoint 3\n", "of a later format"),
        (b'"<f8"', b'"|O8"', "cannot be used"),
        (b'"n_clusters": 3', b'"n_clusters": 4', "cannot be used"),
        (b'"arrays"', b'"others"', "cannot be used"),
    ],
)
def test_a_right_checksum_does_not_excuse_wrong_contents(path, old, new, message):
    path.write_bytes(signed(path.read_bytes()[:-32].replace(old, new)))
    with pytest.raises(CheckpointError, match=message):
        checkpoint.load(path)


def test_a_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*model\.wkm"):
        checkpoint.save(path, learnt(500))
    assert checkpoint.load(path).model.events == 300
    assert os.listdir(path.parent) == ["model.wkm"]


def test_a_folder_keeps_two_and_falls_back_loudly(folder, caplog):
    for n in (10, 20, 30):
        folder.add(Snapshot(learnt(n)))
    previous, newest = folder.names()
    assert checkpoint.load(folder.path).model.events == 30
    os.truncate(folder.path / newest, 100)
    assert folder.newest().model.events == 20
    assert f"falling back to the previous one, {previous}" in caplog.text
    with pytest.raises(CheckpointError, match="cut short"):
        folder.load(newest)
    os.truncate(folder.path / previous, 0)
    with pytest.raises(CheckpointError, match="restore the folder"):
        folder.newest()


def test_a_second_writer_is_refused_until_the_first_lets_go(tmp_path):
    with closing(Folder(tmp_path)), pytest.raises(CheckpointError, match="in use"):
        checkpoint.save(tmp_path, learnt(5))
    checkpoint.save(tmp_path, learnt(5))
    assert checkpoint.load(tmp_path).model.events == 5


def test_pruning_spares_the_users_own_files(folder):
    checkpoint.save(folder.path / "mine.wkm", learnt(5))
    folder.write(Snapshot(learnt(6)))
    folder.prune(keep=())
    assert sorted(os.listdir(folder.path)) == ["lock", "mine.wkm"]


def test_nothing_to_load_is_an_error(folder):
    with pytest.raises(CheckpointError, match="holds no checkpoint"):
        checkpoint.load(folder.path)
    with pytest.raises(CheckpointError, match="No such file"):
        checkpoint.load(folder.path / "absent")


def holding(**arrays):
    """A snapshot of any arrays."""
    return Snapshot(SimpleNamespace(export=lambda: ({}, {name: a.copy() for name, a in arrays.items()})))


def held(path):
    return {name: a.tolist() for name, a in checkpoint.unpack(path.read_bytes(), "it")[1].items()}


def quiet(folder, commits, table=None):
    """Commit a table so many times, with one row changed each time."""
    table = np.zeros((200, 16)) if table is None else table
    for row in range(commits):
        table[row % len(table)] += 1
        folder.add(holding(table=table))
    return table


def test_each_file_is_whole_through_any_changes_and_failed_commits(folder):
    rng = np.random.default_rng(0)
    arrays = {"first": rng.random(7), "table": rng.random((300, 11)), "odd": np.zeros(999, np.int8)}
    expected, committed, sizes = {}, None, []
    for _ in range(300):
        name = rng.choice(["first", "table", "odd", "late"])
        array = arrays.setdefault(name, np.ones(50, np.float32))
        match rng.integers(8):
            case 0:
                arrays[name] = array[: max(1, len(array) - rng.integers(20))].copy()
            case 1:
                arrays[name] = np.concatenate([array, array[: rng.integers(20)]])
            case 2:
                arrays.pop("late", None)
            case _:
                array[rng.integers(len(array))] = rng.integers(3)  # often back to what it was
        snapshot = holding(**arrays)
        name = folder.write(snapshot)
        expected[name] = {key: array.tolist() for key, array in arrays.items()}
        sizes.append((folder.path / name).stat().st_size / sum(map(len, snapshot.parts)))
        assert committed in [None, *folder.names()]
        if rng.random() < 0.9:
            folder.prune(keep=(name, committed))
            committed = name
        assert all(held(folder.path / name) == expected[name] for name in folder.names())
    assert 1.5 < max(sizes) < 3.1


def test_a_quiet_model_writes_a_small_part_of_itself(folder):
    X = np.random.default_rng(0).normal(size=(3100, 256))
    model = Model(Params(n_clusters=8), list(range(256)))
    model.learn(X[:3000])
    sizes, written = {}, []
    for rows in np.split(X[3000:], 20):
        model.learn(rows)
        folder.add(Snapshot(model))
        file = (folder.path / folder.names()[-1]).stat()
        written.append((file.st_size - sizes.get(file.st_ino, 0)) / file.st_size)
        sizes = {path.stat().st_ino: path.stat().st_size for path in folder.path.iterdir()}
    assert np.median(written) < 0.05
    backup = shutil.copy(folder.path / folder.names()[-1], folder.path.parent / "backup.wkm")
    assert checkpoint.pack(*checkpoint.load(backup).model.export()) == checkpoint.pack(*model.export())


def test_damage_to_appended_records_is_refused_and_never_yields_an_older_model(folder):
    quiet(folder, 7, np.zeros((24, 16)))
    whole = (folder.path / folder.names()[-1]).read_bytes()
    assert whole.count(b"]]]]\n") > 2  # records
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(checkpoint.DamagedCheckpoint):
                checkpoint.unpack(damaged, "it")


def test_a_slow_copy_and_a_hard_link_keep_the_checkpoint_that_they_began_with(folder, tmp_path):
    table = quiet(folder, 4)
    linked, copied = (folder.path / name for name in folder.names())
    expected = held(linked), held(copied)
    os.link(linked, tmp_path / "link")
    with open(copied, "rb", buffering=0) as file:
        start = file.read(4096)
        size = copied.stat().st_size
        quiet(folder, 4, table)
        copy = start + file.read()[:-10]
    assert len(copy) > size
    (tmp_path / "copy").write_bytes(copy)
    assert (held(tmp_path / "link"), held(tmp_path / "copy")) == expected


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 500)])
def test_a_spare_file_that_was_harmed_is_not_built_on(folder, harm):
    table = quiet(folder, 4)
    harm(folder.path / folder.names()[0])
    quiet(folder, 1, table)
    assert held(folder.path / folder.names()[-1]) == {"table": table.tolist()}


def test_a_crash_at_any_step_of_appending_leaves_the_last_commit(folder, tmp_path, monkeypatch):
    table = quiet(folder, 4)
    committed, before, crashes = folder.names()[-1], {"table": table.tolist()}, []

    def crashing(call):
        def crash(*arguments):
            crashes.append(shutil.copytree(folder.path, tmp_path / str(len(crashes))))
            call(*arguments)
            crashes.append(shutil.copytree(folder.path, tmp_path / str(len(crashes))))

        return crash

    for name in ("replace", "fsync"):
        monkeypatch.setattr(os, name, crashing(getattr(os, name)))
    quiet(folder, 1, table)
    assert len(crashes) == 8
    for crash in crashes:
        with closing(Folder(crash)) as reopened:
            assert held(crash / committed) == before
            assert held(crash / reopened.names()[-1]) in (before, {"table": table.tolist()})
            assert sorted(os.listdir(crash)) == [*reopened.names(), "lock"]


def test_a_daemon_resumes_from_a_folder_of_format_1(cli):
    """The release wrote this folder and output from the first 600 of these events."""
    shutil.copytree(ROOT / "tests" / "format1_run", ".", dirs_exist_ok=True)
    events, committed = jsonl(1000), Path("out.jsonl").read_bytes().splitlines()
    Path("in.jsonl").write_bytes(events)
    assert "labelled 400 events" in cli("run in.jsonl --checkpoint state --output out.jsonl").stderr
    output = Path("out.jsonl").read_bytes()
    assert output.splitlines()[:600] == committed
    assert [line.partition(b',"cluster"')[0] + b"}" for line in output.splitlines()] == events.splitlines()
    saved = checkpoint.load("state")
    assert (saved.model.events, set(clusters(output))) == (1000, {0, 1, 2})
    assert saved.path.read_bytes().startswith(b"stream-wkm checkpoint 2")


def test_the_library_saves_and_loads_without_what_windows_lacks(tmp_path):
    script = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
from stream_wkm import WeightedKMeans
del os.O_DIRECTORY
real = os.open
os.open = lambda path, *more, **named: real("" if os.path.isdir(path) else path, *more, **named)
for target in ("model.wkm", "."):
    WeightedKMeans(5).save(target)
    assert WeightedKMeans.load(target).n_clusters == 5
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_the_stamp_changes_with_each_checkpoint_and_only_then(folder, path):
    assert checkpoint.stamp(folder.path) is checkpoint.stamp(folder.path / "absent") is None
    for target, save in ((folder.path, folder.add), (path, lambda snapshot: snapshot.write(path))):
        stamps = set()
        for n in (5, 6, 7):
            save(Snapshot(learnt(n)))
            stamps |= {checkpoint.stamp(target), checkpoint.stamp(target)}
        assert len(stamps) == 3
    assert all(map(checkpoint.owns, os.listdir(folder.path)))
    assert not checkpoint.owns(path.name)
