"""What a quiet daemon writes, to its disk and to the state topic: 10 events a second of 768 features."""

import argparse
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks import kafka_rig as rig
from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import Pipeline

RATE, FEATURES, WARM_UP = 10, 768, 6000


def vectors(count):
    rng = np.random.default_rng(count)
    modes = np.random.default_rng(0).normal(size=(300, FEATURES))
    rows = (modes[rng.integers(len(modes), size=count)] + rng.normal(size=(count, FEATURES))).round(5)
    return [orjson.dumps({"v": row}) for row in rows.tolist()]


def written(pipeline, daemons, topic):
    """Bytes so far: written to files by these processes, and appended to this topic."""
    to_disk = sum(int(Path(f"/proc/{d.pid}/io").read_text().split("wchar:")[1].split()[0]) for d in daemons)
    return np.array([to_disk, sum(path.stat().st_size for path in Path("data").glob(f"{topic}-*/*.log"))])


def trickle(pipeline, seconds):
    start = time.monotonic()
    for number, event in enumerate(vectors(round(RATE * seconds))):
        time.sleep(max(0, start + number / RATE - time.monotonic()))
        pipeline.send(event, number % pipeline.partitions)


def measure(broker, k, replicas, seconds):
    with Pipeline(broker, partitions=4) as pipeline:
        fleet, flags = Fleet(pipeline, "--checkpoint-interval 0.2"), f"-k {k} --features v --balance exact"
        broker.create(fleet.topic, 2, {"cleanup.policy": "compact"})  # whose segments outlast the timing
        for number in range(replicas):
            fleet.add(flags=f"{flags} --checkpoint {pipeline.folder}-{number}")
        daemons = fleet.replicas or [pipeline.start(f"{flags} --checkpoint-interval 0.5")]
        rig.fill(pipeline, WARM_UP, vectors(WARM_UP))
        pipeline.drain(*daemons)
        trickle(pipeline, 2)  # past the first two checkpoints, which are written whole
        before, start = written(pipeline, daemons, fleet.topic), time.monotonic()
        trickle(pipeline, seconds)
        disk, topic = (written(pipeline, daemons, fleet.topic) - before) / (time.monotonic() - start) / 1e6
        return disk / len(daemons), topic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=12, help="for each row")
    seconds, rows = parser.parse_args().seconds, []
    with rig.scratch_broker() as broker:
        for k, replicas in ((64, 0), (12, 2), (256, 2)):
            rates = measure(broker, k, replicas, seconds)
            rows.append(
                [f"{replicas} replicas" if replicas else "one process", k, *(f"{r:.2f}" for r in rates)]
            )
    rig.print_table(["", "k", "MB/s to each folder", "MB/s to the state topic"], rows)


if __name__ == "__main__":
    main()
