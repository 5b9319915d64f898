"""Replicas on a pipeline: faults to inflict on them, and measures of what they did together."""

import itertools
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson

from tests.kafka import faults
from tests.kafka.pipeline import alive, wait_for
from tests.support import eventually

QUICK = f"{faults.FLAGS} --session-timeout 3"


class Fleet:
    """The running replicas of a pipeline. They take turns at `clients`, and have no disk unless given one."""

    def __init__(self, pipeline, flags=QUICK, clients=None):
        self.pipeline, self.replicas = pipeline, []
        self._clients = itertools.cycle(clients or [pipeline.client])
        self.topic = f"{pipeline.group}-shared"
        self.flags = f"--state-topic {self.topic} {flags}"

    def add(self, count=1, flags="", **options):
        for client in itertools.islice(self._clients, count):
            self.replicas.append(
                self.pipeline.start(f"{self.flags} --kafka-client {client} {flags}", **options)
            )
        self.settle()

    def settle(self):
        """Wait until the replicas have shared out the partitions."""

        def settled():
            readings = [replica.metrics() for replica in self.replicas if alive(replica)]
            owned = [reading["kafka_owned_partitions",] for reading in readings]
            ready = all(reading["ready",] for reading in readings)
            return ready and sum(owned) == self.pipeline.partitions and max(owned) - min(owned) <= 1

        eventually(settled, 120, pause=0.1)

    def merger(self):
        return next(r for r in self.replicas if re.findall(r"reading partitions \[(\d*)", r.log)[-1] == "0")

    def kill(self, replica):
        self.replicas.remove(replica)
        replica.kill()
        replica.wait()

    def stop(self):
        self.pipeline.drain(*self.replicas)
        for replica in self.replicas:
            replica.terminate()
        for replica in self.replicas:
            assert replica.wait(30) == 0, replica.log
        self.replicas = []

    def await_learnt(self, events):
        """Wait until every replica has a model of exactly this many events."""
        learnt = lambda: {r.metrics().get(("model_events",)) for r in self.replicas if alive(r)}  # noqa: E731
        eventually(lambda: learnt() == {events}, pause=0.1)


def churn(fleet, rate):
    """Go from 1 replica to 3, 2 and 3 under `rate` events a second. Each is killed, and one is paused."""
    pipeline = fleet.pipeline
    fleet.add()
    with faults.flowing(pipeline, rate):
        fleet.add(2)
        first, second, third = fleet.replicas
        fleet.kill(merger := fleet.merger())
        fleet.settle()
        fleet.add()
        for replica in (first, second, third):
            if replica is not merger:
                fleet.kill(replica)
        fleet.add(2)

        zombie = fleet.merger()
        recoveries = zombie.log.count("reading partitions")
        faults.freeze_in_transaction(pipeline, zombie)
        fleet.replicas.remove(zombie)
        fleet.settle()
        zombie.send_signal(signal.SIGCONT)
        wait_for(zombie, "reading partitions", recoveries + 1)
        fleet.replicas.append(zombie)
        fleet.settle()
    pipeline.drain(*fleet.replicas)


def regions(points, partitions):
    """Give each partition a slab of the space, the last with twice the events of the first."""
    edges = np.cumsum(np.linspace(1, 2, partitions))
    return np.searchsorted(np.quantile(points[:, 0], edges[:-1] / edges[-1]), points[:, 0])


def feed_live(pipeline, points, partitions, rate, meanwhile=lambda: None):
    start, step = time.monotonic(), rate // 50
    for at in range(0, len(points), step):
        time.sleep(max(0, start + at / rate - time.monotonic()))
        pipeline.feed_points(points[at : at + step], partitions[at : at + step])
        meanwhile()


def through_kills(fleet, points, partitions, rate, kills):
    """Label points with three replicas, of which one is replaced now and then. With no rate, as a backlog."""
    pipeline = fleet.pipeline
    with ThreadPoolExecutor(1) as pool:
        if rate:
            fleet.add(3)
            pool.submit(feed_live, pipeline, points, partitions, rate)
        else:
            pipeline.feed_points(points, partitions)
            fleet.add(3)
        for turn in range(1, kills + 1):
            due = turn * len(points) / (kills + 1)
            eventually(lambda due=due: sum((pipeline.committed() or {}).values()) >= due, 120)
            fleet.kill(fleet.merger() if turn % 2 else fleet.replicas[0])
            fleet.add()
    fleet.stop()
    return labels(pipeline)


def labels(pipeline):
    """The label of each event, in the order fed."""
    found = np.full(pipeline.fed, -1)
    for message in pipeline.read():
        event = orjson.loads(message.value())
        assert found[event["id"]] == -1, "an event is repeated"
        found[event["id"]] = event["cluster"]
    assert found.min() >= 0, "an event is lost"
    return found


def loads(ids, shares):
    return np.bincount(ids, minlength=len(shares)) / len(ids) / (np.array(shares) / sum(shares))
