"""The daemon as a process: start-up, the wait for a lone event's label, pauses, memory and stopping."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import orjson

COMMAND = (sys.executable, "-m", "stream_wkm")
PEER_IMPORT = "from sklearn.cluster import MiniBatchKMeans"
DIMENSIONS, CLUSTERS, BLOCK = 16, 32, 100_000
FEATURES = [f"f{j}" for j in range(DIMENSIONS)]

Row = tuple[str, str]


def make_events() -> list[bytes]:
    rng = np.random.default_rng(0)
    modes = rng.normal(0, 3, (CLUSTERS, DIMENSIONS))
    points = (modes[rng.integers(CLUSTERS, size=BLOCK)] + rng.normal(size=(BLOCK, DIMENSIONS))).round(3)
    return [orjson.dumps(dict(zip(FEATURES, point, strict=True))) + b"\n" for point in points.tolist()]


class Daemon(subprocess.Popen):
    def __init__(self, *flags: str, **variables: str) -> None:
        command = [*COMMAND, "run", "-q", "-k", str(CLUSTERS), "--features", ",".join(FEATURES), *flags]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | variables)

    def send(self, data: bytes, times: int = 1) -> None:
        for _ in range(times):
            self.stdin.write(data)
        self.stdin.flush()

    def ask(self, event: bytes) -> float:
        """Seconds from sending one event to reading its label."""
        began = time.perf_counter()
        self.send(event)
        if b'"cluster"' not in self.stdout.readline():
            sys.exit("the daemon gave no label")
        return time.perf_counter() - began

    def flood(self, events: list[bytes], times: int = 1) -> float:
        """Send at full speed and read every label. Return the longest silence between two reads."""
        threading.Thread(target=self.send, args=(b"".join(events), times), daemon=True).start()
        left, longest, last = len(events) * times, 0.0, None
        while left:
            data = self.stdout.read1(1 << 20) or sys.exit("the daemon ended early")
            now = time.perf_counter()
            left, longest, last = left - data.count(b"\n"), max(longest, now - (last or now)), now
        return longest

    def memory(self) -> str:
        status = dict(
            line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines()
        )
        now, peak = (int(status[key].split()[0]) * 1024 / 1e6 for key in ("VmRSS", "VmHWM"))
        return f"{now:.0f} MB (peak {peak:.0f} MB)"


def first_label(event: bytes, **variables: str) -> float:
    began = time.perf_counter()
    with Daemon(**variables) as daemon:
        daemon.ask(event)
        return time.perf_counter() - began


def time_to_run(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def waits(daemon: Daemon, events: list[bytes]) -> str:
    seconds = []
    for event in events[:3000]:
        time.sleep(0.001)
        seconds.append(daemon.ask(event))
    return " / ".join(f"{1e3 * wait:.2f}" for wait in np.percentile(seconds[1:], [50, 99, 100])) + " ms"


def start(events: list[bytes], folder: str, size: int) -> Iterator[Row]:
    usage = statistics.median(time_to_run(*COMMAND, "run", "--help") for _ in range(5))
    yield "`--help`, median of 5", f"{usage:.2f} s"
    peer = statistics.median(time_to_run(sys.executable, "-c", PEER_IMPORT) for _ in range(5))
    yield "Importing scikit-learn's `MiniBatchKMeans`, median of 5", f"{peer:.2f} s"
    cold = first_label(events[0], NUMBA_CACHE_DIR=folder)
    yield "First label, first start ever", f"{cold:.1f} s, {cold / peer:.1f} times that import"
    warm = statistics.median(first_label(events[0], NUMBA_CACHE_DIR=folder) for _ in range(5))
    yield "First label, warm start, median of 5", f"{warm:.2f} s, {warm / peer:.1f} times that import"


def latency(events: list[bytes], folder: str, size: int) -> Iterator[Row]:
    with Daemon() as daemon:
        yield "Lone event, a new model's 2nd to 3,000th: median / p99 / longest", waits(daemon, events)
    often = ("--checkpoint", folder, "--checkpoint-interval", "0.05")
    for title, flags in (("no checkpoints", ()), ("20 checkpoints a second", often)):
        with Daemon(*flags) as daemon:
            daemon.flood(events, 3)
            yield f"Lone event, {title}: median / p99 / longest", waits(daemon, events)
            yield f"Longest pause at full speed, {title}", f"{1e3 * daemon.flood(events, 20):.0f} ms"
            began = time.perf_counter()
            daemon.terminate()
            daemon.wait()
            yield f"SIGTERM to exit, {title}", f"{time.perf_counter() - began:.2f} s"


def memory(events: list[bytes], folder: str, size: int) -> Iterator[Row]:
    with Daemon("--checkpoint", folder, "--metrics-port", "0") as daemon:
        sent = 0
        for blocks in (max(1, size // 10 // BLOCK), max(2, size // BLOCK)):
            daemon.flood(events, blocks - sent)
            sent = blocks
            yield f"Resident memory after {sent * BLOCK:,} events", daemon.memory()


def main() -> None:
    parts = {part.__name__: part for part in (start, latency, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000, help="length of the run for memory")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    events = make_events()
    with Daemon() as daemon:  # leaves the kernels compiled
        daemon.flood(events, 3)
    print(f"| JSON Lines through pipes, d = {DIMENSIONS}, k = {CLUSTERS} | Result |\n|---|---|")
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory() as folder:
            for title, result in parts[name](events, folder, arguments.events):
                print(f"| {title} | {result} |", flush=True)


if __name__ == "__main__":
    main()
