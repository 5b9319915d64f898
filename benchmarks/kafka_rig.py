"""What the Kafka benchmarks share: a broker of their own, events, and readings of a process (Linux only)."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from tests.kafka.broker import Broker, missing_tools
from tests.kafka.pipeline import alive
from tests.support import ROOT, Daemon

FEATURES = [f"f{i}" for i in range(10)]
K = 8
#: The product's defaults, where those of the tests differ.
FLAGS = f"-k {K} --features {','.join(FEATURES)} --checkpoint-interval 0.5"


@contextlib.contextmanager
def scratch_broker():
    """Run a broker at full speed, and work in a folder that goes with it."""
    if reason := missing_tools():
        sys.exit(f"error: {reason}")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        Broker(folder, flags=("-Xmx1g",)) as broker,
    ):
        _compile_kernels()
        yield broker


def _compile_kernels():
    Path("warm-up.jsonl").write_bytes(b"\n".join(sample_events() * 8))
    command = f"-m stream_wkm run warm-up.jsonl {FLAGS} --quiet --output {os.devnull}"
    subprocess.run(
        [sys.executable, *command.split()], check=True, env={**os.environ, "PYTHONPATH": str(ROOT)}
    )


def sample_events(count=50_000):
    """JSON events of about 130 bytes, from a mixture of K Gaussians."""
    rng = np.random.default_rng(0)
    points = rng.normal(0, 3, (K, len(FEATURES)))[rng.integers(K, size=count)]
    points = (points + rng.normal(size=points.shape)).round(4).tolist()
    return [orjson.dumps({"id": i, **dict(zip(FEATURES, row, strict=True))}) for i, row in enumerate(points)]


def avro_schema(*more):
    """The schema of the sample events, with these whole numbers added."""
    types = {"id": "long"} | dict.fromkeys(FEATURES, "double") | dict.fromkeys(more, "long")
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return orjson.dumps({"type": "record", "name": "Event", "fields": fields}).decode()


def fill(pipeline, count, events=None):
    """Make a backlog of keyed messages, one event each."""
    events = events or sample_events()
    for i in range(count):
        pipeline.send(events[i % len(events)], i % pipeline.partitions, key=b"%d" % i)
    pipeline.flush()


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def steady_state(pipeline, processes, backlog, seconds, skip=5000):
    """Events a second and CPU µs an event, from `skip` events out until `seconds` later or nearly the end."""
    readings, before = [], sum(pipeline.offsets(pipeline.output).values())
    while all(map(alive, processes)):
        out = sum(pipeline.offsets(pipeline.output).values()) - before
        if out > 0.95 * backlog or (readings and time.perf_counter() > readings[0][0] + seconds):
            break
        if out >= skip:
            readings.append((time.perf_counter(), out, sum(map(cpu_seconds, processes))))
        time.sleep(0.1)
    if len(readings) < 2:
        sys.exit("error: too few events to time")
    wall, events, cpu = np.subtract(readings[-1], readings[0])
    return events / wall, 1e6 * cpu / events


def race(pipeline, start, backlog, seconds):
    """Time the process that `start` gives, under a new group and with a new output topic."""
    pipeline.group = f"g{secrets.token_hex(4)}"
    pipeline.output, pipeline.folder = f"{pipeline.group}-out", Path(pipeline.group)
    pipeline.broker.create(pipeline.output, pipeline.partitions)
    process = start()
    try:
        return steady_state(pipeline, [process], backlog, seconds, skip=backlog // 25)
    finally:
        process.kill()
        process.wait()


def peer(pipeline, name, *more):
    """Start one of the scripts of kafka_peers."""
    arguments = [name, pipeline.broker.address, pipeline.input, pipeline.output, pipeline.group, *more]
    return Daemon(arguments, module="benchmarks.kafka_peers", env={**os.environ, "PYTHONPATH": str(ROOT)})


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
