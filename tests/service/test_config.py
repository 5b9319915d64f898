import re
from dataclasses import fields

import pytest

from stream_wkm.core.params import Params
from stream_wkm.formats.base import FormatOptions
from stream_wkm.service.config import Config, ConfigError
from stream_wkm.service.settings import ALL, FIELDS, KAFKA, MODEL
from tests.support import ROOT


@pytest.fixture
def read(tmp_path):
    def read(content, flags=None, environment=None):
        path = tmp_path / "config.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config(flags or {}, environment or {}, str(path))

    return read


def test_flags_beat_variables_beat_the_file_beat_defaults(read):
    config = read(
        "alpha: 1\nbeta: 0.1\nseed: 1", {"alpha": "3.5"}, {"STREAM_WKM_ALPHA": "2", "STREAM_WKM_BETA": "0.2"}
    )
    assert config.given(MODEL) == {"alpha": 3.5, "beta": 0.2, "seed": 1}
    assert config["n_clusters"] == 8


def test_every_parameter_and_format_option_is_a_setting():
    assert {setting.name for setting in MODEL} == {field.name for field in fields(Params)}
    assert {setting.name for setting in FIELDS} == {field.name for field in fields(FormatOptions)}
    assert all(s.default in (None, getattr(FormatOptions, s.name)) for s in FIELDS)


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("k: 5", "n_clusters", 5),
        ("Half-Life: 1e5", "half_life", 1e5),
        ("half_life: null", "half_life", None),
        ("labels: [no, on, 1.10]", "labels", ("no", "on", "1.10")),
        ("labels: 10, 20", "labels", (10, 20)),
        ("labels: [007, 8]", "labels", ("007", "8")),
        ("features: lat , lon", "features", ("lat", "lon")),
        ("features:\n- a,b\n- c", "features", ("a,b", "c")),
        ("init: [[0, 1], [2, -3]]", "init", ((0, 1), (2, -3))),
        ("init: '[[0,1],[2,-3.5]]'", "init", ((0, 1), (2, -3.5))),
        ("init: 0,1;2,3", "init", ((0, 1), (2, 3))),
        ("standardize: Yes", "standardize", True),
        ("delimiter: tab", "delimiter", "\t"),
        ("weight:", "weight", None),
        ("compression: none", "compression", "none"),
        ("sasl_mechanism: plain", "sasl_mechanism", "PLAIN"),
    ],
)
def test_values_are_read_as_people_type_them(read, line, name, value):
    assert read(line)[name] == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(read, encoding):
    assert read("name: café\r\nk: 4\r\n".encode(encoding))["name"] == "café"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k: 3\nhalflife: 5", "line 2: unknown key 'halflife'; did you mean 'half_life'"),
        ("k: 3\nn_clusters: 4", "line 2: n_clusters is set twice"),
        ("alpha: 0,5", "line 1: alpha is '0,5', expected a number"),
        ("alpha: nan", "expected a number"),
        ("balance: [soft]", "expected one value"),
        ("metrics_port: 70000", "from 0 to 65535"),
        ("init: {a: {b: 1}}", "nested too deeply"),
        ("features: {a: 1}", "expected a list, not a mapping"),
        ("shares: {a: 1, a: 2}", "names 'a' twice"),
        ("listen: localhost", "expected HOST:PORT"),
        ("shares: &a [*a]", "nested too deeply"),
        ("k:3", "a space after the colon"),
        ("k: 3\n\tseed: 1", "line 2: not valid YAML"),
        (b"name: caf\xe9", "not valid YAML in UTF-8"),
        pytest.param("#" * 2**21, "larger than 1 MiB", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_place(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


def test_a_secret_comes_from_the_environment_only(read):
    assert read("", environment={"STREAM_WKM_SASL_PASSWORD": "none"}).given(KAFKA) == {
        "sasl_password": "none"
    }
    with pytest.raises(ConfigError, match="set STREAM_WKM_SASL_PASSWORD") as error:
        read("sasl_password: hunter2")
    assert "hunter2" not in str(error.value)


def test_variables_from_kubernetes_are_ignored_but_a_typo_is_not():
    injected = {
        "STREAM_WKM_PORT": "tcp://127.0.0.1:9108",
        "STREAM_WKM_METRICS_PORT": "tcp://127.0.0.1:9108",
        "STREAM_WKM_SERVICE_PORT": "9108",
        "STREAM_WKM_SERVICE_HOST": "127.0.0.1",
    }
    config = Config({}, {**injected, "STREAM_WKM_HALFLIFE": "5"})
    assert config.given(ALL.values()) == {}
    assert config.warnings == ["STREAM_WKM_HALFLIFE is not a setting; did you mean STREAM_WKM_HALF_LIFE?"]


def test_the_example_file_is_valid_and_shows_the_real_defaults(read):
    given = read(re.sub(r"(?m)^# (\w+: )", r"\1", (ROOT / "config.yaml").read_text())).given(ALL.values())
    assert given.keys() >= ALL.keys() - {"token", *(setting.name for setting in KAFKA)}
    for name, value in given.items():
        assert ALL[name].default in (None, "", value), name
