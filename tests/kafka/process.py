"""Daemons as real processes that start at once, being forked from one that has loaded everything."""

import multiprocessing.forkserver
import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from stream_wkm.checkpoint import Folder
from stream_wkm.cli import main
from stream_wkm.transports.kafka import confluent, kafka_python
from stream_wkm.transports.kafka.transport import KafkaTransport
from tests.support import ROOT, Daemon

PRODUCERS = (confluent.Producer, kafka_python.Producer)
#: The steps of a commit, as the methods after which a daemon can be made to die.
STEPS = {
    "sent": ([KafkaTransport], "write"),
    "flushed": ([KafkaTransport], "flush"),
    "checkpointed": ([Folder], "write"),
    "offsets-sent": (PRODUCERS, "send_offsets"),
    "committed": (PRODUCERS, "commit"),
    "pruned": ([Folder], "prune"),
}


class Forked:
    """Stands in for `Daemon`. With `crash`, it kills itself after that step of its first commit of events.

    `patch` replaces constants, named from the Kafka package down. With `slow`, learning takes that long.
    """

    log, url, metrics = Daemon.log, Daemon.url, Daemon.metrics

    def __init__(self, arguments, env=None, crash=None, patch=None, slow=0):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.kafka.preload"])
        with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):
            multiprocessing.forkserver.ensure_running()
        descriptor, self._log = tempfile.mkstemp(".log", dir=Path.cwd())
        os.close(descriptor)
        self._process = context.Process(
            target=_run, args=(arguments, env or {}, crash, patch or {}, slow, self._log)
        )
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running:\n{self.log}"
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, env, crash, patch, slow, log):
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.environ.update(env)
    for name, value in patch.items():
        mock.patch(f"stream_wkm.transports.kafka.{name}", value).start()
    if slow:
        _after(KafkaTransport, "labeller", lambda: time.sleep(slow))
        _after(Folder, "write", lambda: time.sleep(slow))
    if crash:
        written = []
        _after(KafkaTransport, "write", lambda: written.append(True))
        owners, name = STEPS[crash]
        for owner in owners:
            _after(owner, name, lambda: written and os.kill(os.getpid(), signal.SIGKILL))
    sys.exit(main(arguments))


def _after(owner, name, action):
    method = getattr(owner, name)

    def wrapped(*arguments, **keywords):
        result = method(*arguments, **keywords)
        action()
        return result

    setattr(owner, name, wrapped)
