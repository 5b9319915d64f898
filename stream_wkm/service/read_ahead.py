"""Run a generator in a second thread, a bounded distance ahead of its consumer."""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

DEPTH = 2


def read_ahead[T](items: Iterator[T]) -> Generator[T]:
    """Yield every item, then raise what the source raised, if anything. Closing waits for the thread."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(DEPTH)  # (False, item), and last (True, error or None)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((False, item))
                if abandoned.is_set():
                    break
        except BaseException as error:
            ready.put((True, error))
        else:
            ready.put((True, None))

    threading.Thread(target=produce, name="read", daemon=True).start()
    ended = False
    try:
        while not ended:
            ended, value = ready.get()
            if not ended:
                yield value
            elif value:
                raise value
    finally:
        abandoned.set()
        while not ended:
            ended, _ = ready.get()
