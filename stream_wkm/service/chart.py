"""The live page's picture of a model: its centres and, for two features, their territories."""

import logging
import time
from concurrent.futures import Future
from typing import Any

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.territories import FOR_SCREENS, territories
from stream_wkm.territories.frame import Frame
from stream_wkm.threads import in_background

log = logging.getLogger(__name__)

#: The first centres are the first events themselves, so centres are shown only once they are averages.
EVENTS_BEFORE_CENTERS, EVENTS_PER_CENTER = 256, 10
#: The share of one core that drawing may take. More keeps the picture fresher, at the stream's expense.
DUTY = 0.05
#: More would be too small to see, and take seconds to trace.
MAX_TERRITORIES = 256
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds
_MARGIN, _TRIM = 0.05, 0.005
_UNITS = 4096  # along each side of the picture


class Chart:
    """Drawn on another thread, from a copy of the model, and only while someone has the page open."""

    def __init__(self) -> None:
        self._picture: dict[str, Any] | None = None
        self._drawing: Future[dict[str, Any] | None] | None = None
        self._wanted = False
        self._due = 0.0

    def latest(self) -> dict[str, Any] | None:
        self._wanted = True
        drawing = self._drawing
        if drawing and drawing.done():
            self._picture = drawing.result()
        return self._picture

    def offer(self, model: Model) -> None:
        """Called between batches, when the model holds still."""
        if self._wanted and time.monotonic() >= self._due and (not self._drawing or self._drawing.done()):
            self.latest()
            self._wanted, began = False, time.thread_time()
            copy = Model.restore(*model.export(whole=False))
            sample = model.sample()[0] if len(model.features) == 2 else None
            self._drawing = in_background(self._draw, copy, sample, time.thread_time() - began)

    def _draw(self, model: Model, sample: np.ndarray | None, copying: float) -> dict[str, Any] | None:
        try:
            picture = _picture(model, sample)
        except Exception:  # a picture is never worth the stream
            log.exception("cannot draw the live page's picture")
            self._due = time.monotonic() + _LONGEST_PAUSE
            return None
        pause = min(max((copying + time.thread_time()) / DUTY, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        self._due = time.monotonic() + pause
        return picture


def _picture(model: Model, sample: np.ndarray | None) -> dict[str, Any] | None:
    status = model.status()
    if model.events < max(EVENTS_BEFORE_CENTERS, EVENTS_PER_CENTER * len(status.names)):
        return None
    flat = sample is not None
    frame = Frame.around(model, _MARGIN, _TRIM, sample) if flat else Frame.around(model, 3 * _MARGIN)

    def path(ring: np.ndarray) -> str:
        units = np.round((ring - frame.low) / (frame.high - frame.low) * _UNITS).astype(int)
        return f"M{' '.join(map(str, units[:-1].ravel().tolist()))}Z"

    areas = territories(model, frame, FOR_SCREENS) if flat and len(status.names) <= MAX_TERRITORIES else {}
    return {
        "axes": [
            {"feature": str(status.features[column]), "low": low, "high": high}
            for column, low, high in zip(frame.columns, frame.low.tolist(), frame.high.tolist(), strict=True)
        ],
        "dimensions": len(status.features),
        "globe": frame.globe,
        "units": _UNITS,
        "clusters": [
            {
                "number": number,
                "center": center,
                "territory": "".join(path(ring) for polygon in areas.get(number, ()) for ring in polygon),
            }
            for number, center in zip(status.numbers, frame.places(status.centers).tolist(), strict=True)
        ],
    }
