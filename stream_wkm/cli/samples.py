"""The generated files that the demo and the docs use."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from stream_wkm.service.config import ConfigError

JOBS, DAYS, MONDAY = 20_000, 28, np.datetime64("2026-03-02T00:00:00")
DOCUMENTS, QUERIES, TOPICS, DIMENSIONS = 4_000, 200, 40, 32


class District(NamedTuple):
    lat: float
    lon: float
    spread: float  # in degrees
    weekday: float  # its demand, against the other districts
    weekend: float
    peak: float  # its busiest hour


TOWN = (
    District(35.23, -80.84, 0.020, 6.0, 2.0, 13),  # offices
    District(35.21, -80.80, 0.018, 1.5, 3.0, 22),  # night life
    District(35.30, -80.82, 0.030, 1.5, 1.5, 8),  # suburbs
    District(35.16, -80.87, 0.030, 2.0, 2.5, 18),
    District(35.23, -80.93, 0.020, 1.0, 1.0, 5),  # airport
)


def jobs() -> list[dict[str, Any]]:
    """Four weeks of jobs in a town, in order of time. Each district has its own rush hour."""
    rng, hours = np.random.default_rng(0), np.arange(24 * DAYS)[:, None]
    lat, lon, spread, weekday, weekend, peak = np.array(TOWN).T
    demand = np.where(hours // 24 % 7 < 5, weekday, weekend) * np.exp(np.cos((hours - peak) * np.pi / 12))
    hour, district = np.divmod(rng.choice(demand.size, JOBS, p=demand.ravel() / demand.sum()), len(TOWN))
    seconds = 3600 * hour + rng.integers(3600, size=JOBS)
    district = district[np.argsort(seconds, kind="stable")]
    columns = {
        "id": np.arange(1, JOBS + 1),
        "time": np.datetime_as_string(MONDAY + np.sort(seconds).astype("timedelta64[s]"), timezone="UTC"),
        "lat": rng.normal(lat[district], spread[district]).round(5),
        "lon": rng.normal(lon[district], spread[district]).round(5),
        "minutes": np.ceil(rng.lognormal(2.5, 0.4, JOBS)).astype(int),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def embeddings() -> list[dict[str, Any]]:
    """Unit vectors around topics, of which a few are popular and most are rare."""
    rng, popularity = np.random.default_rng(0), 1 / np.arange(1, TOPICS + 1)
    topics = rng.normal(size=(TOPICS, DIMENSIONS))
    vectors = topics[rng.choice(TOPICS, DOCUMENTS + QUERIES, p=popularity / popularity.sum())]
    vectors += rng.normal(0, 1.2, vectors.shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return [{"id": i, "embedding": vector} for i, vector in enumerate(vectors.round(4).tolist(), 1)]


def json_lines(events: Iterable[dict[str, Any]]) -> bytes:
    return b"".join(orjson.dumps(event) + b"\n" for event in events)


def write_samples(folder: Path) -> None:
    """Write all the files, or none if one would replace a file with other contents."""
    events, vectors = jobs(), embeddings()
    table = "".join(",".join(map(str, row)) + "\n" for row in (events[0], *(e.values() for e in events)))
    files = {
        folder / "events.jsonl": (json_lines(events), f"{JOBS:,} jobs in a town, over {DAYS} days"),
        folder / "events.csv": (table.encode(), "the same jobs as a table"),
        folder / "documents.jsonl": (json_lines(vectors[:DOCUMENTS]), f"{DOCUMENTS:,} embeddings"),
        folder / "queries.jsonl": (json_lines(vectors[DOCUMENTS:]), f"{QUERIES:,} more, to search with"),
    }
    for path, (content, _) in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise ConfigError(f"{path} exists, so nothing was written; name another folder after --samples")
    folder.mkdir(parents=True, exist_ok=True)
    for path, (content, description) in files.items():
        path.write_bytes(content)
        print(f"{path}: {description}")
