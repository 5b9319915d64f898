"""SIGTERM and Ctrl-C as a request to stop, and SIGHUP as one to reload."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def requests(taken: bool) -> Iterator[tuple[threading.Event, threading.Event]]:
    """Give the events for stop and reload, which the signals set if `taken`. Else these act as usual."""
    stop, reload = threading.Event(), threading.Event()
    events = {signal.SIGTERM: stop, signal.SIGINT: stop, signal.SIGHUP: reload} if taken else {}
    previous = {number: signal.signal(number, _setter(event)) for number, event in events.items()}
    try:
        yield stop, reload
    finally:
        for number, handler in previous.items():
            # Supervisors such as timeout(1) signal twice, and the second must not spoil a clean exit.
            signal.signal(number, signal.SIG_IGN if stop.is_set() else handler)


def _setter(event: threading.Event) -> Callable[..., None]:
    def handle(*_: object) -> None:
        # The interrupted code may hold the event's lock, so setting it here could deadlock.
        thread = threading.Thread(target=event.set, daemon=True)
        thread.start()
        thread.join(0.1)

    return handle
