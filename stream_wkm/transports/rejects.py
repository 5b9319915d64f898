"""How a rejected event is recorded."""

import base64
import json
from typing import Any

from stream_wkm.formats.base import Batch, Reject


def describe(batch: Batch, reject: Reject) -> dict[str, Any]:
    """Give a reject's position, reason and original text, as JSON values."""
    locate = batch.chunk.locate
    record: dict[str, Any] = {"position": locate(reject.line)} if locate else {batch.unit: int(reject.line)}
    record |= {"reason": reject.reason, "detail": reject.detail, "text": reject.text.decode(errors="replace")}
    if "\ufffd" in record["text"]:
        record["base64"] = base64.b64encode(reject.text).decode()
    return record


def reject_lines(batch: Batch) -> bytes:
    """One line of JSON for each reject of a batch. It is pure ASCII, so it is safe on a terminal."""
    return "".join(json.dumps(describe(batch, reject)) + "\n" for reject in batch.rejects).encode()
