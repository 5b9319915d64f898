"""Run a generator in a second thread, a bounded distance ahead of its consumer."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

#: Items made ahead. More evens out the pace of the two threads, and takes more memory.
DEPTH = 3


def read_ahead[T](items: Iterator[T], wanted: Callable[[], bool]) -> Generator[T]:
    """Yield every item, then raise what the source raised, if anything. Closing waits for the thread.

    While not `wanted`, each item is made in the caller's thread, when it is asked for.
    """
    thread = ThreadPoolExecutor(1, "read")
    ahead: deque[Future[T]] = deque()
    try:
        with suppress(StopIteration):
            while True:
                item = ahead.popleft().result() if ahead else next(items)
                while len(ahead) < DEPTH and wanted():
                    ahead.append(thread.submit(items.__next__))
                yield item
    finally:
        thread.shutdown(cancel_futures=True)
