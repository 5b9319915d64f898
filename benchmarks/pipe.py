"""The whole process through a pipe, start-up included, beside a scikit-learn script.

Each run is `cat FILES | COMMAND | wc -l`. The peer reads JSON with orjson and CSV with pandas. It runs on one
thread, and also on all cores if a short trial favours that; the faster run counts.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.event_files import SHAPES, Shape, block

_REPEATS = 3  # of our own runs, which are short; the median counts
# Without buffers and cached bytecode, both sides would be slower than where they are really used.
ENVIRONMENT = {
    k: v for k, v in os.environ.items() if k not in ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
}
_WITH_BAD_LINES = ("flat", "csv")


class Input:
    """A block of events on disk, to be piped as often as a run needs."""

    def __init__(self, folder: Path, shape: Shape, bad: bool = False) -> None:
        header, lines = block(shape, bad)
        self._header, self._block = folder / "header", folder / ("bad" if bad else "clean")
        self._header.write_bytes(header)
        self._block.write_bytes(lines)
        self._header_lines, self._rejects = header.count(b"\n"), folder / "rejects"
        self.events, self.size = lines.count(b"\n"), len(lines)

    def time(self, command: list[str], blocks: int, threads: int | None = None) -> float:
        """Seconds for one run, which must account for every event."""
        source = shlex.join(["cat", str(self._header), *[str(self._block)] * blocks])
        limits = {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": str(threads)} if threads else {}
        self._rejects.write_bytes(b"")
        environment = ENVIRONMENT | limits | {"STREAM_WKM_REJECTS": str(self._rejects)}
        pipeline = ["bash", "-o", "pipefail", "-c", f"{source} | {shlex.join(command)} | wc -l"]
        start = time.perf_counter()
        run = subprocess.run(pipeline, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        found = int(run.stdout) - self._header_lines + self._rejects.read_bytes().count(b"\n")
        if run.returncode or found != blocks * self.events:
            sys.exit(f"{shlex.join(command)} gave {found:,} of {blocks * self.events:,} events\n{run.stderr}")
        return seconds


def compare(name: str, events: int, folder: Path, with_peer: bool) -> str:
    shape = SHAPES[name]
    features = ",".join(shape.features)
    ours = [sys.executable, "-m", "stream_wkm", "run", "-k", str(shape.k), "--features", features]
    peer = [
        sys.executable,
        str(Path(__file__).with_name("pipe_peer.py")),
        shape.format,
        str(shape.k),
        features,
    ]
    clean = Input(folder, shape)
    blocks = max(1, round(events * shape.scale / clean.events))
    total = blocks * clean.events
    inputs = [clean, Input(folder, shape, bad=True)] if name in _WITH_BAD_LINES else [clean]

    clean.time(ours, 1)  # compiles the kernels if they are not cached yet
    rounds = [[blocks * each.events / each.time(ours, blocks) for each in inputs] for _ in range(_REPEATS)]
    speed, *spoilt = map(statistics.median, zip(*rounds, strict=True))
    cells = [shape.title, shape.d, shape.k, f"{total:,}", round(clean.size / clean.events), f"{speed:,.0f}"]
    if with_peer:
        cores = os.cpu_count() or 1
        one, every = (clean.time(peer, 1, count) for count in (1, cores))
        counts = (1, cores) if every < 0.9 * one else (1,)
        peer_speed, threads = max((total / clean.time(peer, blocks, count), count) for count in counts)
        cells += [f"{peer_speed:,.0f} ({threads})", f"{speed / peer_speed:.1f}x"]
    else:
        cells += ["", ""]
    cells.append(f"{spoilt[0] / speed:.0%}" if spoilt else "")
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=5_000_000, help="in a run of flat events")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--no-peer", action="store_true", help="time stream-wkm alone")
    arguments = parser.parse_args()
    print(
        "| Input | d | k | Events | Bytes each | stream-wkm, events/s | Peer, events/s (threads) | Ratio"
        " | Speed kept with 1% bad lines |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.shapes:
            print(compare(name, arguments.events, Path(folder), not arguments.no_peer), flush=True)


if __name__ == "__main__":
    main()
