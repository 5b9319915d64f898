"""What a user would write without stream-wkm: `python -m benchmarks.kafka_peers NAME BROKERS IN OUT GROUP`.

All keep keys, headers, timestamps and partitions, and their clients batch as ours do. None uses
transactions or saves its model, which is in their favour. The Avro script also takes a registry's URL.
"""

import json
import operator
import sys
from functools import partial

from benchmarks.kafka_rig import FEATURES, K, avro_schema


def with_river(brokers, source, sink, group):
    from kafka import KafkaConsumer, KafkaProducer
    from river.cluster import KMeans

    consumer = KafkaConsumer(source, bootstrap_servers=brokers, group_id=group, auto_offset_reset="earliest")
    producer = KafkaProducer(bootstrap_servers=brokers, linger_ms=20, batch_size=256 << 10)
    model = KMeans(n_clusters=K, halflife=0.01, sigma=3, seed=0)
    for message in consumer:
        event = json.loads(message.value)
        event["cluster"] = model.learn_predict_one({name: event[name] for name in FEATURES})
        value = json.dumps(event).encode()
        producer.send(sink, value, message.key, message.headers, message.partition, message.timestamp)


def with_json(*places):
    import orjson

    with_scikit_learn(*places, orjson.loads, orjson.dumps)


def with_avro(brokers, source, sink, group, url):
    from confluent_kafka.schema_registry import SchemaRegistryClient
    from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
    from confluent_kafka.serialization import MessageField, SerializationContext

    registry = SchemaRegistryClient({"url": url})
    reader = partial(AvroDeserializer(registry), ctx=SerializationContext(source, MessageField.VALUE))
    writer = partial(
        AvroSerializer(registry, avro_schema("cluster")), ctx=SerializationContext(sink, MessageField.VALUE)
    )
    with_scikit_learn(brokers, source, sink, group, reader, writer)


def with_scikit_learn(brokers, source, sink, group, loads, dumps):
    import numpy as np
    from confluent_kafka import Consumer, Producer
    from sklearn.cluster import MiniBatchKMeans
    from threadpoolctl import threadpool_limits

    threadpool_limits(1)
    settings = {"group.id": group, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 5}
    consumer = Consumer({"bootstrap.servers": brokers, **settings})
    consumer.subscribe([source])
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 20, "queue.buffering.max.messages": 0})
    model, features = MiniBatchKMeans(K, n_init=1, random_state=0), operator.itemgetter(*FEATURES)
    while True:
        messages = [message for message in consumer.consume(1024, 1) if not message.error()]
        if not messages:
            continue
        events = [loads(message.value()) for message in messages]
        labels = model.partial_fit(np.array([features(event) for event in events])).labels_
        for message, event, label in zip(messages, events, labels.tolist(), strict=True):
            event["cluster"] = label
            producer.produce(
                sink,
                dumps(event),
                message.key(),
                message.partition(),
                timestamp=message.timestamp()[1],
                headers=message.headers(),
            )
        producer.poll(0)


{"river": with_river, "scikit-learn": with_json, "avro": with_avro}[sys.argv[1]](*sys.argv[2:])
