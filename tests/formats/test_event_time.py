import json
import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_wkm.formats.base import NO_TIME, InputError
from stream_wkm.formats.reader import open_format
from stream_wkm.times import micros, micros_one
from tests.formats.driver import chunk_of, options_for, read

ZONE = "America/Chicago"
MOMENT = datetime(2024, 7, 5, 9, 5, tzinfo=ZoneInfo(ZONE))
MICROS = 1_720_188_300_000_000


def in_files(texts, zone=ZONE, **options):
    """The times from JSON, which CSV must agree with."""
    lines = "".join(json.dumps({"x": 1, "t": text}) + "\n" for text in texts)
    result = read(lines, "x", time="t", zone=zone, **options)
    table = read("t;x\n" + "".join(f"{text};1\n" for text in texts), "x", time="t", zone=zone, **options)
    assert (table.times, [r.detail for r in table.rejects]) == (
        result.times,
        [r.detail for r in result.rejects],
    )
    return result


@pytest.mark.parametrize(
    "text",
    [
        *("2024-07-05T14:05:00Z", "2024-07-05 09:05", "2024-07-05T09:05:00.000000000", " 2024-7-5 9:05 "),
        *("2024-07-05T16:05:00+02:00", "2024-07-05 19:35:00 +0530", "2024-07-05 09:05:00-05"),
        *("2024-07-05t14:05:00,0z", "2024-07-05 14:05:00 UTC", "2024/07/05 9:05 AM", "20240705T140500Z"),
        *("2024-07-05T14:04:60Z", "2024-07-05T16:05[Europe/Berlin]", "2024-W27-5T09:05"),
        *(1720188300, 1720188300.0, "1720188300", 1720188300000, MICROS, MICROS * 1000),
    ],
)
def test_every_spelling_of_one_moment_is_read_alike_from_files_and_python(text):
    assert in_files([text] * 2).times == [MICROS] * 2
    assert micros_one(text, ZONE) == MICROS


@pytest.mark.parametrize(
    "form",
    [None, "%d/%m/%Y %H:%M:%S.%f", "%Y%m%d%H%M%S", "%d %b %Y %I:%M:%S %p", "%m.%d.%Y %H:%M:%S%z"],
)
@pytest.mark.parametrize("zone", [ZONE, "Australia/Lord_Howe"])
def test_times_agree_with_the_standard_library(form, zone):
    rng = random.Random(1)
    start = datetime(1890, 1, 1, tzinfo=UTC)
    moments = [
        (start + timedelta(rng.uniform(0, 80_000))).astimezone(ZoneInfo("Etc/GMT+5")) for _ in range(150)
    ]
    texts = [moment.strftime(form or "%Y-%m-%dT%H:%M:%S.%f") for moment in moments]
    parsed = [datetime.strptime(text, form) if form else datetime.fromisoformat(text) for text in texts]
    expected = [
        round(each.replace(tzinfo=each.tzinfo or ZoneInfo(zone)).timestamp() * 1e6) for each in parsed
    ]
    assert in_files(texts, zone, time_format=form).times == expected


def test_a_repeated_hour_is_its_first_and_a_skipped_one_keeps_the_old_clock():
    texts = [
        "2024-11-03 00:30",
        "2024-11-03 01:30",
        "2024-11-03 02:30",
        "2024-03-10 02:30",
        "2024-03-10 03:30",
    ]
    utc = ["2024-11-03T05:30", "2024-11-03T06:30", "2024-11-03T08:30", "2024-03-10T08:30", "2024-03-10T08:30"]
    expected = np.array(utc, "datetime64[us]").astype(int).tolist()
    assert in_files(texts).times == micros(texts, 5, ZONE).tolist() == expected
    assert micros(pd.Series(pd.to_datetime(texts)), 5, ZONE).tolist() == expected
    assert micros_one(datetime(2024, 11, 3, 1, 30, fold=1), ZONE) == expected[1] + 3600 * 10**6


@pytest.mark.parametrize(
    ("text", "advice", "form"),
    [
        (
            "07/05/2024 09:05",
            'ambiguous.*"%d/%m/%Y %H:%M" or --time-format "%m/%d/%Y %H:%M"',
            "%m/%d/%Y %H:%M",
        ),
        ("Fri, 5 Jul 2024 14:05:00 GMT", '"%a, %d %b %Y %H:%M:%S %Z"$', "%a, %d %b %Y %H:%M:%S %Z"),
        (202407050905, '"%Y%m%d%H%M" or --time-format "milliseconds"', "%Y%m%d%H%M"),
        (45478.378472222, '"spreadsheet" or --time-format "seconds"', "spreadsheet"),
    ],
)
def test_a_first_time_that_needs_a_format_stops_the_run_and_names_it(text, advice, form):
    with pytest.raises(InputError, match=advice):
        in_files(["n/a", text])
    assert in_files([text], time_format=form).times == [MICROS]


def test_a_missing_or_unreadable_time_rejects_only_its_event():
    bad = ["", "soon", "2023-02-29", "2024-07-05T25:00", "07/05/2024", "0001-01-01", "1e300"]
    result = in_files([0, *bad, 86_400], missing="ignore")
    assert result.times == [0, 86_400 * 10**6]
    assert [reason for _, reason in result.faults] == ["missing"] + ["not_a_time"] * 6


def test_a_wrong_name_or_format_stops_the_run():
    with pytest.raises(InputError, match='did you mean "time"'):
        read('{"x":1,"time":5}', "x", time="tim")
    with pytest.raises(InputError, match="expected a pattern with a year"):
        read("", time="t", time_format="yyyy-MM-dd")


@pytest.mark.parametrize(
    ("data", "features", "time", "point"),
    [
        ('["1970-01-01T00:00:07Z",1,2]', None, "0", [1, 2]),
        ("1970-01-01T00:00:07Z,1,2", None, "0", [1, 2]),
        ('{"x":7}', "x", "x", [7]),
        ('{"schema":{},"payload":{"x":1,"at":{"t":7}}}', "x", "at.t", [1]),
    ],
)
def test_the_time_is_found_as_any_field_is(data, features, time, point):
    result = read(data, features, time=time)
    assert (result.points, result.times) == ([point], [7_000_000])


def test_no_time_is_read_for_a_model_that_needs_none():
    result = read('{"x":1,"t":"soon"}', "x", time="t", zone=None)
    assert (result.points, result.times) == ([[1]], [])


def test_messages_have_their_own_timestamps():
    chunk = chunk_of([b'{"x":1}\n{"x":2}', b'{"x":3}'], times=np.array([5, NO_TIME]))
    batch = open_format(options_for("x"), range(3), zone="UTC").parse(chunk)
    assert (batch.times.tolist(), batch.rejects[0][:2]) == ([5, 5], (1, "missing"))


NAIVE = MOMENT.replace(tzinfo=None)


@pytest.mark.parametrize(
    "t",
    [
        *(MOMENT, NAIVE, pd.Timestamp(MOMENT), np.datetime64(NAIVE), np.int64(1720188300)),
        *([MOMENT, "2024-07-05 09:05"], np.array([NAIVE] * 2, "datetime64[ns]"), np.full(2, 1720188300)),
        *(pd.Series([MOMENT] * 2), pd.DatetimeIndex([NAIVE] * 2), pd.Series(["2024-07-05 09:05"] * 2)),
        pd.Series([MOMENT] * 2).convert_dtypes(dtype_backend="pyarrow"),
        *(pl.Series([MOMENT] * 2), pl.Series([NAIVE] * 2), pa.array([MOMENT] * 2), pa.array([NAIVE] * 2)),
    ],
    ids=lambda t: type(t).__name__,
)
def test_the_time_types_of_python_and_its_libraries(t):
    assert micros(t, 2, ZONE).tolist() == [MICROS] * 2


def test_a_date_is_its_local_midnight():
    midnight = MICROS - (9 * 60 + 5) * 60 * 10**6
    assert micros_one(date(2024, 7, 5), ZONE) == micros(pl.Series([date(2024, 7, 5)]), 1, ZONE)[0] == midnight


@pytest.mark.parametrize(
    ("t", "message"),
    [
        ([MOMENT, None], "row 1: t is None"),
        (pd.Series([MOMENT, None]), "row 1: t is NaT"),
        (np.array([1, np.nan]), "row 1: t is nan"),
        ([1, "01/02/2024"], "row 1: .* ambiguous"),
        (pd.NaT, "t is NaT"),
        (True, "t is True"),
        (np.array([1, 2], "timedelta64[s]"), "row 0"),
        ([1, 2, 3], "each of the 2 rows"),
    ],
)
def test_what_is_no_time_is_refused_with_its_row(t, message):
    with pytest.raises(ValueError, match=message):
        micros(t, 2, ZONE)
