"""Opening a command's input and outputs, and summing up what went through them."""

import logging
import os
import stat
import threading
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from stream_wkm.cli.logs import counted
from stream_wkm.formats.base import InputError
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.transports.inputs import Input, TextInput
from stream_wkm.transports.sink import STDERR, STDOUT, Sink
from stream_wkm.transports.source import Source
from stream_wkm.transports.table_input import TableInput, require_pyarrow, table_kind

if TYPE_CHECKING:
    from stream_wkm.transports.table_sink import TableSink

log = logging.getLogger(__name__)

_TABLES = {".parquet": "Parquet", ".pq": "Parquet", ".arrow": "Arrow", ".feather": "Arrow", ".ipc": "Arrow"}
_NOT_WRITTEN = {".gz": "gzip", ".zst": "zstd", ".npy": None, ".xlsx": None}  # and what compresses them


class Files(NamedTuple):
    input: Input
    output: Sink | TableSink
    rejects: Sink


def open_sink(stack: ExitStack, config: Config, name: str, stop: threading.Event) -> Sink:
    path, suffix = config[name], _suffix(config[name])
    if packer := _NOT_WRITTEN.get(suffix):
        raise ConfigError(
            f"{config.origin(name)} {path} would not be compressed; drop the {suffix}, or use {packer}"
        )
    if suffix in _NOT_WRITTEN or suffix in _TABLES:
        raise ConfigError(
            f"{config.origin(name)} {path} would hold text, since this is no converter; drop the {suffix}"
        )
    try:
        return stack.enter_context(closing(Sink(path, STDOUT if name == "output" else STDERR, stop)))
    except OSError as error:
        raise ConfigError(f"cannot write {config.origin(name)} {path}: {error.strerror}") from None


def open_files(stack: ExitStack, config: Config, stop: threading.Event) -> Files:
    source = stack.enter_context(closing(Source(config["input"], config["encoding"])))
    kind = table_kind(source)
    events = TableInput(source, kind) if kind else TextInput(source)
    output: Sink | TableSink
    if kind and _suffix(config["output"]) in _TABLES:
        output = _open_table(stack, config)
    elif kind and not config["labels_only"]:
        raise ConfigError(
            f"{source.name} is {kind}; pass --output FILE.parquet or FILE.arrow, or --labels-only for text"
        )
    else:
        output = open_sink(stack, config, "output", stop)
    rejects = open_sink(stack, config, "rejects", stop)
    shared = isinstance(output, Sink) and os.path.samestat(output.stat, rejects.stat)
    if shared and (output.is_file or rejects.is_file):
        raise ConfigError(f"{output.name} cannot take both labelled and rejected events; name two files")
    if stat.S_ISREG(rejects.stat.st_mode) and os.path.samestat(rejects.stat, source.stat):
        raise ConfigError(f"{rejects.name} is also the input; write to another file")
    if source.is_terminal():
        log.info("reading events from the terminal; end with Ctrl-D")
    return Files(events, output, rejects)


def _open_table(stack: ExitStack, config: Config) -> TableSink:
    path = config["output"]
    require_pyarrow(f"writing {path}")
    from stream_wkm.transports.table_sink import TableSink

    try:
        return stack.enter_context(closing(TableSink(path, _TABLES[_suffix(path)])))
    except OSError as error:
        raise ConfigError(f"cannot write {config.origin('output')} {path}: {error.strerror}") from None


def _suffix(path: str | None) -> str:
    return Path(path or "").suffix.lower()


def report_rejects(rejects: Counter[str], place: str) -> None:
    if total := rejects.total():
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in rejects.most_common())
        log.warning("rejected %s (%s); see %s", counted(total, "event"), reasons, place)


def no_usable_event(source: Source, rejects: Counter[str]) -> InputError:
    cause = "every one was rejected" if rejects else "it is empty, or holds only a header"
    return InputError(f"{source.name} has no usable event: {cause}")
