"""Keep a command from writing over what it reads, or over a daemon's files. It runs before any is open."""

import os
import stat
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from stream_wkm import checkpoint
from stream_wkm.checkpoint import CheckpointError
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.settings import ALL
from stream_wkm.transports.sink import STDOUT, Sink

_OUTPUTS = ("output", "rejects")
_STDIN = 0
_KAFKA_MARKER = "committed"  # the file in which a Kafka daemon names its last checkpoint

#: What a message calls a file, and its path or descriptor.
Place = tuple[str, str | int]


def guard(config: Config, arguments: Namespace) -> None:
    if arguments.command == "plot":
        outputs: list[Place] = [(f"--output {arguments.image}", arguments.image)]
        _spare_inputs(outputs, [("the checkpoint", arguments.path)])
    elif arguments.command in ("run", "predict", "fit"):
        _spare_inputs(list(_outputs(config)), list(_inputs(config)))
        _spare_daemon(config, arguments.command)


def _outputs(config: Config) -> Iterator[Place]:
    for name in _OUTPUTS:
        if (path := config[name]) not in (None, "-"):
            yield f"{config.origin(name)} {path}", path
        elif name == "output":
            yield "standard output", STDOUT


def _inputs(config: Config) -> Iterator[Place]:
    yield "the input", _STDIN if config["input"] in (None, "-") else config["input"]
    if config.path:
        yield "the config file", config.path
    for name, setting in ALL.items():
        if setting.metavar in ("FILE", "PATH", "DIR") and name not in ("input", *_OUTPUTS) and config[name]:
            yield f"read as {setting.flag}", config[name]
        elif name.endswith("_properties"):  # such as ssl.ca.location=FILE
            yield from ((f"read by {setting.flag}", pair.partition("=")[2]) for pair in config[name])


def _spare_inputs(outputs: list[Place], inputs: list[Place]) -> None:
    for output, written in outputs:
        for role, read in inputs:
            if _same_file(written, read):
                raise ConfigError(f"{output} is also {role}; write to another file")
            if isinstance(read, str) and _in_checkpoint_folder(written, Path(read)):
                raise ConfigError(f"{output} is a part of checkpoint {read}; write to another file")


def _same_file(one: str | int | Path, other: str | int | Path) -> bool:
    """By any name or link. A terminal or /dev/null may well be both read and written."""
    try:
        found = os.stat(one)
        return stat.S_ISREG(found.st_mode) and os.path.samestat(found, os.stat(other))
    except OSError:
        return False


def _in_checkpoint_folder(written: str | int, folder: Path) -> bool:
    """Whether this is one of the folder's own files, or would be taken for one."""
    with suppress(OSError):
        if isinstance(written, str):
            path = Path(written).resolve()
            if path.parent == folder.resolve() and _is_own(path.name):
                return True
        return any(_is_own(file.name) and _same_file(written, file) for file in folder.iterdir())
    return False


def _is_own(name: str) -> bool:
    return checkpoint.owns(name) or name == _KAFKA_MARKER


def _spare_daemon(config: Config, command: str) -> None:
    """Given a daemon's config file, another command would otherwise replace what the daemon has written."""
    if command == "run" and config["checkpoint"]:
        return  # with a checkpoint, a run replaces nothing
    replaced = [name for name in _OUTPUTS if config[name] and _has_content(config[name])]
    takes_model = command == "fit" and config["checkpoint"] and not config.is_flag("checkpoint")
    # A flag may name another checkpoint than the config file does, and leave the outputs as they are there.
    for path in config.every("checkpoint") if replaced or takes_model else ():
        position = _position_of_run(path)
        for name in replaced:
            if _holds(config[name], position.get(name)):
                raise CheckpointError(
                    f"{config[name]} belongs to the run that keeps checkpoint {path}, so it was "
                    f"left alone; choose another --{name}"
                )
        if position and takes_model and path == config["checkpoint"]:
            raise CheckpointError(
                f"{config.origin('checkpoint')} {path} holds the model of a run, so it was left alone; "
                f"choose another --checkpoint, or pass --checkpoint {path} to replace that model"
            )
    # These daemons only ever add to their rejects, and keep no record of that file.
    serves = any(config.every("brokers") + config.every("listen"))
    adds = command == "run" or config.is_flag("brokers") or config.is_flag("listen")
    if serves and not adds and "rejects" in replaced and not config.is_flag("rejects"):
        raise CheckpointError(
            f"{config.origin('rejects')} {config['rejects']} belongs to the daemon of these settings, so it "
            "was left alone; choose another --rejects"
        )


def _has_content(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _position_of_run(path: str | None) -> dict[str, Any]:
    """Empty unless `run` wrote the checkpoint. If it is unusable, a command that needs it will say so."""
    try:
        position = checkpoint.load(path).position if path else {}
    except CheckpointError:
        return {}
    return position if position.keys() - {"source"} else {}


def _holds(path: str, mark: dict[str, Any] | None) -> bool:
    with suppress(OSError), closing(Sink(path, STDOUT, threading.Event())) as sink:
        return sink.holds(mark)
    return False
