"""What a quiet daemon writes: 10 events a second of 768 features, from an empty model."""

import tempfile
import time
from contextlib import closing

import numpy as np

from benchmarks.report import row, table
from stream_wkm.checkpoint import Folder, Snapshot
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params

D, RATE = 768, 10


def measure(k, folder):
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(200, D))
    model = Model(Params(n_clusters=k, balance="exact"), list(range(D)))

    def sizes():
        return {file.stat().st_ino: file.stat().st_size for file in folder.path.iterdir()}

    def commit(seconds):
        """Learn the events of so many seconds, and return the megabytes a second that their commit takes."""
        n, before = int(RATE * seconds), sizes()
        model.learn(modes[rng.integers(len(modes), size=n)] + rng.normal(size=(n, D)))
        folder.add(Snapshot(model))
        return sum(size - before.get(inode, 0) for inode, size in sizes().items()) / seconds / 1e6

    hour, start = np.array([commit(10) for _ in range(360)]), time.process_time()
    minute = np.mean([commit(0.5) for _ in range(120)])
    busy, size = (time.process_time() - start) / 60, sum(map(len, Snapshot(model).parts)) / 1e6
    rates = hour.mean(), hour.reshape(12, -1).mean(axis=1).max(), minute
    row(f"{k:,}", f"{size:.0f}", *(f"{rate:.2f}" for rate in rates), f"{busy:.0%}")


if __name__ == "__main__":
    rates = "First hour, every 10 s", "Its worst five minutes", "Next minute, every 0.5 s"
    table("MB/s of checkpoints from a quiet daemon", "k", "Model, MB", *rates, "Of a core, every 0.5 s")
    for k in (8, 128, 1024):
        with tempfile.TemporaryDirectory() as path, closing(Folder(path)) as folder:
            measure(k, folder)
