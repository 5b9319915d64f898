"""What a quiet daemon writes: 10 events a second of 768 features, committed twice a second as on Kafka."""

import tempfile
import time
from contextlib import closing

import numpy as np

from benchmarks.report import row, table
from stream_wkm.checkpoint import Folder, Snapshot
from stream_wkm.checkpoint.file import GROWTH
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params

D, RATE, INTERVAL = 768, 10, 0.5
LEARNT, SECONDS = 12_000, 60  # events before the measurement, and the stream's time that it covers


def measure(k, balance):
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(200, D))
    model = Model(Params(n_clusters=k, balance=balance), list(range(D)))

    def learn(n):
        model.learn(modes[rng.integers(len(modes), size=n)] + rng.normal(size=(n, D)))

    learn(LEARNT)
    with tempfile.TemporaryDirectory() as path, closing(Folder(path)) as folder:

        def sizes():
            return {file.stat().st_ino: file.stat().st_size for file in folder.path.iterdir()}

        for _ in range(2):  # a process writes each of its two files whole once
            folder.add(Snapshot(model))
        whole, written, start = max(sizes().values()), 0, time.process_time()
        for _ in range(int(SECONDS / INTERVAL)):
            learn(int(RATE * INTERVAL))
            before = sizes()
            folder.add(Snapshot(model))
            written += sum(size - before.get(inode, 0) for inode, size in sizes().items())
    rate, busy = written / SECONDS / 1e6, (time.process_time() - start) / SECONDS
    rates = (whole / INTERVAL / 1e6, rate, rate * GROWTH / (GROWTH - 1))
    return [f"{k:,}", balance, f"{whole / 1e6:.1f}", *(f"{r:.2f}" for r in rates), f"{busy:.0%}"]


if __name__ == "__main__":
    rates = ("If written whole, MB/s", "Written, MB/s", "With rewrites, MB/s")
    table("Checkpoints of a quiet daemon", "k", "Balance", "File, MB", *rates, "Of a core")
    for k in (8, 128, 1024):
        for balance in ("soft", "exact"):
            row(*measure(k, balance))
