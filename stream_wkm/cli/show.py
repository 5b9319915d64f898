"""The inspect and plot commands."""

import json
import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from stream_wkm import checkpoint
from stream_wkm.checkpoint import Checkpoint, CheckpointError
from stream_wkm.cli.logs import printable
from stream_wkm.service.config import Config, ConfigError

log = logging.getLogger(__name__)

_FEATURES_SHOWN = 6
_COLUMNS = {"count": ",.1f", "share": ".2%", "target": ".2%", "load": ".3f", "scaling_factor": ".4g"}


def inspect(config: Config, arguments: Namespace) -> None:
    report = _report(checkpoint.load(arguments.path))
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(map(printable, _lines(report))))


def _report(saved: Checkpoint) -> dict[str, Any]:
    status = saved.model.status()
    columns = (status.counts, status.shares, status.targets, status.loads, status.scaling_factors)
    return {
        "checkpoint": str(saved.path),
        "saved_at": datetime.fromtimestamp(saved.saved_at or 0, UTC).isoformat(timespec="seconds"),
        "events": status.events,
        "features": list(status.features),
        "weight": saved.fields.get("weight"),
        "settings": saved.model.params.as_dict(),
        "position": saved.position,
        "imbalance": _finite(status.imbalance),
        "distortion": _finite(status.distortion),
        "converged": bool(status.converged),
        "target_unreachable": bool(status.unreachable),
        "revived": status.revived,
        "diverted": status.diverted,
        "clusters": [
            {
                "cluster": name,
                **{key: _finite(column[i]) for key, column in zip(_COLUMNS, columns, strict=True)},
                "center": [_finite(value) for value in status.centers[i]],
            }
            for i, name in enumerate(status.names)
        ],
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
    settings = {name: value for name, value in report["settings"].items() if not isinstance(value, tuple)}
    summary = {
        "checkpoint": f"{report['checkpoint']}, saved {report['saved_at']}",
        "events": f"{report['events']:,}",
        "features": ", ".join(features) + (f" and {hidden:,} more" if hidden else ""),
        "weight": report["weight"],
        "settings": _pairs(settings),
        "position": _position(report["position"]),
        "state": state + ("; a target cannot be met" if report["target_unreachable"] else ""),
        "imbalance": _cell(report["imbalance"], ".3f"),
        "distortion": _cell(report["distortion"], ".6g"),
    }
    yield from (f"{title:<12}{value}" for title, value in summary.items() if value)
    yield ""
    rows = [["cluster", "count", "share", "target", "load", "factor", *map(printable, features)]]
    for cluster in report["clusters"]:
        figures = [_cell(cluster[key], style) for key, style in _COLUMNS.items()]
        center = [_cell(value, ".6g") for value in cluster["center"][:_FEATURES_SHOWN]]
        rows.append([printable(cluster["cluster"]), *figures, *center])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=False)])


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

    model = checkpoint.load(arguments.path).model
    if not model.features:
        raise CheckpointError(
            f"checkpoint {arguments.path} has learnt no event yet, so there is nothing to draw"
        )
    figure = plotting.plot(model, start_centers=arguments.start_centers)
    kinds = figure.canvas.get_supported_filetypes()
    if arguments.image.rpartition(".")[2].lower() not in kinds:
        raise ConfigError(f"--output is {arguments.image}, expected a name that ends in .png, .svg or .pdf")
    figure.savefig(arguments.image)
    log.info("wrote %s", arguments.image)
