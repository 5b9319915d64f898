"""Parquet to Parquet from an empty model, start-up included, beside pyarrow with scikit-learn.

The peer runs with one thread for scikit-learn and with all cores; the faster counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.pipe import ENVIRONMENT
from benchmarks.report import row, table

SHAPES = {2: (16, 20_000_000), 384: (64, 300_000)}  # d: k and rows
_GROUP_VALUES = 2_000_000


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float


def write_input(path: Path, d: int, k: int, rows: int) -> str:
    """Write a mixture with an id for each row, and return its --features."""
    rng, step, writer = np.random.default_rng(0), _GROUP_VALUES // d, None
    modes = rng.normal(0, 4, (k, d))
    for start in range(0, rows, step):
        n = min(step, rows - start)
        points = modes[rng.integers(k, size=n)] + rng.normal(size=(n, d))
        columns = {"x": points[:, 0], "y": points[:, 1]}
        if d > 2:
            offsets = np.arange(n + 1, dtype=np.int32) * d
            columns = {"embedding": pa.ListArray.from_arrays(offsets, points.astype(np.float32).ravel())}
        group = pa.table({"id": np.arange(start, start + n), **columns})
        writer = writer or pq.ParquetWriter(path, group.schema)
        writer.write_table(group)
    writer.close()
    return ",".join(columns)


def run(command: list[object], output: Path, rows: int, threads: int | None = None) -> Run:
    limits = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)} if threads else {}
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *map(str, command)], env=ENVIRONMENT | limits) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status or pq.read_metadata(output).num_rows != rows:
        sys.exit(f"{command} did not label every row")
    return Run(seconds, usage.ru_utime + usage.ru_stime)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the number of rows")
    scale = parser.parse_args().scale
    table("Parquet to Parquet", "d", "k", "Rows", "Rows/s", "Peer", "Ratio", "CPU s", "Peer")
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "in.parquet"), Path(folder, "out.parquet")
        for d, (k, rows) in SHAPES.items():
            features = write_input(source, d, k, rows := int(rows * scale))
            command = ["-m", "stream_wkm", "run", source, "-o", output, "-k", k, "--features", features, "-q"]
            ours = min(run(command, output, rows) for _ in range(3))  # the first may compile kernels
            script = [Path(__file__).with_name("parquet_peer.py"), source, output, k, features]
            peer = min(run(script, output, rows, threads) for threads in (1, os.cpu_count()))
            speeds = (f"{rows / each.seconds:,.0f}" for each in (ours, peer))
            costs = (f"{each.cpu_seconds:.1f}" for each in (ours, peer))
            row(d, k, f"{rows:,}", *speeds, f"{peer.seconds / ours.seconds:.1f}x", *costs)


if __name__ == "__main__":
    main()
