"""The inspect and plot commands."""

import json
import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from stream_wkm import checkpoint
from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.cli.logs import counted, printable
from stream_wkm.core.params import Params
from stream_wkm.core.status import WindowStatus
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.territories.geojson import feature_collection

log = logging.getLogger(__name__)

#: Of the JSON report. It goes up when a key goes or changes its meaning, and not for a new one.
VERSION = 1
_FEATURES_SHOWN = 6
_COLUMNS = {"count": ",.1f", "share": ".2%", "target": ".2%", "load": ".3f", "scaling_factor": ".4g"}


def inspect(config: Config, arguments: Namespace) -> None:
    saved = checkpoint.load(arguments.path)
    report = _report(saved)
    if arguments.geojson:
        print(json.dumps(_geojson(saved, report["clusters"]), separators=(",", ":")))
    elif arguments.json:
        print(json.dumps(report | {"rule": saved.model.rule() if saved.model.features else None}, indent=2))
    else:
        print("\n".join(map(printable, _lines(report))))


def _geojson(saved: Checkpoint, clusters: list[dict[str, Any]]) -> dict[str, Any]:
    _require_events(saved)
    if (count := len(saved.model.features)) != 2:
        raise ConfigError(
            f"--geojson needs two features, but checkpoint {saved.path} has {counted(count, 'feature')}; "
            "--json gives the rule of any model"
        )
    return feature_collection(saved.model, {cluster["number"]: cluster for cluster in clusters})


def _require_events(saved: Checkpoint) -> None:
    if not saved.model.features or not saved.model.events:
        raise CheckpointError(f"checkpoint {saved.path} has learnt no event yet, so there is nothing to draw")


def _report(saved: Checkpoint) -> dict[str, Any]:
    status = saved.model.status()
    columns = (status.counts, status.shares, status.targets, status.loads, status.scaling_factors)
    last_loads = status.window.last_loads if status.window else None
    return {
        "version": VERSION,
        "checkpoint": str(saved.path),
        "saved_at": datetime.fromtimestamp(saved.saved_at or 0, UTC).isoformat(timespec="seconds"),
        "events": status.events,
        "features": list(status.features),
        "weight": saved.fields.get("weight"),
        "time": saved.fields.get("time"),
        "settings": saved.model.params.as_dict(),
        "position": saved.position,
        "imbalance": _finite(status.imbalance),
        "distortion": _finite(status.distortion),
        "converged": bool(status.converged),
        "target_unreachable": bool(status.unreachable),
        "revived": status.revived,
        "diverted": status.diverted,
        "outliers": status.outliers,
        "window": status.window and _window(status.window, saved.model.params),
        "clusters": [
            {
                "cluster": name,
                "number": int(status.numbers[i]),
                "paused": bool(status.paused[i]),
                **{key: _finite(column[i]) for key, column in zip(_COLUMNS, columns, strict=True)},
                "window_load": None if last_loads is None else _finite(last_loads[i]),
                "center": [_finite(value) for value in status.centers[i]],
            }
            for i, name in enumerate(status.names)
        ],
    }


def _window(window: WindowStatus, params: Params) -> dict[str, Any]:
    def moment(value: float | None) -> int | str | None:
        if value is None:
            return None
        if isinstance(params.window, int):
            return int(value)
        return datetime.fromtimestamp(value, ZoneInfo(params.time_zone)).isoformat()

    return {
        "closed": window.closed,
        "last_events": window.last_events,
        "last_imbalance": window.last_imbalance,
        "open_events": window.open_events,
        "open_start": moment(window.start),
        "open_end": moment(window.end),
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _cell(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def _pairs(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items() if value is not None)


def _lines(report: dict[str, Any]) -> Iterator[str]:
    features = [str(name) for name in report["features"][:_FEATURES_SHOWN]]
    hidden = len(report["features"]) - len(features)
    state = "converged" if report["converged"] else "still moving"
    # Lists with an entry for each cluster show in the table.
    settings = {
        name: value
        for name, value in report["settings"].items()
        if not isinstance(value, tuple | list | dict)
    }
    summary = {
        "checkpoint": f"{report['checkpoint']}, saved {report['saved_at']}",
        "events": f"{report['events']:,}",
        "features": ", ".join(features) + (f" and {hidden:,} more" if hidden else ""),
        "weight": report["weight"],
        "time": report["time"],
        "settings": _pairs(settings),
        "position": _position(report["position"]),
        "state": state + ("; a target cannot be met" if report["target_unreachable"] else ""),
        "imbalance": _cell(report["imbalance"], ".3f"),
        "distortion": _cell(report["distortion"], ".6g"),
        "outliers": f"{report['outliers']:,}",
        "windows": report["window"] and _windows(report["window"]),
    }
    yield from (f"{title:<12}{value}" for title, value in summary.items() if value)
    yield ""
    styles, titles = dict(_COLUMNS), ["count", "share", "target", "load", "factor"]
    if report["window"]:
        styles["window_load"] = ".3f"
        titles.append("last window")
    rows = [["cluster", *titles, *map(printable, features)]]
    for cluster in report["clusters"]:
        figures = [_cell(cluster[key], style) for key, style in styles.items()]
        center = [_cell(value, ".6g") for value in cluster["center"][:_FEATURES_SHOWN]]
        rows.append([printable(cluster["cluster"]) + " (paused)" * cluster["paused"], *figures, *center])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=False)])


def _windows(window: dict[str, Any]) -> str:
    text = f"{window['closed']:,} closed"
    if window["closed"]:
        events = counted(window["last_events"], "event")
        text += f", the last with {events} and a highest load of {window['last_imbalance']:.3f}"
    if window["open_start"] is not None:
        events = counted(window["open_events"], "event")
        text += f"; {events} so far from {window['open_start']} to {window['open_end']}"
    return text


def _position(position: dict[str, Any]) -> str:
    if "source" not in position:
        return _pairs(position)
    resume = position.get("resume")
    return position["source"] + (f", byte {resume['offset']:,}" if resume else "")


def plot(config: Config, arguments: Namespace) -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise ConfigError("plot needs matplotlib; install stream-wkm with its [plot] extra") from None
    from stream_wkm import plotting

    saved = checkpoint.load(arguments.path)
    _require_events(saved)
    figure = plotting.plot(saved.model, start_centers=arguments.start_centers)
    kinds = figure.canvas.get_supported_filetypes()
    if arguments.image.rpartition(".")[2].lower() not in kinds:
        raise ConfigError(f"--output is {arguments.image}, expected a name that ends in .png, .svg or .pdf")
    figure.savefig(arguments.image)
    log.info("wrote %s", arguments.image)
