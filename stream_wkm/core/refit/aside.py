"""A long refit, worked out on another thread while events go on, and applied at a fixed count of them."""

import os
from concurrent.futures import Future, wait

from stream_wkm.core.refit.refit import Occasion, Outcome, Refit
from stream_wkm.core.state import State
from stream_wkm.threads import in_background

#: The stream simply waits for a refit of less work than this, in the units of `Refit.pass_work`, and for
#: those that a model with fewer values than that in its centres needs at once, as at its start.
PAUSE, SMALL = 5e7, 8192
#: The refit is given the events that take 1 / DRAG of its work, and may slow them so many times.
DRAG, SLOWING = 5, 6


class Aside:
    """No label depends on when the work is done. After a load it is done again, from the same copy."""

    def __init__(self, copy: State, occasion: Occasion, ready: int) -> None:
        self.copy, self.occasion, self.ready = copy, occasion, ready
        self._refit = Refit(copy, occasion)
        self._future: Future[Outcome | None] | None = None
        self._process = 0

    @staticmethod
    def delay(refit: Refit) -> int:
        """The events that should pass while this refit is worked out, or 0 if it is short."""
        state, rows = refit.state, refit.state.parts.sample.terms[0]["filled"]
        short = refit.passes * refit.pass_work < PAUSE or (
            state.rule.centers.size < SMALL and not refit.optional
        )
        if short or state.space.function:  # which may not be safe to call from another thread
            return 0
        return int(refit.passes * rows / DRAG) + 1

    def _work(self) -> Future[Outcome | None]:
        if self._future is None or self._process != os.getpid():  # a thread does not survive a fork
            self._future, self._process = in_background(self._refit.outcome), os.getpid()
        return self._future

    def keep_pace(self, seconds: float) -> None:
        """Wait a little after events that took so many seconds, so that no one call waits for it all."""
        wait([self._work()], SLOWING * seconds)

    def outcome(self) -> Outcome | None:
        return self._work().result()
