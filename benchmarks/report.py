"""Timing, and Markdown tables that are printed as their rows come in."""

import argparse
import os
import time

from threadpoolctl import threadpool_limits


def seconds(work, repeats=3, clock=time.perf_counter):
    """The shortest of several runs."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def at_best_threads(work, repeats=3):
    times = []
    for threads in sorted({1, os.cpu_count()}):
        with threadpool_limits(threads):
            times.append(seconds(work, repeats))
    time.sleep(0.3)  # its threads spin for a while
    return min(times)


def table(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def span(loads):
    return f"{loads.min():.3f} to {loads.max():.3f}"


def run_parts(description, *parts):
    """Run these functions, or those that the command line names."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default=",".join(named))
    for name in parser.parse_args().only.split(","):
        named[name]()
