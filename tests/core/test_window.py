import logging
import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from benchmarks import measures, streams
from stream_wkm import WeightedKMeans

HOUR = 3600
MONDAY = datetime(2026, 1, 5, tzinfo=UTC).timestamp()


def points(n):
    return np.random.default_rng(0).normal(size=(n, 2))


def learnt(hours, **options):
    model = WeightedKMeans(2, **{"window": "8h"} | options)
    model.learn_many(points(len(hours)), t=MONDAY + HOUR * np.array(hours, float))
    return model


def span(model):
    window = model.status().window
    return (window.start - MONDAY) / HOUR, (window.end - MONDAY) / HOUR


@pytest.mark.parametrize("options", [{"balance": "exact"}, {}, {"alpha": 0}, {"max_load": 1.5}])
def test_each_shift_is_even_in_every_mode(options):
    stream = streams.commuters(np.random.default_rng(0), days=120)
    shifts = stream.t.astype("datetime64[h]").astype(int) // 8
    busiest = {}
    for window in (None, "8h"):
        ids = WeightedKMeans(stream.k, window=window, **options).learn_predict_many(stream.X, t=stream.t)
        busiest[window] = np.median(measures.busiest(ids, stream.weights, shifts, stream.k))
    assert busiest["8h"] < 1.35 < 1.7 < busiest[None]


def test_a_window_of_events_is_even_by_weight_and_share():
    rng = np.random.default_rng(0)
    X, w = points(20_000), rng.uniform(0.5, 2, 20_000)
    model = WeightedKMeans(shares={"ada": 2, "ben": 1, "cy": 1}, window=200)
    labels = model.learn_predict_many(X, w)
    ada = ((labels == "ada") * w).reshape(-1, 200).sum(axis=1) / w.reshape(-1, 200).sum(axis=1)
    assert np.abs(ada[10:] - 0.5).max() < 0.04
    window = model.status().window
    assert (window.closed, window.last_events, window.open_events, window.start) == (100, 200, 0, 20_000)
    assert window.last_loads[0] == pytest.approx(2 * ada[-1])


def test_predicting_ignores_the_backlog():
    model = WeightedKMeans(2, window=1000, batch_size=100_000, init=[[-1, 0], [1, 0]])
    labels = model.learn_predict_many(points(600) * 0.3 + [1, 0])
    assert 200 < labels.sum() < 500
    assert model.predict_many([[0.1, 0], [-0.1, 0]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (8, 16)),
        ({"window_start": "06:00"}, (6, 14)),
        ({"window": timedelta(hours=8), "window_start": "6:00", "time_zone": "Asia/Kolkata"}, (8.5, 16.5)),
        ({"window": "7d"}, (-96, 72)),  # the epoch was a Thursday
        ({"window": "1 week", "window_start": "Mon 06:00"}, (6, 174)),
        ({"window": "5h", "window_start": datetime(2026, 1, 5, 1)}, (6, 11)),
    ],
)
def test_windows_begin_where_they_are_told(options, expected):
    assert span(learnt([9], **options)) == expected


@pytest.mark.parametrize(("day", "hours"), [(datetime(2026, 3, 28, 23), 7), (datetime(2026, 10, 24, 23), 9)])
def test_shifts_keep_to_the_wall_clock_across_daylight_saving(day, hours):
    model = WeightedKMeans(2, window="8h", window_start="06:00", time_zone="Europe/Paris")
    model.learn_one({"x": 1}, t=day)
    window = model.status().window
    assert window.end - window.start == hours * HOUR
    assert datetime.fromtimestamp(window.end, ZoneInfo("Europe/Paris")).hour == 6


def test_short_windows_go_on_through_a_repeated_hour():
    t = pd.date_range("2026-10-24 23:00", periods=240, freq="min", tz="UTC")
    model = WeightedKMeans(2, window="30m", time_zone="Europe/Paris")
    model.learn_many(points(240), t=t)
    assert (model.status().window.closed, model.status().window.last_events) == (7, 30)


def test_a_late_event_counts_in_the_open_window():
    model = learnt([1, 2, 9, 3, -500, 10])
    window = model.status().window
    assert (span(model), window.closed, window.last_events, window.open_events) == ((8, 16), 1, 2, 4)


def test_after_a_long_silence_the_first_event_is_in_its_own_window():
    model = learnt([1, 2, 100, 101])
    window = model.status().window
    assert (span(model), window.closed, window.last_events, window.open_events) == ((96, 104), 1, 2, 2)


@pytest.mark.parametrize("absurd", [[500], [500, 501], [0], [255]])
@pytest.mark.parametrize("shift", [600_000, -400_000])
def test_an_absurd_time_passes(absurd, shift):
    hours = np.arange(1000) / 10
    clean = learnt(hours, half_life="2d")
    hours[absurd] += shift
    model = learnt(hours, half_life="2d")
    assert span(model) == span(clean)
    assert model.status().window.last_events == 80
    if len(absurd) == 1:
        assert sum(model.counts.values()) == pytest.approx(sum(clean.counts.values()), rel=0.02)


def test_a_half_life_of_time_forgets_by_the_clock():
    model = WeightedKMeans(1, half_life="1d", batch_size=1)
    model.learn_many(np.zeros((100, 1)), t=MONDAY)
    model.learn_many([[0], [0]], w=0, t=[MONDAY + 48 * HOUR, MONDAY + 48 * HOUR + 1])
    assert model.counts[0] == pytest.approx(25, rel=0.001)


@pytest.mark.parametrize("t", [None, "yesterday", float("nan")])
def test_an_event_with_no_readable_time_is_refused_and_changes_nothing(t):
    model = learnt([1, 2, 3])
    model.predict_one({0: 0, 1: 0})
    before = pickle.dumps(model)
    for call in (lambda: model.learn_one({0: 0, 1: 0}, t=t), lambda: model.learn_many([[0, 0]], t=t)):
        with pytest.raises(ValueError, match=r"time|t is"):
            call()
    assert pickle.dumps(model) == before


def test_time_is_not_read_unless_a_setting_is_a_duration():
    assert WeightedKMeans(2, window=10).learn_predict_one({"x": 1}, t="yesterday") == 0


def test_a_closed_shift_is_logged_in_one_line(caplog):
    with caplog.at_level(logging.INFO, "stream_wkm"):
        learnt([1, 2, 9], labels=["ada", "ben"])
        learnt([0, 0.001, 0.01], window="20s")
    assert caplog.messages == ["window to 2026-01-05 08:00 UTC closed: 2 events, loads ada 1.00, ben 1.00"]


def test_a_window_can_be_set_on_a_trained_model():
    X, model = points(12_000), WeightedKMeans(4)
    model.learn_many(X[:10_000])
    model.window = 100
    ids = model.learn_predict_many(X[10_000:])
    assert max(np.bincount(part).max() for part in ids.reshape(-1, 100)) <= 28
