"""What the brokers will not take, as far as they have said or shown. It outlives every connection.

A limit on size may be hidden, or apply after compression, so only a refusal is certain. Each refusal leaves
the next attempt better off: either the message to blame is known, or less is sent at a time.
"""

import time

from stream_wkm.transports.base import Interrupted, TransportError
from stream_wkm.transports.kafka.client import LARGEST_MESSAGE
from stream_wkm.transports.kafka.cluster import Topic
from stream_wkm.transports.kafka.options import KafkaOptions

#: No broker's limit is lower, so below this a refusal has some other cause.
SMALLEST_LIMIT = 512
#: Work that takes this part of the transaction timeout is slow. The commit interval may take another half.
SLOW = 0.25
#: Slow work is expected for this many times its length. So at worst, its aborts waste one part in as many.
WARINESS = 20


class Limits:
    def __init__(self, options: KafkaOptions) -> None:
        #: The partition and offset of each input message whose output was refused.
        self.refused: set[tuple[int, int]] = set()
        self._options = options
        self._cap = self._ceiling = LARGEST_MESSAGE
        self._slow_until = 0.0

    @property
    def surprised(self) -> bool:
        """Something was refused that should have fitted."""
        return self._cap < LARGEST_MESSAGE

    def room(self, topic: Topic) -> int:
        """The size of a message that is expected to fit."""
        return min(topic.limit, self._cap)

    def ceiling(self, topic: Topic) -> int:
        """The size above which a message certainly does not fit."""
        if self._options.compression != "none":
            return LARGEST_MESSAGE
        return min(topic.limit if topic.described else LARGEST_MESSAGE, self._ceiling)

    def blame(self, partition: int, offset: int, size: int) -> Exception:
        """Note that the output of this message was refused when it was sent alone."""
        self.refused.add((partition, offset))
        self._ceiling = min(self._ceiling, size)
        name = f"{self._options.input_topic}[{partition}]@{offset}"
        return Interrupted(f"the broker refuses the {size:,} bytes of {name}, which will be rejected")

    def shrink(self, size: int) -> Exception:
        """Note that something of this size at most was refused."""
        self._cap = min(self._cap, size) // 2
        if self._cap < SMALLEST_LIMIT:
            topics = ", ".join(self._options.written_topics)
            return TransportError(f"even small messages are refused; raise max.message.bytes on {topics}")
        return Interrupted(f"the broker refuses a message's size, so {self._cap:,} bytes will be the most")

    @property
    def slow(self) -> bool:
        """Work has lately been too slow to do inside a transaction."""
        return time.monotonic() < self._slow_until

    def worked(self, seconds: float) -> None:
        if seconds > SLOW * self._options.transaction_timeout:
            self._slow_until = max(self._slow_until, time.monotonic() + WARINESS * seconds)
