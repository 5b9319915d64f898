"""POST /label: single events beside FastAPI with scikit-learn, and large bodies beside the pipe."""

import argparse
import http.client
import itertools
import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import orjson

from benchmarks.report import row, table

CLIENTS, CLUSTERS, BODY_BYTES = 16, 32, 8 * 2**20
OURS = (sys.executable, "-m", "stream_wkm")


def make_events(features: list[str], n: int) -> list[bytes]:
    rng = np.random.default_rng(0)
    modes = rng.normal(0, 3, (CLUSTERS, len(features)))
    points = (modes[rng.integers(CLUSTERS, size=n)] + rng.normal(size=(n, len(features)))).round(3)
    return [orjson.dumps(dict(zip(features, point, strict=True))) + b"\n" for point in points.tolist()]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def server(command: list[str], port: int) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def cpu_seconds(process: subprocess.Popen) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def ask_singly(port: int, events: list[bytes], clients: int, seconds: float) -> list[float]:
    """Each client sends its next event once it has an answer. Return every request's wait."""
    head = b"POST /label HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    requests = itertools.cycle([head % len(event) + event for event in events])
    waits, sent, received = [], {}, {}
    with ExitStack() as stack, selectors.DefaultSelector() as selector:

        def send(client: socket.socket) -> None:
            sent[client], received[client] = time.perf_counter(), b""
            client.sendall(next(requests))

        for _ in range(clients):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(client, selectors.EVENT_READ)
            send(client)
        end = time.perf_counter() + seconds
        while selector.get_map():
            for key, _ in selector.select():
                client = key.fileobj
                received[client] += client.recv(65536) or sys.exit("the server closed a connection")
                if received[client].endswith(b"}\n"):
                    assert b'"cluster":' in received[client], received[client]
                    waits.append((now := time.perf_counter()) - sent[client])
                    send(client) if now < end else selector.unregister(client)
    return waits


def single_events(folder: str, seconds: float) -> None:
    features = [f"f{j}" for j in range(16)]
    events, names = make_events(features, 20_000), ",".join(features)
    columns = ("Requests a second", "Median", "p99", "Server CPU a request", "Ratio of rates")
    table(f"One event a request, {CLIENTS} keep-alive clients, d = 16, k = {CLUSTERS}", "Server", *columns)
    for mode, call in (("run", "partial_fit"), ("predict", "predict")):
        peer_rate = None
        for title in (f"FastAPI, `{call}`", f"`{mode} --listen`"):
            port = free_port()
            if peer_rate is None:
                command = [
                    sys.executable,
                    "-m",
                    "benchmarks.listen_peer",
                    mode,
                    str(port),
                    str(CLUSTERS),
                    names,
                ]
            else:
                model = ["-k", str(CLUSTERS), "--features", names] if mode == "run" else []
                command = [*OURS, mode, "-q", *model, "--checkpoint", folder, "--listen", f"127.0.0.1:{port}"]
            with server(command, port) as process:
                for _ in range(2):  # the first may wait for kernels to compile
                    ask_singly(port, events, CLIENTS, 0.5)
                began, cpu = time.perf_counter(), cpu_seconds(process)
                waits = ask_singly(port, events, CLIENTS, seconds)
                rate, cpu = len(waits) / (time.perf_counter() - began), cpu_seconds(process) - cpu
            peer_rate = peer_rate or rate
            spread = (f"{1e3 * wait:.1f} ms" for wait in np.percentile(waits, [50, 99]))
            row(
                title, f"{rate:,.0f}", *spread, f"{1e6 * cpu / len(waits):.0f} µs", f"{rate / peer_rate:.1f}×"
            )


def post_bodies(port: int, body: bytes, times: int) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for _ in range(times):
        connection.request("POST", "/label", body)
        response, size = connection.getresponse(), 0
        while data := response.read1(1 << 20):
            size += len(data)
        assert response.status == 200 and size > len(body)  # noqa: PT018
    connection.close()


def pipe_bodies(process: subprocess.Popen, body: bytes, times: int) -> None:
    def send() -> None:
        for _ in range(times):
            process.stdin.write(body)

    left = times * body.count(b"\n")
    with ThreadPoolExecutor(1) as sender:
        sender.submit(send)
        while left:
            data = process.stdout.read(1 << 20) or sys.exit("the daemon ended early")
            left -= np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))


def best_rate(work, events: int, process: subprocess.Popen) -> tuple[float, float]:
    """Events a second, and the server's CPU seconds an event, in the best of four rounds."""
    rounds = []
    for _ in range(4):
        began, cpu = time.perf_counter(), cpu_seconds(process)
        work()
        rounds.append((events / (time.perf_counter() - began), (cpu_seconds(process) - cpu) / events))
    return max(rounds)


def large_bodies(times: int) -> None:
    table(
        f"Bodies of {BODY_BYTES >> 20} MiB, `run`, k = {CLUSTERS}",
        "d",
        "Transport",
        "Events a second",
        "Server CPU an event",
        "Of the pipe's rate",
    )
    for d in (2, 16):
        features = [f"f{j}" for j in range(d)]
        block = b"".join(make_events(features, 40_000))
        body = block * (BODY_BYTES // len(block))
        events = times * body.count(b"\n")
        command = [*OURS, "run", "-q", "-k", str(CLUSTERS), "--features", ",".join(features)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
            results = {"pipe": best_rate(lambda: pipe_bodies(process, body, times), events, process)}
        port = free_port()
        with (
            server([*command, "--listen", f"127.0.0.1:{port}"], port) as process,
            ThreadPoolExecutor(2) as pool,
        ):
            results["HTTP, one client"] = best_rate(lambda: post_bodies(port, body, times), events, process)
            results["HTTP, two clients"] = best_rate(
                lambda: list(pool.map(lambda _: post_bodies(port, body, times // 2), range(2))),
                events,
                process,
            )
        for title, (rate, cpu) in results.items():
            row(d, title, f"{rate:,.0f}", f"{1e9 * cpu:.0f} ns", f"{rate / results['pipe'][0]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="for each server, with single events")
    parser.add_argument("--bodies", type=int, default=10, help="in each round; an even number")
    parser.add_argument("--only", choices=("single", "large"))
    arguments = parser.parse_args()
    if arguments.only != "large":
        with tempfile.TemporaryDirectory() as folder:
            single_events(folder, arguments.seconds)
    if arguments.only != "single":
        large_bodies(arguments.bodies)


if __name__ == "__main__":
    main()
