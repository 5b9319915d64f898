"""The monitor's figures as Prometheus metrics."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from stream_wkm.core.status import Status, WindowStatus
from stream_wkm.formats.base import REASONS
from stream_wkm.service.monitor import LATENCY_BOUNDS, Monitor
from stream_wkm.transports.base import Sample

PREFIX = "stream_wkm_"

# Each is a metric's name, the field of Status that it shows, and its help.
_MODEL = (
    ("model_events", "events", "Events that the model has learnt, over all runs."),
    ("center_movement", "center_movement", "Recent movement of the centres."),
    ("scaling_factor_movement", "factor_movement", "Recent movement of the scaling factors."),
    ("distortion", "distortion", "Recent mean squared distance from an event to its centre."),
    ("imbalance", "imbalance", "Highest load: a cluster's recent share over its target."),
    ("converged", "converged", "1 while centres and scaling factors are settled."),
    ("target_unreachable", "unreachable", "1 while a load target cannot be met."),
    ("revived_total", "revived", "Dead clusters revived."),
    ("refits_total", "refits", "Refits on the sample."),
    ("diverted_total", "diverted", "Events sent to another cluster by max_load."),
    ("outliers_total", "outliers", "Events learnt that lay far beyond the model's usual distances."),
)
_CLUSTER = (
    ("cluster_weight", "counts", "Running count of a cluster: its weight, fading with the half-life."),
    ("cluster_share", "shares", "A cluster's share of recent weight."),
    ("cluster_target", "targets", "A cluster's target share."),
    ("cluster_load", "loads", "A cluster's share over its target."),
    ("cluster_scaling_factor", "scaling_factors", "A cluster's scaling factor."),
    ("cluster_paused", "paused", "1 while a cluster's share is 0."),
)


class RunCollector(Collector):
    """Reads the monitor when scraped, so the loop pays nothing for each event."""

    def __init__(self, monitor: Monitor, transport_samples: Callable[[], Iterable[Sample]]) -> None:
        self._monitor, self._transport_samples = monitor, transport_samples
        self._labels = {"run": monitor.name} if monitor.name else {}

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        status = self._monitor.status
        for name, help, value, labels in itertools.chain(
            _run_samples(self._monitor), _model_samples(status) if status else (), self._transport_samples()
        ):
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(PREFIX + name.removesuffix("_total"), help, kind)
            families[name].add_sample(PREFIX + name, {**self._labels, **labels}, float(value))
        yield from families.values()
        yield self._latency()

    def _latency(self) -> Metric:
        name = PREFIX + "batch_latency_seconds"
        family = Metric(name, "Time from reading a batch to writing its labels.", "histogram")
        counts = list(itertools.accumulate(self._monitor.latencies))
        for bound, count in zip((*LATENCY_BOUNDS, "+Inf"), counts, strict=True):
            family.add_sample(name + "_bucket", {**self._labels, "le": str(bound)}, count)
        family.add_sample(name + "_count", self._labels, counts[-1])
        family.add_sample(name + "_sum", self._labels, self._monitor.latency_sum)
        return family


def _run_samples(monitor: Monitor) -> Iterator[Sample]:
    yield Sample("events_total", "Events labelled by this process.", monitor.events)
    for reason in sorted({*REASONS, *monitor.rejects}):
        yield Sample(
            "rejects_total", "Events rejected, by reason.", monitor.rejects[reason], {"reason": reason}
        )
    yield Sample("ready", "1 while the process takes events.", monitor.ready)
    yield Sample("interruptions_total", "Failures that led to a recovery.", monitor.interruptions)
    if monitor.committed_at:
        yield Sample(
            "last_checkpoint_timestamp_seconds", "Unix time of the last checkpoint.", monitor.committed_at
        )


def _model_samples(status: Status) -> Iterator[Sample]:
    for name, field, help in _MODEL:
        yield Sample(name, help, getattr(status, field))
    for name, field, help in _CLUSTER:
        yield from _by_cluster(name, help, status, getattr(status, field))
    if status.window:
        yield from _window_samples(status, status.window)


def _window_samples(status: Status, window: WindowStatus) -> Iterator[Sample]:
    yield Sample("windows_closed_total", "Windows closed.", window.closed)
    yield Sample("open_window_events", "Events so far in the open window.", window.open_events)
    yield from _by_cluster(
        "cluster_open_window_load", "A cluster's load so far in the open window.", status, window.open_loads
    )
    if window.last_loads is not None and window.last_imbalance is not None:
        yield Sample("window_events", "Events in the last closed window.", window.last_events)
        yield Sample("window_imbalance", "Highest load in the last closed window.", window.last_imbalance)
        yield from _by_cluster(
            "cluster_window_load", "A cluster's load in the last closed window.", status, window.last_loads
        )


def _by_cluster(name: str, help: str, status: Status, values: np.ndarray) -> Iterator[Sample]:
    for cluster, value in zip(status.names, values, strict=True):
        yield Sample(name, help, value, {"cluster": str(cluster)})
