"""Event time, and the windows that it or the count of events marks off.

The clock shows the latest time seen, so a late event counts in the open window. A leap of more than a window
or a half-life is on trial until a different time bears it out, so one absurd timestamp changes nothing.
"""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from stream_wkm.core import durations
from stream_wkm.core.balance.backlog import Backlog
from stream_wkm.core.params import Label, Params
from stream_wkm.jit import kernel

log = logging.getLogger("stream_wkm")

NEVER = 2**62
#: After a leap, the clock goes back once so many more events have been far behind it than not.
TRUST = 16
PRIOR = 0.2  # the usual rate of events counts as this part of a window, beside the open one's own
LOGGED = durations.UNITS["m"]  # windows from this length on are logged as they close
LISTED = 24  # clusters in that line

_CLOCK = np.dtype(
    [
        ("timed", np.int64),  # whether events have times
        ("by_time", np.int64),  # whether windows go by them, and not by the count of events
        ("leap", np.int64),
        ("now", np.int64),  # -NEVER before the first event
        ("batch", np.int64),  # as the mini-batch opened
        ("trial", np.int64),  # the time of a leap that is on trial, or NEVER
        ("trust", np.int64),
        ("start", np.int64),  # of the open window
        ("first", np.int64),  # when the model began to see it: its start, unless it is the first
        ("end", np.int64),  # NEVER with no window
        ("count", np.int64),  # its events
        ("usual", float),  # events in a window
        ("closed", np.int64),  # windows so far
        ("last_count", np.int64),
        ("held_start", np.int64),  # of the window before a leap on trial
        ("held_first", np.int64),
        ("held_end", np.int64),  # 0 if none is held
        ("held_count", np.int64),
    ]
)
#: Per cluster: the weight given in the open window, the one before a leap, and the backlog of that. And the
#: load in the last window that closed.
_GIVEN = np.dtype([("open", float), ("held", float), ("held_backlog", float), ("last", float)])


class Window(NamedTuple):
    clock: np.ndarray  # (1,) _CLOCK
    given: np.ndarray  # (k,) _GIVEN


def new_window(k: int) -> Window:
    return Window(np.zeros(1, _CLOCK), np.zeros(k, _GIVEN))


@kernel
def advance(
    clocks: np.ndarray, times: np.ndarray, start: int, stop: int, events: int, left: np.ndarray
) -> int:
    """Take rows into the open window, and write how many more events each expects there into `left`.

    Returns the row at which it stopped: early if the window is over, or a time needs `Calendar.meet`.
    """
    clock = clocks[0]
    if not clock.timed and clock.end == NEVER:
        return stop
    for row in range(start, stop):
        remaining = float(clock.end - events - (row - start) - 1)
        if remaining < 0 and not clock.by_time:
            return row
        if clock.timed and times[row] != clock.trial:
            t = times[row]
            behind = t < clock.now - clock.leap
            strange = clock.trial != NEVER or t > clock.now + clock.leap or (behind and clock.trust <= 0)
            if strange or (clock.by_time and t >= clock.end):
                return row
            clock.now, clock.trust = max(clock.now, t), clock.trust + (-1 if behind else 1)
        clock.count += 1
        if clock.by_time:
            now, length = clock.now if clock.trial == NEVER else clock.trial, clock.end - clock.start
            seen = (now - clock.first) / length + (PRIOR if clock.usual else 0.01)
            remaining = (clock.count + PRIOR * clock.usual) / seen * (clock.end - now) / length
        left[row - start] = remaining
    return stop


class Calendar:
    """Opens and closes the windows."""

    def __init__(
        self, params: Params, window: Window, backlog: Backlog, targets: np.ndarray, names: Sequence[Label]
    ) -> None:
        self.params, self.targets, self.names = params, targets, names
        self._clocks, self.clock, self.given, self.backlog = (
            window.clock,
            window.clock[0],
            window.given,
            backlog,
        )
        self.length = durations.micros(params.window) if isinstance(params.window, str) else 0
        self.half_life = durations.micros(params.half_life) if isinstance(params.half_life, str) else 0
        self.timed = params.timed
        self.origin = durations.since_epoch(params.window_start or "00:00")

    def configure(self) -> None:
        self.clock["timed"], self.clock["by_time"] = self.params.timed, self.length > 0
        self.clock["leap"] = min(self.length or NEVER, self.half_life or NEVER) % NEVER

    def reset(self, events: int) -> None:
        """Begin again, under new settings."""
        clock, window = self.clock, self.params.window
        clock["now"], clock["batch"], clock["trial"], clock["end"] = -NEVER, -NEVER, NEVER, NEVER
        clock["closed"] = clock["held_end"] = 0
        clock["usual"] = self.backlog.terms["size"] = window if isinstance(window, int) else 0
        self._empty()
        if isinstance(window, int):
            self._open(events)

    def is_full(self, events: int) -> bool:
        """Whether a window that goes by the count of events has had them all."""
        return isinstance(self.params.window, int) and events >= self.clock["end"]

    def turn(self, at: int) -> None:
        """Close the open window, and open the one that holds this time or count of events."""
        self._close()
        self._open(at)

    def take(self, count: int, t: int, events: int) -> None:
        """Take in so many events at once, at one time, after the model's `events`."""
        if self.is_full(events):
            self.turn(events)
        left = np.zeros(1)
        if self.timed and t == -NEVER:  # they were labelled before times were needed
            return
        while not advance(self._clocks, np.array([t]), 0, 1, events, left):
            self.meet(t)
        self.clock["count"] += count - 1
        self.backlog.terms["left"] = left[0] if self.length else max(0, left[0] - count + 1)

    def meet(self, t: int) -> None:
        """Make way for an event that `advance` stopped at."""
        clock = self.clock
        if clock["trial"] != NEVER:
            self._judge(t)
        now, leap = int(clock["now"]), int(clock["leap"])
        if now == -NEVER or (t < now - leap and clock["trust"] <= 0):
            clock["now"], clock["batch"], clock["trust"] = t, t, TRUST
            if self.length:
                self._empty()
                self._open(t)
                clock["first"] = t
        elif t > now + leap:
            clock["trial"] = t
            if self.length and t >= clock["end"]:
                self._swap()
                self._empty()
                self._open(t)
        elif self.length and t >= clock["end"]:
            self.turn(t)

    def _judge(self, t: int) -> None:
        """The leap stands if this event is far ahead too. If not, its events were in the window before."""
        clock, given = self.clock, self.given
        leapt, clock["trial"] = clock["trial"], NEVER
        stands = t > clock["now"] + clock["leap"] and t >= leapt - clock["leap"]
        if stands:
            clock["now"], clock["trust"] = leapt, TRUST
        if not clock["held_end"]:
            return
        self._swap()
        if stands:
            self._close()
            self._swap()
        else:
            clock["count"] += clock["held_count"]
            given["open"] += given["held"]
            self.backlog.clusters["backlog"] += given["held_backlog"]
        clock["held_end"] = 0

    def _swap(self) -> None:
        """Exchange the open window with the one that is held."""
        clock, given, backlog = self.clock, self.given, self.backlog.clusters
        for name in ("start", "first", "end", "count"):
            clock[name], clock[f"held_{name}"] = clock[f"held_{name}"], clock[name]
        given["open"], given["held"] = given["held"].copy(), given["open"].copy()
        unsettled = self._unsettled()
        backlog["backlog"], given["held_backlog"] = (
            given["held_backlog"] - unsettled,
            backlog["backlog"] + unsettled,
        )

    def _unsettled(self) -> np.ndarray:
        """The open mini-batch's part in each backlog."""
        return self.backlog.clusters["taken"] - self.backlog.clusters["rate"] * self.backlog.terms[0]["flow"]

    def _empty(self) -> None:
        self.clock["count"], self.given["open"] = 0, 0.0
        if self.params.window:
            self.backlog.clusters["backlog"] = -self._unsettled()

    def _close(self) -> None:
        clock, given = self.clock, self.given
        given["last"] = given["open"] / (given["open"].sum() or 1.0) / self.targets
        clock["closed"], clock["last_count"] = clock["closed"] + 1, clock["count"]
        if self.length:
            whole = clock["count"] * self.length / max(clock["end"] - clock["first"], self.length / 20)
            events = whole if clock["closed"] == 1 else clock["count"]
            clock["usual"] += (events - clock["usual"]) / min(clock["closed"], 20)
            self.backlog.terms["size"] = clock["usual"]
        if self.length >= LOGGED and log.isEnabledFor(logging.INFO):
            self._log()
        self._empty()

    def _open(self, at: int) -> None:
        """Open the window that holds this time, or this count of events."""
        if not self.length:
            start = at - at % int(self.params.window or 1)
            end = start + int(self.params.window or 1)
        else:
            offset = self._offset(at)
            wall = at + offset - (at + offset - self.origin) % self.length
            start, end = wall - offset, wall + self.length - offset
            if self.length > durations.UNITS["h"]:  # keep to the wall clock when it changes
                start = min(at, wall - self._offset(wall, wall=True))
                end = max(at + 1, wall + self.length - self._offset(wall + self.length, wall=True))
        self.clock["start"], self.clock["first"], self.clock["end"] = start, start, end

    def _offset(self, t: int, wall: bool = False) -> int:
        """How far the wall clock is ahead of UTC, at a moment that is given by either."""
        if self.params.time_zone == "UTC":
            return 0
        zone, moment = ZoneInfo(self.params.time_zone), _moment(t)
        local = moment.replace(tzinfo=zone) if wall else moment.astimezone(zone)
        return (local.utcoffset() or 0 * durations.MICROSECOND) // durations.MICROSECOND

    def _log(self) -> None:
        end = _moment(int(self.clock["end"]))
        end = end if self.params.time_zone == "UTC" else end.astimezone(ZoneInfo(self.params.time_zone))
        loads = self.given["last"]
        shown = np.argsort(-loads, kind="stable")[:LISTED]
        listed = ", ".join(f"{self.names[i]} {loads[i]:.2f}" for i in shown)
        rest = f", and {len(loads) - LISTED:,} more down to {loads.min():.2f}" * (len(loads) > LISTED)
        events = f"{self.clock['count']:,}"
        log.info("window to %s closed: %s events, loads %s%s", f"{end:%F %R %Z}", events, listed, rest)


def _moment(t: int) -> datetime:
    """Within the years that datetime can hold in any zone."""
    seconds = min(max(t // 1_000_000, -62_000_000_000), 253_000_000_000)
    return datetime.fromtimestamp(0, UTC) + seconds * 1_000_000 * durations.MICROSECOND
