import json
import resource
import socket
import subprocess
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

import pytest

from stream_wkm import checkpoint
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.service.http import serving
from stream_wkm.service.live import live_json
from stream_wkm.service.monitor import Monitor
from tests.support import eventually, fetch, jsonl, points, post, require

RUN = "run -k 2 --features x,y --output out --metrics-port 0"


def test_metrics_describe_the_run_and_satisfy_promtool(daemon):
    odd = 'a"}\\\nb'
    process = daemon(f"{RUN} --name east --checkpoint state --checkpoint-interval 0 --labels", f"{odd},c")
    assert process.url.startswith("http://127.0.0.1:")
    process.send(b'{"x":1}\n'.join([jsonl(3000), jsonl(2000)]))
    eventually(lambda: process.metrics().get(("model_events", "east")) == 5000)
    eventually(lambda: checkpoint.load("state").model.events == 5000)
    metrics, status = process.metrics(), checkpoint.load("state").model.status()
    assert metrics["events_total", "east"] == 5000
    assert [value for key, value in metrics.items() if key[0] == "rejects_total" and value] == [1]
    assert metrics["imbalance", "east"] == status.imbalance
    assert metrics["cluster_share", odd, "east"] == status.shares[0]
    assert metrics["cluster_scaling_factor", "c", "east"] == status.scaling_factors[1]
    assert metrics["batch_latency_seconds_bucket", "+Inf", "east"] >= 1
    assert metrics["last_checkpoint_timestamp_seconds", "east"] == pytest.approx(
        Path("out").stat().st_mtime, abs=60
    )
    text = fetch(f"{process.url}/metrics")[1]
    subprocess.run([require("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_an_unreachable_target_gets_a_log_line_and_a_metric(daemon):
    process = daemon(f"{RUN} -k 8 --weight w --balance exact")
    process.send(jsonl(5000).replace(b"}", b',"w":1}'))
    eventually(lambda: process.metrics().get(("model_events",)) == 5000)
    assert process.metrics()["target_unreachable",] == 0
    process.send(b'{"x":0,"y":0,"w":1e6}\n' + jsonl(600).replace(b"}", b',"w":1}'))
    eventually(lambda: process.metrics()["target_unreachable",] == 1)
    assert "cannot be met" in process.log


def test_predict_shows_the_loads_of_what_it_labels_and_weighs_them_if_asked(cli, daemon):
    Path("in").write_bytes(b'{"x":0,"y":0,"w":1}\n{"x":9,"y":9,"w":1}\n' * 200)
    cli("run in -k 2 --features x,y --weight w --checkpoint state")
    assert cli("predict in --checkpoint state --weight absent").stdout.count("cluster") == 400
    process = daemon("predict --checkpoint state --weight w --listen 0")
    post(f"{process.url}/label", b'{"x":0,"y":0,"w":3}\n{"x":9,"y":9,"w":1}\n' * 200)
    eventually(lambda: process.metrics()["imbalance",] == pytest.approx(1.5))


def test_probes_follow_the_loop_and_nothing_else_answers():
    monitor = Monitor()
    with serving("127.0.0.1", 0, monitor, list) as url:
        codes = {
            path: fetch(url + path)[0] for path in ("healthz", "readyz", "metrics", "live.json", "http.py")
        }
        assert codes == {"healthz": 200, "readyz": 503, "metrics": 200, "live.json": 200, "http.py": 404}
        with monitor.watching(Model(Params())):
            assert [fetch(url + path)[0] for path in ("readyz", "metrics", "live.json")] == [200] * 3
        assert fetch(url + "readyz")[0] == 503
        assert fetch(url, "POST")[0] == 405


def test_idle_clients_cannot_take_the_daemons_descriptors(daemon):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    process = daemon(f"{RUN} --checkpoint state --checkpoint-interval 0", preexec_fn=limit)
    address = "127.0.0.1", int(process.url.rpartition(":")[2])
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(address))
        process.send(jsonl(100))
        eventually(lambda: process.metrics()["committed_events_total",] == 100)
        assert checkpoint.load("state").model.events == 100
        assert fetch(f"{process.url}/readyz")[0] == 200


def test_a_port_in_use_is_named(cli):
    Path("in").write_bytes(jsonl(1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "choose another --metrics-port" in cli(f"run in --metrics-port {port}", code=1).stderr


def test_the_live_figures_show_no_centre_while_it_is_a_raw_event(monkeypatch):
    def at_once(function, *arguments):
        (done := Future()).set_result(function(*arguments))
        return done

    monkeypatch.setattr("stream_wkm.service.chart.in_background", at_once)

    def chart(model):
        monitor = Monitor()
        with monitor.watching(model):
            live_json(monitor)  # as when someone opens the page
            monitor.refresh()
            return json.loads(live_json(monitor))["chart"]

    X = points(3000)
    model = Model(Params(n_clusters=3), ["x", "y"])
    model.learn(X[:3])
    assert chart(model) is None
    model.learn(X[3:])
    assert len(chart(model)["clusters"]) == 3
