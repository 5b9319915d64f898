"""A real Apache Kafka broker on loopback, for the tests and for `make broker`."""

import argparse
import base64
import contextlib
import hashlib
import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from filelock import FileLock
from kafka import KafkaAdminClient, KafkaProducer

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).parents[2] / ".cache" / "kafka"
#: A JVM that starts quickly and stays small, at the price of peak speed.
LIGHT = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m")
PORTS = itertools.count(12_000 + os.getpid() % 190 * 100)

SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "auto.create.topics.enable": "false",
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


def missing_tools():
    """Say why no broker can run here, or return None."""
    needed = ["java"] if _jar_folder().is_dir() else ["java", "mvn"]
    missing = [tool for tool in needed if not shutil.which(tool)]
    return f"a Kafka broker needs Java 25 and Maven; not found: {', '.join(missing)}" if missing else None


def _jar_folder():
    return CACHE / hashlib.sha256(POM.read_bytes()).hexdigest()[:12]


@contextlib.contextmanager
def fetching(folder):
    """Yield a scratch folder. What is put in its `done` becomes `folder`, unless another was quicker."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as unfinished:
        yield Path(unfinished)
        with contextlib.suppress(OSError):
            os.replace(f"{unfinished}/done", folder)


def maven(*arguments, **options):
    with FileLock(CACHE / "lock"):  # two at once can spoil each other's downloads
        subprocess.run(
            ["mvn", "--quiet", "--batch-mode", *arguments], check=True, stdout=sys.stderr, **options
        )


def java(main, *arguments, flags=LIGHT):
    """The command that runs one of Kafka's classes. The jars are fetched on first use."""
    if not _jar_folder().is_dir():
        with fetching(_jar_folder()) as scratch:
            maven("-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={scratch}/done")
    return ["java", *flags, "-cp", f"{_jar_folder()}/*", main, *map(str, arguments)]


def free_port():
    """One that the system hands to no outgoing connection, and that no other test worker will choose."""
    for port in PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Broker:
    """One broker with its data in `folder`. `listeners` names further security protocols to serve."""

    def __init__(self, folder, port=None, flags=LIGHT, listeners=(), settings=None):
        self._folder, self._flags = Path(folder), flags
        self._process = self._admin = None
        ports = {"PLAINTEXT": port or free_port()} | {
            name: free_port() for name in ("CONTROLLER", *listeners)
        }
        self.addresses = {name: f"127.0.0.1:{number}" for name, number in ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        endpoints = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        protocols = ",".join(f"{name}:{name.replace('CONTROLLER', 'PLAINTEXT')}" for name in ports)
        settings = SETTINGS | (settings or {})
        settings |= {
            "controller.quorum.bootstrap.servers": self.addresses["CONTROLLER"],
            "listeners": endpoints,
            "advertised.listeners": endpoints,
            "listener.security.protocol.map": protocols,
            "log.dirs": self._folder / "data",
        }
        self._properties = self._folder / "server.properties"
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))

    def __enter__(self):
        cluster = base64.b32encode(os.urandom(15)).decode()[:21] + "A"
        storage = ("format", "--standalone", f"--cluster-id={cluster}", "-c", self._properties)
        subprocess.run(java("kafka.tools.StorageTool", *storage), check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        log = self._folder / "broker.log"
        with log.open("w") as file:
            command = java("kafka.Kafka", self._properties, flags=self._flags)
            self._process = subprocess.Popen(command, stdout=file, stderr=file)
        deadline = time.monotonic() + 120
        while "Kafka Server started" not in log.read_text():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop(signal.SIGKILL)
                raise RuntimeError(f"the broker did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self, how=signal.SIGTERM):
        if self._admin:
            self._admin.close()
            self._admin = None
        self._process.send_signal(how)
        self.wait()

    def wait(self):
        self._process.wait()

    @property
    def admin(self):
        self._admin = self._admin or KafkaAdminClient(bootstrap_servers=self.address)
        return self._admin

    def create(self, name, partitions=1, configs=None):
        topic = {"num_partitions": partitions, "replication_factor": 1, "configs": configs or {}}
        self.admin.create_topics({name: topic}, wait_for_metadata=True)

    def produce(self, topic, values, **fields):
        """Send each value as a message. `fields` are those of `KafkaProducer.send`."""
        settings = {
            "enable_idempotence": False,
            "max_in_flight_requests_per_connection": 1,
            "retry_backoff_ms": 10,
        }
        with KafkaProducer(bootstrap_servers=self.address, max_request_size=1 << 26, **settings) as producer:
            for future in [producer.send(topic, value, **fields) for value in values]:
                future.get(60)


def main():
    parser = argparse.ArgumentParser(description="Run a throw-away Kafka broker on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if reason := missing_tools():
        sys.exit(f"error: {reason}")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(
            f"error: cannot listen on port {port} ({os.strerror(error.errno)}); choose another with --port"
        )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    topics = {"events": 6, "labelled": 6, "rejects": 1}
    with tempfile.TemporaryDirectory() as folder, Broker(folder, port, flags=("-Xmx1g",)) as broker:
        for name, partitions in topics.items():
            broker.create(name, partitions)
        print(
            f"Kafka is at {broker.address}, with the topics {', '.join(topics)}. Ctrl-C stops it.", flush=True
        )
        try:
            broker.wait()
        except KeyboardInterrupt:
            return
    sys.exit("error: the broker stopped by itself")


if __name__ == "__main__":
    main()
