"""Work on other threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from numba import config

T = TypeVar("T")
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
