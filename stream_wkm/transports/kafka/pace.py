"""Telling the user, once, when the slower client is what keeps a daemon behind."""

import logging
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

#: The rate is measured over this long, and a lag that would take longer again to read is worth a word.
BEHIND_SECONDS = 10.0
#: kafka-python takes at least this long for a message. At far lower rates, the time goes elsewhere.
MESSAGE_SECONDS = 20e-6
CLIENTS_PART = 0.1


class Pace:
    def __init__(self, client: str) -> None:
        self._watching = client == "kafka-python"
        self._since, self._count = time.monotonic(), 0

    def note(self, count: int, lag: Callable[[], int]) -> None:
        """Count messages that were read."""
        self._count += count
        if not self._watching or (seconds := time.monotonic() - self._since) < BEHIND_SECONDS:
            return
        rate, behind = self._count / seconds, lag()
        if behind > rate * BEHIND_SECONDS and rate * MESSAGE_SECONDS > CLIENTS_PART:
            self._watching = False
            log.warning(
                "%s messages behind, at %s a second with kafka-python; confluent-kafka is many times faster: "
                "pip install 'stream-wkm[fast]'",
                f"{behind:,}",
                f"{rate:,.0f}",
            )
        self._since, self._count = time.monotonic(), 0
