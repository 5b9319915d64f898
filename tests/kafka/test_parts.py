"""Parts that need no broker."""

import random
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from stream_wkm.transports.kafka import intake, pieces
from stream_wkm.transports.kafka.client import Messages


class Backlog:
    """Stands in for a session whose client hands over long runs of one partition at a time."""

    def __init__(self, stamps):
        self.stamps, self.next, self.paused, self.turn = stamps, dict.fromkeys(stamps, 0), set(), 0
        self.ends = {partition: len(each) for partition, each in stamps.items()}
        self.watcher, self.translating = SimpleNamespace(ends=self.ends), MagicMock()
        self.consumer = SimpleNamespace(seek=lambda _: None, positions=dict, pause=self.pause)

    def pause(self, partitions):
        self.paused = partitions

    def poll(self, timeout):
        ready = [p for p in self.stamps if self.next[p] < self.ends[p] and p not in self.paused]
        if not ready:
            return Messages()
        self.turn += 1
        p = ready[self.turn % len(ready)]
        offsets = range(self.next[p], min(self.next[p] + 500, self.ends[p]))
        self.next[p], count = offsets.stop, len(offsets)
        stamps = self.stamps[p][offsets.start : offsets.stop].tolist()
        return Messages([b"{}"] * count, [None] * count, [None] * count, stamps, [p] * count, [*offsets])

    def takes(self, by_time):
        reader, left = intake.Intake(self, self.next, self.ends), sum(self.ends.values())
        while left:
            taken = reader.take(0, 200, by_time)
            left -= len(taken.values)
            assert sum(self.next.values()) - (sum(self.ends.values()) - left) < 4000, "it reads too far ahead"
            if taken.values:
                yield taken


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(intake, "AHEAD_BYTES", 2000 * 258)


def test_each_part_of_a_backlog_has_the_mixture_of_the_whole_in_bounded_memory(little_memory):
    sizes = {0: 2000, 1: 8000, 2: 30_000}
    takes = [*Backlog({p: np.zeros(size, int) for p, size in sizes.items()}).takes(by_time=False)]
    for taken in takes[:-1]:
        assert np.bincount(taken.partitions) == pytest.approx([10, 40, 150], abs=2)
    whole = Messages.join(takes)
    for partition, size in sizes.items():
        assert [at for p, at in zip(whole.partitions, whole.offsets, strict=True) if p == partition] == [
            *range(size)
        ]


def test_a_backlog_is_read_oldest_first_and_one_absurd_timestamp_holds_up_nothing(little_memory):
    stamps = {0: np.arange(0, 6000), 1: np.arange(3000, 9000, 3), 2: np.arange(8000, 20_000)}
    stamps[0][100] = 10**15
    takes = [[t for t in taken.timestamps if t < 10**15] for taken in Backlog(stamps).takes(by_time=True)]
    assert all(max(earlier) <= min(later) + 3 for earlier, later in pairwise(takes))


def test_a_changing_record_costs_what_has_changed_and_any_reader_gets_it_back():
    chance, writer, reader = random.Random(0), pieces.Chain(), pieces.Chain()
    record, stored, written = bytearray(chance.randbytes(300_000)), {}, 0
    for turn in range(250):
        at = chance.randrange(len(record))
        record[at : at + 3000] = chance.randbytes(3000 + turn % 3)  # which shifts all that follows
        head, new = writer.write(bytes(record), 100_000)
        stored |= new
        written += len(head) + sum(map(len, new.values()))
        assert max(map(len, new.values())) <= 100_000
        found = [stored[number] for number in range(pieces.count(head))]
        assert (reader if turn % 7 else pieces.Chain()).read(head, found) == record
    assert written < 250 * 3 * 3000
