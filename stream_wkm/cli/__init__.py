"""The command line: arguments, wiring and exit codes. Heavy modules load only once a command needs them."""

import importlib
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from stream_wkm.cli import logs, signals
from stream_wkm.cli.arguments import parse_arguments
from stream_wkm.cli.failures import USAGE, explain
from stream_wkm.core.params import ParamError
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.settings import ALL

log = logging.getLogger(__name__)

DONE, INTERRUPTED = 0, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    arguments = parse_arguments(argv)
    logs.configure()
    flags = {name: typed for name, typed in vars(arguments).items() if name in ALL and typed is not None}
    try:
        config = Config(flags, os.environ, getattr(arguments, "config", None))
        logs.configure(config["name"], config["log_format"], config["quiet"], config["verbose"])
        for warning in config.warnings:
            log.warning("%s", warning)
        with signals.requests(arguments.command in ("run", "predict")) as (arguments.stop, arguments.reload):
            from stream_wkm.cli.guard import guard

            guard(config, arguments)
            module, _, function = arguments.handler.partition(":")
            getattr(importlib.import_module(f"{__name__}.{module}"), function)(config, arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits
    except KeyboardInterrupt:
        return INTERRUPTED
    except ParamError as error:
        return _fail(USAGE, f"{config.origin(error.name)} {error.problem}")
    except ConfigError as error:
        return _fail(USAGE, str(error))
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they may hold all the memory that there is
        return _fail(*explain(error, arguments.command))
    return DONE


def _fail(code: int, message: str) -> int:
    log.error("%s", message)
    return code
