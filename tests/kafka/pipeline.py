"""Topics, a group and daemons on a test broker, and an independent reader of what comes out."""

import contextlib
import secrets
from collections import Counter
from pathlib import Path

import confluent_kafka
import orjson
from kafka import OffsetSpec, TopicPartition
from kafka.errors import RetriableError

from stream_wkm import checkpoint
from tests.kafka.process import Forked
from tests.support import eventually, points

CLIENTS = ("kafka-python", "confluent-kafka")


class Pipeline(contextlib.AbstractContextManager):
    """Its files go in the current folder. Leaving it kills its daemons. `output` configures that topic."""

    def __init__(
        self, broker, client="confluent-kafka", partitions=3, launch=Forked, output=None, group=None
    ):
        self.broker, self.client, self.partitions = broker, client, partitions
        self._launch = launch
        self.group = group or f"g{secrets.token_hex(4)}"
        self.input, self.output = f"{self.group}-in", f"{self.group}-out"
        self.folder = Path(f"{self.group}-state")
        self.fed = 0
        self.daemons = []
        broker.create(self.input, partitions)
        broker.create(self.output, partitions, output)
        self.producer = confluent_kafka.Producer(self.settings({"enable.idempotence": True}))
        self.producer.list_topics(self.input)

    def __exit__(self, *_):
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
        self.producer.purge()

    def settings(self, more):
        quick = {"retry.backoff.ms": 10, "reconnect.backoff.max.ms": 200, "log_level": 0}
        return {"bootstrap.servers": self.broker.address, **quick, **more}

    def start(self, flags="", command="run", **options):
        """Start a daemon. Later flags override earlier ones."""
        arguments = (
            f"{command} --brokers {self.broker.address} --group {self.group} --kafka-client {self.client} "
            f"--input-topic {self.input} --output-topic {self.output} --metrics-port 0 --features x,y "
            f"{'-k 3 --checkpoint-interval 0.1' if command == 'run' else ''} "
            f"{'' if '--state-topic' in flags else f'--checkpoint {self.folder}'} {flags}"
        )
        return self.launch(arguments, **options)

    def launch(self, arguments, **options):
        self.daemons.append(self._launch(arguments.split(), **options))
        return self.daemons[-1]

    def run(self, flags="", **options):
        """Label all that there is, stop cleanly, and return the log."""
        return self.finish(self.start(flags, **options))

    def finish(self, daemon):
        wait_for(daemon, "reading partitions")
        self.drain(daemon)
        daemon.terminate()
        assert daemon.wait(30) == 0, daemon.log
        return daemon.log

    def fail(self, code, flags="", **options):
        """Return the error of a daemon that must end with this code."""
        return error_of(self.start(flags, **options), code)

    def dead_letters(self, configs=None):
        """Make a dead-letter topic, which is then `self.dead`, and give the flag that names it."""
        self.dead = f"{self.group}-dead"
        self.broker.create(self.dead, 1, configs)
        return f"--dead-letter-topic {self.dead}"

    def feed(self, count):
        """Send numbered events, which go round the partitions."""
        self.feed_points(points(count, seed=self.fed))

    def feed_points(self, rows, partitions=None):
        for i, (x, y) in enumerate(rows.tolist()):
            partition = self.fed % self.partitions if partitions is None else int(partitions[i])
            self.send(b'{"id":%d,"p":%d,"x":%r,"y":%r}' % (self.fed, partition, x, y), partition=partition)
            self.fed += 1
        self.flush()

    def send(self, value, partition=0, **fields):
        if len(self.producer) >= 50_000:
            self.flush()
        self.producer.produce(self.input, value, partition=partition, **fields)

    def flush(self):
        assert self.producer.flush(120) == 0

    def offsets(self, topic, which=OffsetSpec.LATEST):
        count = len(self.broker.admin.describe_topics([topic])[0]["partitions"])
        found = self.broker.admin.list_partition_offsets(
            {TopicPartition(topic, p): which for p in range(count)}
        )
        return {tp.partition: entry.offset for tp, entry in found.items()}

    def committed(self):
        try:
            found = self.broker.admin.list_group_offsets(self.group)[self.group]
        except RetriableError:  # the coordinator of a broker that has just started
            return None
        return {tp.partition: entry.offset for tp, entry in found.items()}

    def drain(self, *daemons, seconds=120):
        ends = self.offsets(self.input)
        eventually(lambda: all(map(alive, daemons)) and self.committed() == ends, seconds, pause=0.05)

    def read(self, topic=None, isolation="read_committed"):
        """Yield every message of a topic, by default the output, once no transaction is open in it."""
        topic = topic or self.output
        ends = self.offsets(topic)
        settings = {"group.id": "reader", "isolation.level": isolation, "enable.auto.commit": False}
        settings |= {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        with contextlib.closing(confluent_kafka.Consumer(self.settings(settings))) as consumer:
            consumer.list_topics(topic)
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, p, start) for p in ends])
            while ends:
                message = consumer.poll(60)
                assert message is not None, f"a transaction stays open in {topic}"
                if not message.error():
                    yield message
                elif message.error().code() != confluent_kafka.KafkaError._PARTITION_EOF:
                    raise confluent_kafka.KafkaException(message.error())
                elif message.offset() >= ends.get(message.partition(), 0):
                    ends.pop(message.partition(), None)

    def events(self):
        return [orjson.loads(line) for message in self.read() for line in message.value().splitlines()]

    def model(self):
        return checkpoint.load(self.folder).model

    def tally(self):
        """Count the events that are lost, repeated, or out of their input partition's order."""
        seen, last, disordered = Counter(), {}, 0
        for message in self.read():
            event = orjson.loads(message.value())
            disordered += not seen[event["id"]] and event["id"] < last.get(event["p"], -1)
            seen[event["id"]] += 1
            last[event["p"]] = event["id"]
        lost = sum(number not in seen for number in range(self.fed))
        return {"lost": lost, "repeated": seen.total() - len(seen), "disordered": disordered}

    def assert_exactly_once(self):
        assert self.tally() == {"lost": 0, "repeated": 0, "disordered": 0}
        assert self.model().events == self.fed


def alive(daemon):
    assert daemon.poll() is None, daemon.log
    return True


def wait_for(daemon, text, times=1):
    eventually(lambda: daemon.log.count(text) >= times or not alive(daemon))


def error_of(daemon, code):
    assert daemon.wait(90) == code, daemon.log
    assert "Traceback" not in daemon.log
    return daemon.log.splitlines()[-1]
