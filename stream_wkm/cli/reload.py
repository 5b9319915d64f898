"""Reading the config file again, on SIGHUP. All of a change applies, or none of it."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from stream_wkm.cli import logs
from stream_wkm.core.params import ParamError
from stream_wkm.service.access import Access, read_access
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.job import Job
from stream_wkm.service.settings import ALL, FITTING, MODEL, RESUMING
from stream_wkm.transports.base import Sample, Transport

log = logging.getLogger(__name__)

#: Beside the model's settings, these take a new value, or mean nothing to a process that has started.
_FREE = {"log_format", "quiet", "verbose", "token_file", "resize", "start_from", *(s.name for s in FITTING)}


class Reloader:
    def __init__(self, config: Config, asked: threading.Event, transport: Transport, access: Access) -> None:
        self._config, self._asked, self._transport, self._access = config, asked, transport, access
        self._results = Counter(applied=0, refused=0)

    def update(self, job: Job) -> bool:
        """Reload if that was asked for. Return whether the model has something new to commit."""
        if not self._asked.is_set():
            return False
        self._asked.clear()
        config = self._config
        try:
            config = config.reread()
            self._apply(config, job)
        except (ConfigError, ParamError) as error:
            cause = f"{config.origin(error.name)} {error.problem}" if isinstance(error, ParamError) else error
            log.error("reload refused, so nothing has changed: %s", cause)
            self._results["refused"] += 1
            return False
        log.info("reloaded %s", config.path or config["token_file"])
        self._config = config
        self._results["applied"] += 1
        return not job.plan.frozen

    def _apply(self, config: Config, job: Job) -> None:
        if not (config.path or config["token_file"]):
            raise ConfigError("there is no config file to read; start with -c FILE")
        self._refuse_what_cannot_change(config, job)
        token = read_access(config, listening=self._access.host is not None).token
        if not job.plan.frozen:  # this step comes last of those that can fail
            plan = replace(job.plan, params=config.given(MODEL), resize=config["resize"])
            job.retune(plan, self._transport.retune)
        self._access.token = token
        if any(config[name] != self._config[name] for name in ("log_format", "quiet", "verbose")):
            logs.configure(config["name"], config["log_format"], config["quiet"], config["verbose"])
        for name in ALL:
            if config.every(name) != self._config.every(name) and len(config.every(name)) > 1:
                log.warning("%s changed in the file, but %s wins over it", name, config.origin(name))

    def _refuse_what_cannot_change(self, config: Config, job: Job) -> None:
        unused = (*MODEL, *RESUMING) if job.plan.frozen else MODEL
        for name in sorted(ALL.keys() - _FREE - {setting.name for setting in unused}):
            # A field that came from the checkpoint may be spelt out, or left out again.
            inherited = name in job.fields and config.every(name)[-1:] in ([], [job.fields[name]])
            if config[name] != self._config[name] and not inherited:
                raise ConfigError(f"{config.origin(name)} can change only at a restart")

    def samples(self) -> Iterable[Sample]:
        for result, count in self._results.items():
            yield Sample("reloads_total", "Reloads of the config file, by result.", count, {"result": result})
