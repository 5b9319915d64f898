"""Events, processes and outside programs for the tests of the daemon."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parent.parent
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    """Find a program. Without it a test is skipped, except in CI."""
    return shutil.which(program) or unavailable(f"{program} is not installed")


def points(n, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, 2)) + rng.choice([0, 0, 3, 6], (n, 1))).round(4)


def jsonl(n, seed=0):
    return b"".join(b'{"x":%r,"y":%r}\n' % (x, y) for x, y in points(n, seed).tolist())


def csv(n, seed=0):
    return b"x,y\n" + b"".join(b"%r,%r\n" % (x, y) for x, y in points(n, seed).tolist())


def clusters(output):
    return [json.loads(line)["cluster"] for line in output.splitlines()]


def eventually(condition, seconds=60, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def fetch(url, method="GET", body=None, headers=None):
    request = urllib.request.Request(url, body, headers or {}, method=method)
    try:
        with HTTP.open(request, timeout=120) as response:  # the first label may wait for kernels to compile
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def post(url, body, headers=None):
    return fetch(url, "POST", body, headers)


class Daemon(subprocess.Popen):
    """A stream-wkm process with pipes for its input and output."""

    def __init__(self, arguments, module="stream_wkm", **options):
        descriptor, self._log = tempfile.mkstemp(".log", dir=Path.cwd())
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": descriptor, **options}
        super().__init__([sys.executable, "-m", module, *arguments], **options)
        os.close(descriptor)

    @property
    def log(self):
        return Path(self._log).read_text()

    @property
    def url(self):
        """Where it serves, given --metrics-port 0."""
        found = eventually(lambda: re.search(r"http://[\d.:]+", self.log) or self.poll() is not None)
        assert self.poll() is None, self.log
        return found[0]

    def send(self, data):
        self.stdin.write(data)
        self.stdin.flush()

    def metrics(self):
        """Each sample's value, by its name and then its labels' values."""
        families = text_string_to_metric_families(fetch(f"{self.url}/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return {(s.name.removeprefix("stream_wkm_"), *s.labels.values()): s.value for s in samples}
