"""The live page, in Chromium, against real daemons."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.kafka.broker import free_port
from tests.kafka.fleet import Fleet
from tests.kafka.pipeline import Pipeline
from tests.support import eventually, jsonl, points, require

MARKUP = "<img src=x onerror=alert(1)>"
RUN = "run -k 3 --features x,y -o out"
#: The elements whose text is cut off, or that reach beyond their card.
CUT_OFF = """[...document.querySelectorAll("section :is(strong, p, td, dd, text, .label)")].filter((node) => {
    const [box, card] = [node, node.closest("section")].map((each) => each.getBoundingClientRect());
    const clipped = !node.ownerSVGElement && node.scrollWidth > node.clientWidth + 1;
    return box.width && (clipped || box.left < card.left || box.right > card.right);
}).map((node) => node.textContent)"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require("chromium"), args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    yield page
    page.close()
    assert not errors


def column(page, name):
    names, cells = (page.locator(f"td{cell}").all_text_contents() for cell in (" .label", f".{name}"))
    return dict(zip(names, cells, strict=True))


def by_cluster(process, metric):
    return {key[1]: f"{value:.2f}" for key, value in process.metrics().items() if key[0] == metric}


def test_it_shows_the_roster_windows_rejects_and_outliers_and_keeps_markup_as_text(daemon, page):
    roster = {"ada": 2, MARKUP: 1, "cy": 1, "dee": 0}
    Path("config.yaml").write_text(json.dumps({"shares": roster, "name": MARKUP, "window": 1500}))
    process = daemon("run -c config.yaml --features x,y -o out --metrics-port 0")
    bad = b'{"x":"n/a","y":1}\n' * 2 + b"{\n"
    process.send(jsonl(3999).replace(b"}", b',"note":"confidential"}') + bad + b'{"x":-9999,"y":0}\n')
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(process.url)
    expect(page.locator("#window")).to_contain_text("events 3,001 to 4,500, with 1,000 so far")
    expect(page.locator("#map path")).to_have_count(3)
    expect(page.locator("#state")).to_have_text("running")
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#outliers strong")).to_have_text("1")
    expect(page.locator("tr", has_text="dee")).to_contain_text("paused")
    assert page.locator("#rejects dl div").all_text_contents() == ["not_a_number2", "malformed1"]
    loads = by_cluster(process, "cluster_load")
    assert column(page, "load") == loads | {"dee": "–"}
    assert column(page, "open") == by_cluster(process, "cluster_open_window_load") | {"dee": "–"}
    assert column(page, "last") == by_cluster(process, "cluster_window_load") | {"dee": "–"}
    assert loads[page.locator("#imbalance p").text_content().removeprefix("busiest: ")] == max(loads.values())
    assert page.locator("img").count() == 0
    assert "confidential" not in page.content()
    assert all(url.startswith(process.url) for url in requests)


def test_a_map_has_north_up_stays_whole_across_longitude_180_and_fits_a_phone(daemon, page):
    names = [f"north-eastern-distribution-centre-{n}" for n in range(3)]
    towns = np.array([[-16, 178], [-20, 179], [-18, -177]])[np.arange(3000) % 3]
    places = towns + np.random.default_rng(0).normal(0, 0.2, towns.shape)
    process = daemon(
        "run --features pickup_lat,pickup_lon --metric haversine -k 3 -o out --metrics-port 0",
        f"--labels={','.join(names)}",
    )
    process.send(b"".join(b'{"pickup_lat":%f,"pickup_lon":%f}\n' % tuple(place) for place in places))
    page.goto(process.url)
    expect(page.locator("#map path")).to_have_count(3)
    assert page.locator("#across, #up").all_text_contents() == ["pickup_lon", "pickup_lat"]
    assert {"179", "180", "-179"} <= set(page.locator("#map .across").all_text_contents())
    eventually(lambda: len(Path("out").read_bytes().splitlines()) == 3000)
    labels = [json.loads(line)["cluster"] for line in Path("out").read_bytes().splitlines()[-3:]]
    dots = page.locator("#map circle").evaluate_all(
        "dots => dots.map((dot) => [dot.textContent, [dot.cx.baseVal.value, dot.cy.baseVal.value]])"
    )
    north, south, east = (np.array(dict(dots)[label]) for label in labels)
    assert (east - north) / (east - north)[0] == pytest.approx([1, 0.42], abs=0.03)
    assert (south - north) / (east - north)[0] == pytest.approx([0.2, 0.84], abs=0.03)

    def inflate(route):
        live = route.fetch().json()
        live["rejects"] = {"malformed": 98_765_432_109_876}
        live["events"] = live["model"]["outliers"] = 123_456_789_012_345
        route.fulfill(json=live)

    page.route("**/live.json", inflate)
    expect(page.locator("#rejects strong")).to_have_text("98,765,432,109,876")
    for width in (1280, 920, 320):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_timeout(100)
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert list(column(page, "load")) == names
        assert len(set(page.locator("#map .caption").all_text_contents())) == 3
    page.unroute_all(behavior="ignoreErrors")


def test_a_frozen_or_stopped_daemon_is_stale_and_a_new_run_clears_the_old_figures(daemon, page):
    port = f"--metrics-port={free_port()}"
    process = daemon(f"{RUN} --name first {port}")
    process.send(jsonl(2000))
    page.goto(process.url)
    expect(page.locator("#map circle")).to_have_count(3)
    for number, state in ((signal.SIGSTOP, "stale"), (signal.SIGCONT, "running"), (signal.SIGTERM, "stale")):
        process.send_signal(number)
        expect(page.locator("#state")).to_have_text(state)
        assert page.locator("#notice").is_visible() == (state == "stale")
    expect(page.locator("#notice")).to_contain_text("out of date")
    process.wait(30)
    daemon(f"run -k 2 --features x,y --name second {port}")
    expect(page.locator("#name")).to_have_text("second")
    assert page.locator("#imbalance strong, #distortion strong").all_text_contents() == ["–", "–"]
    assert page.locator("#map circle, #map path").count() == 0
    assert page.locator("tbody tr").count() <= 2


def test_predict_shows_the_loads_of_what_it_labels_now(cli, daemon, page):
    Path("in.jsonl").write_bytes(jsonl(5000))
    cli("run in.jsonl -k 3 --features x,y --balance exact --checkpoint state")
    process = daemon("predict --checkpoint state -o out --metrics-port 0 --extra-fields distance")
    page.goto(process.url)
    expect(page.locator("#convergence")).to_have_text("not learning")
    expect(page.locator("#imbalance strong")).to_have_text("–")
    process.send(b"".join(b'{"x":%f,"y":%f}\n' % (x + 50, y + 50) for x, y in points(500)))
    expect(page.locator("#imbalance strong")).to_have_text("3.00")
    eventually(lambda: len(Path("out").read_bytes().splitlines()) == 500)
    events = [json.loads(line) for line in Path("out").read_bytes().splitlines()]
    loads = dict.fromkeys("012", "0.00") | {str(events[0]["cluster"]): "3.00"}
    assert column(page, "load") == by_cluster(process, "cluster_load") == loads
    squares = np.mean([event["cluster_distance"] ** 2 for event in events])
    assert process.metrics()["distortion",] == pytest.approx(squares, rel=0.1)


def test_during_a_kafka_outage_the_figures_are_marked_as_old(broker, workdir, page):
    with Pipeline(broker) as pipeline:
        pipeline.feed(600)
        process = pipeline.start("--transaction-timeout 2 --session-timeout 2")
        page.goto(process.url)
        expect(page.locator("#map path")).to_have_count(3)
        pipeline.drain(process)
        broker.stop(signal.SIGKILL)
        try:
            expect(page.locator("#state")).to_have_text("not ready")
            expect(page.locator("#notice")).to_contain_text("from before that")
        finally:
            broker.start()
        expect(page.locator("#state")).to_have_text("running")
        expect(page.locator("#notice")).to_be_hidden()
        pipeline.feed(60)
        expect(page.locator("#rate p")).to_have_text("660 labelled")


def test_each_replica_shows_its_own_events_and_the_shared_model(broker, workdir, page):
    with Pipeline(broker, partitions=2) as pipeline:
        fleet = Fleet(pipeline)
        fleet.add(2)
        pipeline.feed(2000)
        fleet.await_learnt(2000)
        seen = []
        for replica in fleet.replicas:
            page.goto(replica.url)
            expect(page.locator("#map path")).to_have_count(3)
            own = replica.metrics()["events_total",]
            assert 0 < own < 2000
            expect(page.locator("#rate p")).to_have_text(f"{own:,.0f} labelled")
            seen.append((column(page, "load"), by_cluster(replica, "cluster_load")))
        assert seen == [(seen[0][0],) * 2] * 2
