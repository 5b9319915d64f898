"""A simulation of many replicas sharing one model. The model code is real; Kafka and the clock are not.

python -m benchmarks.simulation [--replicas 64] [--events 3000000]
"""

import argparse
import json
from collections import deque
from dataclasses import dataclass

import numpy as np

from benchmarks import measures, streams
from benchmarks.report import row, table
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.core.replicas.replica import Replica

TICK = 0.05  # seconds; also the time that a committed record takes to reach its readers


@dataclass
class Result:
    ids: np.ndarray
    replicas: list
    seconds: float = 0.0
    written: int = 0  # bytes, to the state topic
    published: int = 0  # the part of that which every replica reads


def size(snapshot):
    return len(json.dumps(snapshot[0])) + sum(array.nbytes for array in snapshot[1].values())


def partition(stream, count, regional, rng):
    """The partition of each event: at random, or in unequal slices of the first feature."""
    if not regional:
        return rng.integers(count, size=len(stream.X))
    edges = np.cumsum(rng.uniform(0.5, 1.5, count))
    return np.searchsorted(np.quantile(stream.X[:, 0], edges[:-1] / edges[-1]), stream.X[:, 0])


def simulate(
    stream, params, partitions, count, rate=None, capacity=100_000, interval=0.2, outage=None, seed=0
):
    """Run until every event is labelled and merged.

    Events arrive at `rate` a second, or are all there as a backlog. Each replica can label about `capacity` a
    second, and commits every `interval`. During `outage`, (from, to) in seconds, the merging replica is down,
    and it comes back with nothing but what the state topic holds.
    """
    rng = np.random.default_rng(seed)
    features = list(range(stream.X.shape[1]))
    queues = [np.flatnonzero(partitions == p) for p in range(partitions.max() + 1)]
    owned = [list(range(r, len(queues), count)) for r in range(count)]
    result = Result(np.full(len(stream.X), -1), [Replica(Model(params, features)) for _ in range(count)])
    speeds = capacity * rng.uniform(0.7, 1.3, count)
    commits = rng.uniform(0, interval, count)
    read, committed = [0] * len(queues), [0] * len(queues)
    tallies, model, in_flight = {}, result.replicas[0].publish(), deque()
    versions = [None] * count

    while result.replicas[-1].model.events < len(stream.X):
        result.seconds += TICK
        now = result.seconds
        while in_flight and in_flight[0][0] < now:
            _, p, record = in_flight.popleft()
            if p is None:
                model = record
            else:
                tallies[p] = record
        arrived = [len(q) if rate is None else np.searchsorted(q, rate * now) for q in queues]
        for r, replica in enumerate(result.replicas):
            if r == 0 and outage and outage[0] <= now < outage[1]:
                versions[0] = None
                continue
            if versions[r] is None:
                replica = result.replicas[r] = Replica(Model(params, features))
                replica.adopt(model)
                replica.own({p: tallies.get(p) for p in owned[r]})
                for p in owned[r]:
                    read[p] = committed[p]
            elif versions[r] != model[0]["version"] >= replica.version:
                replica.adopt(model)
            versions[r] = model[0]["version"]

            busy = [p for p in owned[r] if read[p] < arrived[p]]
            room = min(int(speeds[r] * TICK), replica.credit)
            for p in busy if room > 0 else ():
                rows = queues[p][read[p] : min(arrived[p], read[p] + 1 + room // len(busy))]
                X, w = stream.X[rows], stream.weights[rows]
                result.ids[rows] = ids = replica.learn(X, w).ids
                replica.record(np.full(len(rows), p), X, w, ids)
                read[p] += len(rows)
            if now < commits[r] and replica.credit > 0:
                continue
            commits[r] = now + interval - TICK / 2
            records = [(p, replica.tally(p)) for p in sorted(replica.unsent)]
            for p in owned[r]:
                committed[p] = read[p]
            if r == 0 and (
                merged := replica.merge(tallies, dict(enumerate(np.subtract(arrived, committed))))
            ):
                records.append((None, merged))
                result.published += size(merged)
            result.written += sum(size(record) for _, record in records)
            in_flight.extend((now + TICK / 2, p, record) for p, record in records)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=64)
    parser.add_argument("--events", type=int, default=3_000_000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    stream = streams.mixture(rng, 8, 16, args.events)
    params = Params(stream.k, balance="exact")
    alone = Model(params, list(range(8))).learn(stream.X).ids
    reference = measures.distortion(stream.points, stream.weights, alone)
    table(
        f"Simulated: {args.replicas} replicas, {args.events:,} events, d = 8, k = 16, exact mode",
        *("Partitions", "Input", "Loads", "Distortion over one process", "Probes agreed"),
        *("Into the state topic", "Models, to each replica"),
    )
    for regional in (False, True):
        for rate in (200_000, None):
            partitions = partition(stream, max(6, args.replicas), regional, rng)
            run = simulate(stream, params, partitions, args.replicas, rate)
            loads = measures.loads(run.ids, stream.weights, stream.k)
            probes = [replica.model.predict(stream.X[:3000]).ids for replica in run.replicas]
            row(
                "by region" if regional else "alike",
                f"live, {rate:,}/s" if rate else "backlog",
                f"{loads.min():.3f} to {loads.max():.3f}",
                f"{measures.distortion(stream.points, stream.weights, run.ids) / reference:.3f}",
                f"{min(np.mean(ids == probes[0]) for ids in probes):.1%}",
                f"{run.written / run.seconds / 1e6:.1f} MB/s",
                f"{run.published / run.seconds / 1e3:.0f} kB/s",
            )


if __name__ == "__main__":
    main()
