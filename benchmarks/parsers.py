"""The parser alone, on one core: the limit of the pipe, beside the libraries that could do its job."""

import argparse
import io
import os
from collections.abc import Callable
from time import process_time

import numpy as np
import orjson

from benchmarks.event_files import SHAPES, Shape, block
from benchmarks.report import row, seconds, table
from stream_wkm.core.labels import Labels
from stream_wkm.formats.base import Chunk, FormatOptions
from stream_wkm.formats.reader import open_format
from stream_wkm.transports.source import CHUNK_SIZE


def ours(
    shape: Shape, header: bytes, lines: bytes, render: bool, zone: str | None = None
) -> Callable[[], None]:
    reader = open_format(FormatOptions(tuple(shape.features), time="time"), range(shape.k), zone=zone)
    reader.parse(Chunk(header))
    chunks = [Chunk(lines[i : i + CHUNK_SIZE]) for i in range(0, len(lines), CHUNK_SIZE)]
    ids = np.random.default_rng(0).integers(shape.k, size=CHUNK_SIZE, dtype=np.int32)

    def work() -> None:
        for chunk in chunks:
            batch = reader.parse(chunk)
            if render:
                reader.render(batch, Labels(ids[: len(batch.points)]))

    return work


def measure(shape: Shape, repeats: int) -> str:
    os.environ["POLARS_MAX_THREADS"] = "1"
    import pandas as pd
    import polars as pl

    header, lines = block(shape)
    data, events = header + lines, lines.count(b"\n")
    libraries: dict[str, Callable[[], object]]
    if shape.format == "csv":
        libraries = {
            "pandas": lambda: pd.read_csv(io.BytesIO(data), usecols=shape.features),
            "polars": lambda: pl.read_csv(data, columns=shape.features),
        }
    else:
        split, schema = lines.splitlines(), pl.read_ndjson(data).schema
        wanted = {name: schema[name] for name in (feature.split(".")[0] for feature in shape.features)}
        libraries = {
            "orjson": lambda: sum(map(len, map(orjson.loads, split))),
            "polars": lambda: pl.read_ndjson(data, schema=wanted),
        }
    best, library = min((seconds(work, repeats, process_time), name) for name, work in libraries.items())
    parsing, both = (
        seconds(ours(shape, header, lines, render), repeats, process_time) for render in (False, True)
    )
    return (
        f"| {shape.title} | {events / parsing:,.0f} | {len(lines) / parsing / 1e6:,.0f}"
        f" | {events / both:,.0f} | {events / best:,.0f} ({library}) | {best / parsing:.1f}x |"
    )


def measure_times(repeats: int) -> None:
    shape = SHAPES["nested"]
    lines = block(shape)[1]
    table("Parsing nested JSON with its times", "Time", "Events/s")
    for title, text, zone in [
        ("Not read", lines, None),
        ("ISO 8601 in UTC", lines, "UTC"),
        ("ISO 8601 on a local clock", lines.replace(b'Z"', b'"'), "America/Chicago"),
    ]:
        taken = seconds(ours(shape, b"", text, False, zone), repeats, process_time)
        row(title, f"{lines.count(b'\n') / taken:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="passes over 10 MB of each shape")
    repeats = parser.parse_args().repeats
    print(
        "| Input | Parse, events/s | MB/s | Parse and write, events/s | Fastest library, parse only"
        " | Ratio |\n|---|--:|--:|--:|--:|--:|"
    )
    for shape in SHAPES.values():
        print(measure(shape, repeats), flush=True)
    measure_times(repeats)


if __name__ == "__main__":
    main()
