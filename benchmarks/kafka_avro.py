"""Avro in and out through a real schema registry, beside a script with Confluent's serializers."""

import argparse
from pathlib import Path

import numpy as np
import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks import kafka_rig as rig
from tests.kafka.pipeline import Pipeline
from tests.kafka.registry import schema_registry
from tests.support import Daemon


def fill(pipeline, url, count):
    with SchemaRegistryClient({"url": url}) as registry:
        write = AvroSerializer(registry, rig.avro_schema())
        context = SerializationContext(pipeline.input, MessageField.VALUE)
        rig.fill(
            pipeline, count, [write(orjson.loads(event), context) for event in rig.sample_events(20_000)]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=600_000, help="size of the backlog")
    parser.add_argument("--seconds", type=float, default=3, help="longest timing")
    parser.add_argument("--rounds", type=int, default=2, help="the table gives their median")
    size = parser.parse_args()
    with (
        rig.scratch_broker() as broker,
        schema_registry(Path.cwd()) as url,
        Pipeline(broker, partitions=6, launch=Daemon) as pipeline,
    ):
        fill(pipeline, url, size.events)
        flags = f"{rig.FLAGS} --schema-registry {url} --kafka-client"
        contenders = {
            "confluent-kafka's serializers + scikit-learn script": lambda: rig.peer(pipeline, "avro", url),
            "stream-wkm[avro] with kafka-python, exactly once": lambda: pipeline.start(
                f"{flags} kafka-python"
            ),
            "stream-wkm[avro], exactly once": lambda: pipeline.start(f"{flags} confluent-kafka"),
        }
        rounds = [
            [rig.race(pipeline, start, size.events, size.seconds) for start in contenders.values()]
            for _ in range(size.rounds)
        ]
    medians = np.median(rounds, axis=0)
    rig.print_table(
        ["", "events/s", "CPU µs/event", "against the script"],
        [
            [title, f"{rate:,.0f}", f"{cpu:.1f}", f"{rate / medians[0, 0]:.2f}x"]
            for title, (rate, cpu) in zip(contenders, medians, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
