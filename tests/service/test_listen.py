"""POST /label, on the real loop and server, in this process."""

import base64
import gzip
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from stream_wkm import WeightedKMeans, checkpoint
from stream_wkm.service.access import Access
from stream_wkm.service.http import labelling, server, serving
from stream_wkm.service.job import Plan
from stream_wkm.service.loop import Loop
from stream_wkm.service.monitor import Monitor
from stream_wkm.transports import bodies
from stream_wkm.transports.requests import RequestTransport
from tests.support import clusters, eventually, fetch, jsonl, points, post

EVENT = b'{"x":1,"y":2}'


class Service:
    def __init__(self, url, transport, stop):
        self.url, self.transport, self.stop = url, transport, stop
        self.port = int(url.rpartition(":")[2].strip("/"))

    def post(self, body, **headers):
        return post(f"{self.url}label", body, headers)

    def lines(self, body):
        status, answer = self.post(body)
        assert status == 200, answer
        return [json.loads(line) for line in answer.splitlines()]

    def begin(self, length, *headers):
        """Send the head of a request, and none of its body."""
        client = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        head = ["POST /label HTTP/1.1", "Host: localhost", f"Content-Length: {length}", *headers, "\r\n"]
        client.sendall("\r\n".join(head).encode())
        return client

    def wait_for_requests(self, count):
        eventually(lambda: next(iter(self.transport.samples())).value == count)


@contextmanager
def listening(token=None, params=None, **options):
    stop, monitor = threading.Event(), Monitor()
    transport = RequestTransport(None, 10, stop)
    plan = Plan({"n_clusters": 3, **(params or {})}, {"features": ("x", "y"), **options})
    with (
        serving("127.0.0.1", 0, monitor, transport.samples, Access(token, "127.0.0.1"), transport) as url,
        ThreadPoolExecutor(1) as thread,
    ):
        running = thread.submit(Loop(transport, plan, None, monitor).run, threading.Event())
        try:
            yield Service(url, transport, stop)
        finally:
            stop.set()
            running.result()


@pytest.fixture
def service():
    with listening() as service:
        yield service


def status_of(client):
    return int(client.recv(4096).split()[1])


def test_labels_are_the_librarys_however_the_events_are_cut_into_requests(service, monkeypatch):
    monkeypatch.setattr(bodies, "PIECE_BYTES", 5000)
    monkeypatch.setattr(bodies, "PIECE_LINES", 150)
    monkeypatch.setattr("stream_wkm.transports.requests.WORTH_A_THREAD", 3000)
    events = jsonl(6000).splitlines(keepends=True)
    answers = [service.post(b"".join(events[a:b]))[1] for a, b in ((0, 1), (1, 40), (40, 6000))]
    assert clusters("".join(answers)) == list(WeightedKMeans(n_clusters=3).learn_predict_many(points(6000)))


def test_each_line_gets_its_label_or_its_reject_in_order(service, monkeypatch):
    monkeypatch.setattr(bodies, "PIECE_LINES", 3)
    lines = [b"\xff", b'{"x":1,"y":2,"n":2}', b"", b'{"x":"n/a","y":2}', b'{"x":1e308,"y":0}']
    lines += [b'{"x":3,"y":4,"n":6}', b'{"y":1}']
    answers = service.lines(b"\xef\xbb\xbf" + b"\r\n".join(lines))
    assert [answer.get("n") or (answer["line"], answer["reason"]) for answer in answers] == [
        *[(1, "malformed"), 2, (4, "not_a_number")],
        *[(5, "out_of_range"), 6, (7, "missing")],
    ]
    assert answers[2]["text"].encode() == lines[3]


@pytest.mark.parametrize("body", [EVENT, b'{\n  "x": 1,\r\n  "y": 2\n}\n', b'{"x": 1,\n "y": 2}'])
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain"])
def test_one_event_gets_one_line_whatever_its_layout_and_content_type(service, body, kind):
    _, answer = service.post(body, **{"Content-Type": kind})
    assert [json.loads(line) for line in answer.splitlines()] == [{"x": 1, "y": 2, "cluster": 0}]


def test_the_elements_of_an_array_are_answered_as_lines(service):
    events = [{"x": 1, "y": 2, "id": 10**30}, {"x": "n/a", "y": 2}, {"x": 3, "y": 4, "id": 3}]
    answers = service.lines(json.dumps(events, indent=1).encode())
    assert [answer.get("id") or answer["line"] for answer in answers] == [10**30, 2, 3]


def test_clients_that_ask_at_once_each_get_their_own_answers(service):
    def ask(client):
        with closing(http.client.HTTPConnection("127.0.0.1", service.port)) as connection:
            for n in range(25):
                good = b'{"x":%d,"y":%d}\n' % (client, n)
                connection.request("POST", "/label", good + b'{"x":%d}\n' % client * (n % 2) + good)
                first, *rejects, last = map(json.loads, connection.getresponse().read().splitlines())
                assert (first["x"], first["y"]) == (last["x"], last["y"]) == (client, n)
                assert [(r["line"], r["text"]) for r in rejects] == [(2, f'{{"x":{client}}}')] * (n % 2)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(8)))


def test_no_first_request_can_stop_a_new_model(monkeypatch):
    monkeypatch.setattr("stream_wkm.transports.requests.WORTH_A_THREAD", 0)
    with listening(params={"metric": "haversine"}, features=("place",)) as service:
        assert service.lines(b'{"plcae":[1,2]}')[0]["reason"] == "missing"
        assert "haversine" in service.lines(b'{"place":[1,2,3]}')[0]["detail"]
        assert service.lines(b'{"place":[1,2]}')[0]["cluster"] == 0


def test_what_is_no_request_for_labels_is_told_so(service):
    assert service.post(b" \n")[0] == 400
    assert service.post(EVENT, **{"Content-Encoding": "gzip"})[0] == 400
    assert fetch(f"{service.url}label")[0] == 405
    assert 'stream_wkm_http_requests_total{code="405"} 1' in fetch(f"{service.url}metrics")[1]


def test_a_body_may_reach_the_limit_and_is_refused_unread_beyond_it(service):
    with service.begin(labelling.MAX_BODY + 1, "Expect: 100-continue") as client:
        assert status_of(client) == 413
    with service.begin(labelling.MAX_BODY, "Expect: 100-continue") as client:
        assert status_of(client) == 100
        client.sendall(EVENT.ljust(labelling.MAX_BODY))
        assert status_of(client) == 200
    packed = {"Content-Encoding": "gzip"}
    assert service.post(gzip.compress(EVENT), **packed)[0] == 200
    assert service.post(gzip.compress(EVENT.ljust(labelling.MAX_BODY + 1)), **packed)[0] == 413


@pytest.mark.parametrize(("length", "room"), [(len(EVENT), 10), (labelling.MAX_BODY, 8)])
def test_beyond_the_limits_of_concurrency_the_refusal_is_at_once(monkeypatch, length, room):
    monkeypatch.setattr("stream_wkm.service.http.LABELLING_CONNECTIONS", 20)
    with listening() as service:
        with ExitStack() as stack:
            for _ in range(room):
                stack.enter_context(service.begin(length))
            service.wait_for_requests(room)
            assert service.post(EVENT)[0] == 503
            assert fetch(f"{service.url}healthz")[0] == 200
        service.wait_for_requests(0)
        assert service.post(EVENT)[0] == 200


def test_silent_clients_make_room_for_others_but_a_request_under_way_keeps_its_place(monkeypatch):
    monkeypatch.setattr("stream_wkm.service.http.LABELLING_CONNECTIONS", 8)
    with listening() as service, ExitStack() as stack:
        slow = stack.enter_context(service.begin(len(EVENT)))
        service.wait_for_requests(1)
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(30)]
        assert service.post(EVENT)[0] == 200
        assert idle[0].recv(1) == b""
        slow.sendall(EVENT)
        assert status_of(slow) == 200


def test_a_client_that_stalls_is_let_go(monkeypatch):
    for module in (server, labelling):
        monkeypatch.setattr(module, "IDLE_SECONDS", 0.3)
    with listening() as service, socket.create_connection(("127.0.0.1", service.port), timeout=30) as silent:
        with service.begin(100) as stalled:
            assert status_of(stalled) == 408
        assert silent.recv(1) == b""
        body = b'{"x":1,"y":2,"pad":"%s"}\n' % (b"." * 1000) * 16_000
        with service.begin(len(body)) as deaf:
            deaf.sendall(body)
            assert deaf.recv(1)
            service.wait_for_requests(0)


def test_a_stop_finishes_the_requests_under_way_and_takes_no_more(service):
    with service.begin(len(EVENT)) as client:
        service.wait_for_requests(1)
        service.stop.set()
        assert service.post(EVENT) == (503, "the daemon is stopping\n")
        client.sendall(EVENT)
        assert status_of(client) == 200


def test_a_token_guards_labels_and_the_page_but_not_the_probes():
    bearer = {"Authorization": "Bearer sesame"}
    basic = {"Authorization": f"Basic {base64.b64encode(b'anyone:sesame').decode()}"}
    with listening("sesame") as service:
        for wrong in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Basic é"}):
            assert service.post(EVENT, **wrong)[0] == 401
            assert [fetch(service.url + path, headers=wrong)[0] for path in ("", "live.json")] == [401, 401]
        assert service.post(EVENT, **basic)[0] == 401  # which a browser would add by itself
        assert service.post(EVENT, **bearer)[0] == 200
        assert [fetch(service.url, headers=right)[0] for right in (bearer, basic)] == [200, 200]
        assert [fetch(service.url + path)[0] for path in ("healthz", "readyz", "metrics")] == [200] * 3


def test_no_page_from_another_site_can_teach_or_read_the_daemon(service):
    own, rebound = f"127.0.0.1:{service.port}", f"site.example:{service.port}"
    for origin in ("https://site.example", "null", "http://127.0.0.1:1"):
        assert service.post(EVENT, Origin=origin)[0] == 403
    assert service.post(EVENT, Origin=f"http://{rebound}", Host=rebound)[0] == 403
    assert fetch(f"{service.url}live.json", headers={"Host": rebound})[0] == 403
    assert "stream_wkm_events_total 0" in fetch(f"{service.url}metrics")[1]
    assert service.post(EVENT, Origin=f"http://{own}")[0] == 200


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--listen 0.0.0.0:0", "needs a token"),
        ("--listen 0 --token-file absent", "cannot read --token-file absent"),
        ("--listen 0 --token-file empty", "must hold one word"),
        ("--listen 0 empty", "do not go together"),
        ("--listen 0 --brokers 127.0.0.1:1", "do not go together"),
    ],
)
def test_a_mistake_in_the_flags_is_named_before_anything_is_served(cli, flags, message):
    Path("empty").write_text("\n")
    assert message in cli(f"run --features x,y {flags}", code=2).stderr


def test_the_command_learns_over_http_and_checkpoints_as_it_stops(daemon):
    Path("token").write_text("\ufeffsesame\r\n")
    process = daemon("run -k 3 --features x,y --checkpoint state --rejects bad --listen 0 --token-file token")
    url = f"{process.url}/label"
    assert post(url, EVENT)[0] == 401
    status, answer = post(url, jsonl(500) + b"{}", {"Authorization": "Bearer sesame"})
    assert (status, len(answer.splitlines())) == (200, 501)
    process.terminate()
    assert process.wait() == 0
    assert checkpoint.load("state").model.events == 500
    assert json.loads(Path("bad").read_text())["position"] == "request 1, line 501"
    assert "labelled 500 events" in process.log
