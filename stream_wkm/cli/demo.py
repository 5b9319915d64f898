"""The demo command."""

import logging
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import orjson

from stream_wkm.cli import samples
from stream_wkm.service.config import Config

CREW, NEWCOMER = ("ada", "ben", "cy", "dee"), "eve"
_BAR = 24  # characters at a load of 1
_MODES = (
    ("Plain k-means", "alpha", "0"),
    ("Soft balance, the default", "balance", "soft"),
    ("Exact balance", "balance", "exact"),
)
_DAY, _JOINING = "2026-03-25", "2026-03-25T08"  # a Wednesday of the last week, and a shift of it


class _Town:
    """Runs the sample jobs through `stream-wkm run`."""

    def __init__(self, folder: Path, arguments: Namespace) -> None:
        self.jobs, self._folder, self._arguments = samples.jobs(), folder, arguments

    def dispatch(self, part: slice = slice(None), crew: Sequence[str] = CREW, **flags: str) -> list[str]:
        """The worker of each job in this part of the stream."""
        from stream_wkm.cli.stream import run  # which --samples need not wait for

        folder = Path(tempfile.mkdtemp(dir=self._folder))
        events, labelled = folder / "events.jsonl", folder / "labelled.jsonl"
        events.write_bytes(samples.json_lines(self.jobs[part]))
        files = {"input": str(events), "output": str(labelled)}
        common = {"features": "lat,lon", "metric": "haversine", "shares": _roster(crew)}
        run(Config(files | common | flags, {}), self._arguments)
        return [orjson.loads(line)["cluster"] for line in labelled.read_bytes().splitlines()]

    def show_shifts(self, workers: Sequence[str], crew: Sequence[str] = CREW) -> None:
        shifts: dict[int, Counter[str]] = {start: Counter() for start in (0, 8, 16)}
        for job, worker in zip(self.jobs, workers, strict=True):
            if job["time"].startswith(_DAY):
                shifts[int(job["time"][11:13]) // 8 * 8][worker] += 1
        print(f"  {'shift':<12}", *(f"{name:>5}" for name in crew))
        for start, counts in shifts.items():
            print(f"  {start:02}:00-{start + 8:02}:00 ", *(f"{counts[name]:>5}" for name in crew))


def demo(config: Config, arguments: Namespace) -> None:
    if arguments.samples is not None:
        samples.write_samples(Path(arguments.samples))
        return
    logging.getLogger("stream_wkm").setLevel(logging.WARNING)
    print(f"{samples.JOBS:,} generated jobs in a town go to four workers, each job as it arrives:")
    print(f"  stream-wkm run events.jsonl --features lat,lon --metric haversine --shares {_roster(CREW)}")
    print("The first run after installing compiles its kernels, which takes a while.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        town = _Town(Path(folder), arguments)
        print("\n1. Even work. A load is a worker's jobs in the last two weeks, over a fair share (|).")
        for title, setting, value in _MODES:
            print(f"\n{title}: --{setting} {value}", flush=True)
            workers = town.dispatch(slice(None), CREW, **{setting: value})
            _show_loads(workers[samples.JOBS // 2 :])

        print("\n2. Even shifts. Demand moves around the town by the hour, as on this Wednesday.")
        print("\nJobs with --balance exact, which is even only in the long run:")
        town.show_shifts(workers)
        print("\nJobs with --balance exact --time time --window 8h:", flush=True)
        shifts = {"balance": "exact", "time": "time", "window": "8h"}
        town.show_shifts(town.dispatch(slice(None), CREW, **shifts))

        crew, state = (*CREW, NEWCOMER), str(Path(folder, "state"))
        print(f"\n3. A worker joins. At 08:00 the same model goes on with --shares {_roster(crew)}:\n")
        joins = sum(job["time"] < _JOINING for job in town.jobs)
        before = town.dispatch(slice(joins), CREW, checkpoint=state, **shifts)
        town.show_shifts(before + town.dispatch(slice(joins, None), crew, checkpoint=state), crew)
    print("\nTo try these yourself, write the files with: stream-wkm demo --samples")


def _roster(crew: Sequence[str]) -> str:
    return ",".join(f"{name}=1" for name in crew)


def _show_loads(workers: Sequence[str]) -> None:
    loads = {name: len(CREW) * workers.count(name) / len(workers) for name in CREW}
    for name, load in loads.items():
        bar = ("#" * round(load * _BAR)).ljust(int(2.4 * _BAR))
        print(f"  {name:<4} {bar[:_BAR]}|{bar[_BAR:]} {load:.2f}")
    print(f"  highest load {max(loads.values()):.2f}")
