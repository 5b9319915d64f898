"""The broker and the schema registry that all tests of a run share."""

import pytest

from tests.kafka import security
from tests.kafka.broker import Broker, missing_tools
from tests.kafka.registry import schema_registry
from tests.support import unavailable


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return tmp_path_factory.mktemp("certificates")


@pytest.fixture(scope="session")
def broker(tmp_path_factory, certificates):
    if reason := missing_tools():
        unavailable(reason)
    settings = security.broker_settings(certificates)
    with Broker(tmp_path_factory.mktemp("broker"), listeners=security.LISTENERS, settings=settings) as broker:
        security.add_scram_user(broker)
        yield broker


@pytest.fixture(scope="session")
def registry(broker, tmp_path_factory):
    with schema_registry(tmp_path_factory.mktemp("registry")) as url:
        yield url
