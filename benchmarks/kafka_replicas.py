"""Replicas on 6 partitions of one broker: faults, balance beside a single process, and cost."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np

from benchmarks import kafka_rig as rig
from benchmarks.streams import mixture
from stream_wkm import checkpoint
from tests.kafka import fleet as replicas
from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import CLIENTS, Pipeline, wait_for

EXACT = f"-k {rig.K} --balance exact"
RATE = 20_000  # events a second of a live stream


def faults(broker, events):
    rows = []
    for client in CLIENTS:
        with Pipeline(broker, client, 6) as pipeline:
            fleet = Fleet(pipeline)
            replicas.churn(fleet, events // 100)
            fleet.await_learnt(pipeline.fed)
            rows.append([client, f"{pipeline.fed:,}", *pipeline.tally().values()])
    rig.print_table(
        ["replicas 1, 3, 2, 3", "events, all learnt once", "lost", "repeated", "out of order"], rows
    )


def label_alone(broker, X, partitions, live):
    with Pipeline(broker, partitions=6) as pipeline:
        if not live:
            pipeline.feed_points(X, partitions)
        daemon = pipeline.start(f"{EXACT} --checkpoint-interval 0.5")
        if live:
            wait_for(daemon, "reading partitions")
            replicas.feed_live(pipeline, X, partitions, RATE)
        pipeline.finish(daemon)
        return replicas.labels(pipeline)


def label_together(broker, X, partitions, live):
    """Also return the share of probes on which all three replicas agree, at moments while they work."""
    with Pipeline(broker, partitions=6) as pipeline:
        fleet, agreement = Fleet(pipeline, f"{EXACT} --checkpoint-interval 0.2"), []
        folders = [Path(f"{pipeline.group}-{i}") for i in range(3)]

        def compare():
            if not all(any(folder.glob("*.wkm")) for folder in folders):
                return
            models = [checkpoint.load(folder).model for folder in folders]
            if min(model.events for model in models) > len(X) / 4:
                ids = np.array([model.predict(X[:3000]).ids for model in models])
                agreement.append(np.mean(np.all(ids == ids[0], axis=0)))

        if not live:
            pipeline.feed_points(X, partitions)
        fleet.replicas = [pipeline.start(f"{fleet.flags} --checkpoint {folder}") for folder in folders]
        if live:
            fleet.settle()
            turns = itertools.count()
            replicas.feed_live(pipeline, X, partitions, RATE, lambda: next(turns) % 10 or compare())
        ends = pipeline.offsets(pipeline.input)
        while pipeline.committed() != ends:
            time.sleep(0.1)
            compare()
        fleet.stop()
        return replicas.labels(pipeline), agreement


def distortion(X, ids):
    return sum(X[ids == i].var(axis=0).sum() * np.mean(ids == i) for i in np.unique(ids))


def balance(broker, events):
    X, rows = mixture(np.random.default_rng(0), 2, rig.K, events).X.round(4), []
    layouts = {"alike": np.arange(events) % 6, "by region": replicas.regions(X, 6)}
    for (layout, partitions), live in itertools.product(layouts.items(), (True, False)):
        alone = label_alone(broker, X, partitions, live)
        together, agreement = label_together(broker, X, partitions, live)
        for name, part in (("second half", slice(events // 2, None)), ("all", slice(None))):
            spans = [replicas.loads(ids[part], [1] * rig.K) for ids in (alone, together)]
            rows.append(
                [
                    f"{layout}, {'live' if live else 'backlog'}",
                    name,
                    *(f"{loads.min():.3f} to {loads.max():.3f}" for loads in spans),
                    f"{distortion(X[part], together[part]) / distortion(X[part], alone[part]):.3f}x",
                    f"{np.mean(agreement):.1%}" if agreement else "too quick to sample",
                ]
            )
    header = [
        "partitions",
        "events",
        "loads, one process",
        "loads, 3 replicas",
        "distortion",
        "probes agreed",
    ]
    rig.print_table(header, rows)


def kills(broker, events):
    """A stationary topic whose partitions are regions, with a replica killed and replaced in each fifth."""
    X, rows = mixture(np.random.default_rng(0), 2, rig.K, events).X.round(4), []
    for live in (True, False):
        with Pipeline(broker, partitions=6) as pipeline:
            fleet = Fleet(pipeline, f"{replicas.QUICK} {EXACT} --checkpoint-interval 0.2")
            ids = replicas.through_kills(fleet, X, replicas.regions(X, 6), RATE if live else None, 4)
        spans = [replicas.loads(part, [1] * rig.K) for part in (ids[events // 2 :], ids)]
        rows.append(["live" if live else "backlog", *(f"{s.min():.3f} to {s.max():.3f}" for s in spans)])
    rig.print_table(["3 replicas, 4 kills", "loads, second half", "loads, all"], rows)


def cost(broker, events):
    backlog, rows = 12 * events, []
    with Pipeline(broker, partitions=6) as pipeline:
        rig.fill(pipeline, backlog)
        for client in CLIENTS:
            figures = []
            for count in (1, 2, 3):
                pipeline.client, pipeline.group = client, f"{client}-{count}"
                fleet = Fleet(pipeline, f"{rig.FLAGS} --checkpoint-interval 0.2")
                fleet.add(count)
                time.sleep(4)  # past the loading of kernels, and a young model's slow start
                left = backlog - sum(pipeline.committed().values())
                figures.append(rig.steady_state(pipeline, fleet.replicas, 0.9 * left, seconds=4))
                for replica in list(fleet.replicas):
                    fleet.kill(replica)
            for count, (rate, cpu) in enumerate(figures, 1):
                rows.append([client, count, f"{rate:,.0f}", f"{cpu:.1f}", f"{cpu / figures[0][1]:.2f}x"])
    rig.print_table(["client", "replicas", "events/s", "CPU µs/event", "CPU against one"], rows)


def main():
    parts = {"faults": faults, "balance": balance, "kills": kills, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="all by default")
    parser.add_argument(
        "--events", type=int, default=400_000, help="of each balance run; the others scale with it"
    )
    chosen = parser.parse_args()
    with rig.scratch_broker() as broker:
        for part in [chosen.part] if chosen.part else parts:
            parts[part](broker, chosen.events)


if __name__ == "__main__":
    main()
