import itertools
import threading
from contextlib import closing
from unittest.mock import Mock

import pytest

from stream_wkm.checkpoint import Folder
from stream_wkm.formats.base import Chunk, InputError
from stream_wkm.service.commits import Done
from stream_wkm.service.job import Plan
from stream_wkm.service.loop import Loop
from stream_wkm.service.monitor import Monitor
from stream_wkm.service.read_ahead import DEPTH, read_ahead
from stream_wkm.transports.base import Interrupted
from tests.support import eventually, jsonl

CHUNKS = [jsonl(300, seed) for seed in range(4)]


class Script:
    """A transactional transport in memory, which fails once at the second call of a given step."""

    reads_ahead = commits_behind = False

    def __init__(self, monitor, failing=None):
        self.monitor, self.failing = monitor, failing
        self.calls, self.output, self.committed = [], [], None

    def step(self, name):
        self.calls.append(name)
        if name == self.failing and self.calls.count(name) == 2:
            raise Interrupted(f"{name} failed")

    def recover(self, folder):
        assert not self.monitor.ready
        self.pending = []
        return folder.load(self.committed) if self.committed else None

    def start(self, model):
        self.model, self.next = model, len(self.output)

    def read(self):
        assert self.monitor.ready
        self.step("read")
        self.next += 1
        return Chunk(CHUNKS[self.next - 1], last=self.next == len(CHUNKS))

    def labeller(self, batch):
        return self.model

    def write(self, batch, ids, output):
        self.step("write")
        self.pending.append(bytes(output.data))

    def commit_due(self):
        return bool(self.pending)

    def flush(self, last):
        self.step("flush")
        return {}

    def sync(self):
        self.step("sync")

    def commit(self, name):
        self.step("commit")
        self.output, self.pending, self.committed = self.output + self.pending, [], name
        self.step("acknowledge")

    def close(self):
        self.calls.append("close")


def play(path, failing=None):
    monitor = Monitor()
    script = Script(monitor, failing)
    with closing(Folder(path)) as folder:
        loop = Loop(script, Plan({"n_clusters": 3}, {"features": ("x", "y")}), folder, monitor)
        loop.run(threading.Event())
        assert len(folder.names()) == 2
        assert loop.done == Done(events=1200)
        return script, folder.load(script.committed).model


@pytest.mark.parametrize("step", ["read", "write", "flush", "sync", "commit", "acknowledge"])
def test_a_failure_at_any_step_loses_and_repeats_nothing(tmp_path, step):
    unbroken, _ = play(tmp_path / "unbroken")
    script, model = play(tmp_path / "broken", step)
    assert script.output == unbroken.output
    assert model.events == 1200
    assert script.monitor.interruptions == 1
    assert script.calls.count("close") == 2


def test_work_that_no_commit_covers_is_not_counted_as_done():
    monitor, stop = Monitor(), threading.Event()
    script = Script(monitor, failing="commit")
    script.close = stop.set
    loop = Loop(script, Plan({"n_clusters": 3}, {"features": ("x", "y")}), None, monitor)
    loop.run(stop)
    assert (loop.done.events, loop.done.taken_back) == (300, 300)


@pytest.mark.parametrize(("first", "commits"), [(CHUNKS[0], 2), (b"{}\n", 1)])
def test_unreadable_input_ends_with_a_commit_only_if_something_was_learnt(first, commits):
    monitor = Monitor()
    script = Script(monitor)
    script.read = Mock(side_effect=[Chunk(first), InputError("unreadable")])
    script.commit_due = lambda: not monitor.commits
    with pytest.raises(InputError):
        Loop(script, Plan({}, {"features": ("x", "y")}), None, monitor).run(threading.Event())
    assert script.calls.count("commit") == commits


def test_reading_ahead_is_bounded_and_ends_when_closed():
    made = []
    with closing(read_ahead((made.append(i) for i in itertools.count()), lambda: True)) as items:
        next(items)
        eventually(lambda: len(made) > DEPTH)
    assert len(made) == DEPTH + 1


def test_reading_ahead_can_begin_and_end_at_any_item():
    made = ((i, threading.current_thread() is threading.main_thread()) for i in range(9))
    answers = itertools.chain([False, True, True], itertools.repeat(False))
    order, here = zip(*read_ahead(made, answers.__next__), strict=True)
    assert order == tuple(range(9))
    assert here == (True, True, False, False, *[True] * 5)


def test_an_error_in_reading_comes_after_what_was_read():
    items = read_ahead((6 // n for n in (1, 2, 0)), lambda: True)
    assert [next(items), next(items)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(items)
