import logging
import os
from subprocess import CompletedProcess

import pytest

from stream_wkm.cli import main
from tests.support import Daemon

pytest_plugins = ["tests.kafka.fixtures"]

#: Each xdist worker that needs a broker starts its own, since some tests kill it. The tests that use one
#: mostly wait, so they run side by side, in groups of about equal length. Other files are in group 0.
BROKER_GROUPS = {
    "test_exactly_once": 1,
    "test_recovery": 1,
    "test_live_page": 1,
    "test_replicas": 2,
    "test_roster": 2,
    "test_stored": 2,
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(f"broker{BROKER_GROUPS.get(item.path.stem, 0)}"))


@pytest.fixture
def workdir(tmp_path, monkeypatch):
    """An empty current folder, and no settings from the environment."""
    monkeypatch.chdir(tmp_path)
    for variable in list(os.environ):
        if variable.startswith("STREAM_WKM_") and variable != "STREAM_WKM_DATA":
            monkeypatch.delenv(variable)
    return tmp_path


@pytest.fixture
def cli(workdir, capfd, monkeypatch):
    """Run a command in this process, which is far quicker than a new one, and check its exit code."""
    logger = logging.getLogger("stream_wkm")
    monkeypatch.setattr(logger, "handlers", [])

    def run(command, *more, code=0):
        capfd.readouterr()
        arguments = [*command.split(), *more]
        result = CompletedProcess(arguments, main(arguments), *capfd.readouterr())
        assert result.returncode == code, result.stderr
        return result

    yield run
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def daemon(workdir):
    """Start a command as a process of its own, which is killed at the end of the test."""
    started = []

    def start(command, *more, **options):
        started.append(Daemon([*command.split(), *more], **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
