"""Work on other threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from numba import config

#: Those that this process may run on, unless the variable NUMBA_NUM_THREADS says otherwise.
PROCESSORS: int = config.NUMBA_NUM_THREADS


def in_background[T](function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Unlike an executor's, this thread holds up no exit, and can start once the main thread has ended."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def side_by_side[T](function: Callable[[int], T], parts: int) -> list[T]:
    """The function's result for each of so many parts, in order, worked out on all processors."""
    waiting, results = iter(range(parts)), {}

    def work() -> None:
        for part in waiting:
            results[part] = function(part)

    others = [in_background(work) for _ in range(min(parts, PROCESSORS) - 1)]
    work()
    for other in others:
        other.result()
    return [results[part] for part in range(parts)]
