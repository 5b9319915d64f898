"""Throughput and CPU per event on a backlog with one event a message, beside two scripts, on one broker."""

import argparse
from functools import partial

import numpy as np

from benchmarks import kafka_rig as rig
from tests.kafka.pipeline import Pipeline
from tests.support import Daemon

CONTENDERS = {
    "river": "kafka-python + river script",
    "scikit-learn": "confluent-kafka + orjson + scikit-learn script",
    "kafka-python": "stream-wkm, exactly once",
    "confluent-kafka": "stream-wkm[fast], exactly once",
}


def start(pipeline, contender):
    if contender in ("river", "scikit-learn"):
        return rig.peer(pipeline, contender)
    return pipeline.start(f"{rig.FLAGS} --kafka-client {contender}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=2_000_000, help="size of the backlog")
    parser.add_argument("--seconds", type=float, default=3, help="longest timing")
    parser.add_argument("--rounds", type=int, default=2, help="the table gives their median")
    size = parser.parse_args()
    with rig.scratch_broker() as broker, Pipeline(broker, partitions=6, launch=Daemon) as pipeline:
        rig.fill(pipeline, size.events)
        rounds = [
            [
                rig.race(pipeline, partial(start, pipeline, name), size.events, size.seconds)
                for name in CONTENDERS
            ]
            for _ in range(size.rounds)
        ]
    medians = np.median(rounds, axis=0)
    river, scikit = medians[:2, 0]
    rig.print_table(
        ["", "events/s", "CPU µs/event", "against river script", "against scikit-learn script"],
        [
            [title, f"{rate:,.0f}", f"{cpu:.1f}", f"{rate / river:.1f}x", f"{rate / scikit:.2f}x"]
            for title, (rate, cpu) in zip(CONTENDERS.values(), medians, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
