"""The figures behind the live page. They hold no raw event."""

import time
from typing import Any

import numpy as np
import orjson

from stream_wkm.core.params import Params
from stream_wkm.core.status import Status
from stream_wkm.service.monitor import Monitor

_FIGURES = ("events", "converged", "unreachable", "imbalance", "distortion", "center_movement", "outliers")
_COLUMNS = ("numbers", "paused", "loads", "shares", "targets", "scaling_factors")
_WINDOW = (
    "closed",
    "last_loads",
    "last_imbalance",
    "last_events",
    "open_loads",
    "open_events",
    "start",
    "end",
)


def live_json(monitor: Monitor) -> bytes:
    status, params = monitor.status, monitor.params
    return orjson.dumps(
        {
            "name": monitor.name,
            "ready": monitor.ready,
            "frozen": monitor.traffic is not None,
            "now": time.time(),
            "started": monitor.started,
            "checkpointed": monitor.committed_at,
            "events": monitor.events,
            "rejects": monitor.rejects,
            "history": [moment._asdict() for moment in monitor.history.copy()],
            "model": _model(status, params) if status and params else None,
            "chart": monitor.chart.latest(),
        }
    )


def _model(status: Status, params: Params) -> dict[str, Any]:
    zone = None if isinstance(params.window, int) else params.time_zone
    return {
        "names": [str(name) for name in status.names],
        "window": status.window and _values(status.window, _WINDOW) | {"time_zone": zone},
        **_values(status, _FIGURES + _COLUMNS),
    }


def _values(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: np.asarray(getattr(source, name)).tolist() for name in names}
