"""The timestamps of the output. Retention goes by them, so an old one can get a label deleted at once."""

import logging
import math
import time

from stream_wkm.transports.kafka.client import Messages
from stream_wkm.transports.kafka.cluster import Topic

log = logging.getLogger(__name__)

ORIGINAL = "stream-wkm.timestamp"
#: A message is to last this long, or half its topic's retention if that is shorter.
LEAST_LIFE_MS = 86_400_000
#: Kept clear of the broker's bounds on a timestamp, for the time in transit and a clock that is off.
LEEWAY = 0.9


class Stamper:
    """`mode` is that of --timestamps."""

    def __init__(self, mode: str) -> None:
        self._mode = mode
        self._logged = mode != "auto"

    def stamp(self, messages: Messages, name: str, topic: Topic) -> Messages:
        """Give the time of labelling to those messages that need it, and keep their own in a header."""
        now = round(1000 * time.time())
        earliest, latest = self._span(topic, now)
        if earliest <= min(messages.timestamps) and max(messages.timestamps) <= latest:
            return messages
        timestamps, headers = list(messages.timestamps), list(messages.headers)
        for row, timestamp in enumerate(timestamps):
            if not earliest <= timestamp <= latest:
                timestamps[row], own = now, headers[row] or []
                if all(key != ORIGINAL for key, _ in own):
                    headers[row] = [*own, (ORIGINAL, b"%d" % timestamp)]
        if not self._logged:
            self._logged = True
            log.info(
                "topic %s would soon delete, or refuse, some messages for their timestamps; they get the "
                "time of labelling, and keep their own in the header %s",
                name,
                ORIGINAL,
            )
        return messages._replace(timestamps=timestamps, headers=headers)

    def _span(self, topic: Topic, now: int) -> tuple[float, float]:
        """The timestamps that are kept. Below 1 there are none: clients take those to mean the present."""
        if self._mode == "now":
            return math.inf, -math.inf
        if self._mode == "input":
            return 0, math.inf
        age = topic.retention - min(LEAST_LIFE_MS, topic.retention / 2)
        return max(1, now - min(age, LEEWAY * topic.oldest)), now + LEEWAY * topic.newest
