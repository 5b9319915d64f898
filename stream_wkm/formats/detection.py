"""Tell JSON Lines from CSV, and find where the events start."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from stream_wkm.formats.base import MAX_EVENT_BYTES, MAX_TITLE_LINES, FormatOptions, InputError
from stream_wkm.formats.csv_header import Columns, HeaderSearch
from stream_wkm.formats.framing import Lines

_JSON = re.compile(rb'\s*(\{|\[\s*($|[-0-9"{[]|null\b))')
# Only so that the message can name the cause.
_NOT_TEXT = {
    rb"\xff\xfe|\xfe\xff|([^\0]\0){2}|(\0[^\0]){2}": "UTF-16 text; pass --encoding utf-16, or save as UTF-8",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a spreadsheet or zip file, such as .xlsx or .npz; save it as CSV",
    rb"PAR1|ARROW1|\xff{4}|\x93NUMPY": "Parquet, Arrow or .npy, which must be a file, not piped or packed",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|7z\xbc\xaf": "compressed; pipe it through its unpacker",
    rb"(?s)\0\0(?!\0{3})...": "framed for a schema registry; read its Kafka topic with --schema-registry",
    rb"Obj\x01|SQLite format|\x89HDF": "an Avro, SQLite or HDF5 file; export it as CSV or Parquet",
}

log = logging.getLogger("stream_wkm")


class Start(NamedTuple):
    lines: Lines  # from the first event on
    columns: Columns | None = None  # None for JSON Lines
    header: bytes = b""


def find_start(lines: Lines, options: FormatOptions, known: Sequence[str | int]) -> Start | None:
    """Look at the lines from the first that is not blank. None means that they do not tell yet."""
    for signature, what in _NOT_TEXT.items():
        if re.match(signature, lines.text[lines.start : min(lines.end, lines.start + 20)]):
            raise InputError(f"the input is {what}")
    if lines.start == lines.end:
        return None
    if options.format == "jsonl":
        return Start(lines)
    search = HeaderSearch(options, known)
    for line, rest in lines.each():
        if options.format == "auto" and _JSON.match(line):
            return Start(lines)
        if rest.start + len(line) - lines.start > MAX_EVENT_BYTES:
            raise InputError(f"no header or event ends within the limit of {MAX_EVENT_BYTES // 2**20} MiB")
        above = rest.line - lines.line
        if columns := search.take(line, rest.line):
            if columns.names is None:
                return Start(lines, columns)
            if above > search.header.count(b"\n"):
                log.info("the header is on line %d; the lines above it are left out", rest.line)
            return Start(rest.after_first(), columns, search.header)
        if above == MAX_TITLE_LINES:
            raise search.failure()
    if lines.final:
        raise search.failure()
    return None
