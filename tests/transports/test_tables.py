"""Parquet, Arrow IPC and .npy files through the command line."""

import json
import signal
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_wkm import checkpoint
from stream_wkm.core.model import Model
from stream_wkm.formats.arrow_block import ArrowBlock
from stream_wkm.formats.base import Chunk
from stream_wkm.formats.reader import open_format
from stream_wkm.transports import table_input, table_sink
from stream_wkm.transports.streams import StreamTransport
from tests.formats.driver import options_for
from tests.support import clusters, jsonl, points

N = 1000
POINTS = points(N)
TABLE = pa.table(
    {
        "id": pa.array(range(N), pa.uint16()),
        "v": pa.array(POINTS.tolist()),
        "geo": pa.array([{"x": x, "y": y} for x, y in POINTS.tolist()]),
        "at": pa.array(np.arange(N), pa.timestamp("ns", "Europe/Berlin")),
        "price": pa.array([Decimal("1.50"), None] * (N // 2)),
        "note": pa.array(["a"] * N, pa.string_view()),
    },
    metadata={"made by": "a test"},
)
RUN = "run in -k 3 --features v --checkpoint state -o out.parquet"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(table_input, "BLOCK_ROWS", 100)
    monkeypatch.setattr(table_sink, "_GROUP_BYTES", 20_000)


@pytest.fixture
def expected(cli, workdir):
    """The labels of the same points as JSON Lines. The table is in the file `in`."""
    (workdir / "in.jsonl").write_bytes(jsonl(N))
    pq.write_table(TABLE, "in", row_group_size=300, write_page_checksum=True)
    return clusters(cli("run in.jsonl -k 3 --features x,y").stdout)


def write_arrow(table, path, opener=pa.ipc.new_file):
    with opener(path, table.schema) as writer:
        writer.write_table(table)


def read_table(path):
    return pq.read_table(path) if path.endswith(".parquet") else pa.ipc.open_file(path).read_all()


@pytest.mark.parametrize(
    ("write", "features", "output"),
    [
        (pq.write_table, "v", "out.parquet"),
        (pq.write_table, "geo.x,Geo.Y", "out.arrow"),
        (write_arrow, "v[0],v[1]", "out.parquet"),
        (lambda table, path: write_arrow(table, path, pa.ipc.new_stream), "v", "out.feather"),
    ],
)
def test_a_table_keeps_its_columns_and_gets_the_labels_of_text(cli, expected, write, features, output):
    write(TABLE, "in")
    cli(f"run in -k 3 --features {features} -o {output}")
    table = read_table(output)
    assert table == TABLE.append_column("cluster", pa.array(expected, pa.int32()))
    assert table.schema.metadata == TABLE.schema.metadata


@pytest.mark.parametrize("array", [POINTS, np.asfortranarray(POINTS), POINTS.astype(">f8")])
def test_npy_gives_text_or_a_table(cli, expected, array):
    np.save("in.npy", array)
    assert list(map(int, cli("run in.npy -k 3 --labels-only").stdout.split())) == expected
    cli("run in.npy -k 3 -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"point": POINTS.tolist(), "cluster": expected}


def test_predict_leaves_out_the_npy_column_that_was_the_weight(cli, workdir):
    np.save("in.npy", [[5, 0.0], [5, 9.0]])
    labels = cli("run in.npy -k 2 --weight 0 --labels-only --checkpoint state").stdout
    assert cli("predict in.npy --labels-only --checkpoint state").stdout == labels == "0\n1\n"


def test_fit_keeps_float32_and_predict_takes_its_model(cli, workdir, monkeypatch):
    kinds, fit = [], Model.fit
    monkeypatch.setattr(Model, "fit", lambda self, X, *a, **k: kinds.append(X.dtype) or fit(self, X, *a, **k))
    np.save("in.npy", narrow := POINTS.astype(np.float32))
    pq.write_table(pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(narrow)}), "in.parquet")
    cli("fit in.npy -k 3 -o one.arrow --labels a,b,c")
    cli("fit in.parquet -k 3 --features v -o two.parquet --labels a,b,c --checkpoint state")
    cli(
        "predict in.parquet --checkpoint state -o three.parquet --labels-only",
        "--extra-fields=distance,position",
    )
    assert kinds == [np.float32] * 2
    one, two, three = map(read_table, ("one.arrow", "two.parquet", "three.parquet"))
    assert one["cluster"] == two["cluster"] == three["cluster"]
    assert three.column_names == ["cluster", "cluster_distance", "cluster_position"]


def test_bad_rows_are_rejected_with_their_number_and_the_rest_are_kept(cli, workdir):
    vectors = [None, [1, 2], [1], [None, 2], [float("inf"), 0], [3, 4], [5, 6], [7, 8]]
    weights = ["1", "2", "1", "1", "1", "many", "1,200.5", None]
    pq.write_table(pa.table({"v": pa.array(vectors, pa.list_(pa.float64())), "w": weights}), "in")
    cli("run in -k 1 --features v --weight w -o out.parquet --rejects bad.jsonl")
    rejects = list(map(json.loads, (workdir / "bad.jsonl").read_text().splitlines()))
    reasons = {
        1: "missing",
        3: "wrong_length",
        4: "missing",
        5: "not_finite",
        6: "not_a_number",
        8: "missing",
    }
    assert {reject["row"]: reject["reason"] for reject in rejects} == reasons
    assert json.loads(rejects[1]["text"]) == {"v": [1], "w": "1"}
    assert pq.read_table("out.parquet")["v"].to_pylist() == [[1, 2], [5, 6]]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([datetime(2024, 7, 5, 2), None]),
        pa.array([1720137600, None], pa.timestamp("s", "Asia/Tokyo")),
        pa.array(["", "2024-07-05 02:00", None]).slice(1),
        pa.array(["2024-07-05T00:00Z", None]).dictionary_encode(),
        pa.array([1720137600000, None]),
    ],
)
def test_times_of_every_column_type(column):
    reader = open_format(options_for("x", time="t"), range(3), zone="Europe/Berlin")
    batch = reader.parse(Chunk(b"", block=ArrowBlock(pa.record_batch({"x": [1, 2], "t": column}))))
    assert (batch.times.tolist(), batch.rejects[0][:2]) == ([1720137600 * 10**6], (2, "missing"))


def test_rows_before_the_first_vector_are_rejected_even_if_gaps_are_allowed(cli, workdir):
    pq.write_table(pa.table({"x": range(101), "v": [None] * 100 + [[1, 2]]}), "in")
    assert cli("run in -k 1 --features x,v --missing ignore --labels-only").stdout == "0\n"


def test_categories_that_differ_between_row_groups_go_into_one_arrow_file(cli, workdir):
    parts = [
        pa.table({"x": np.arange(3000.0), "kind": pa.array([k] * 3000).dictionary_encode()}) for k in "ab"
    ]
    with pq.ParquetWriter("in", parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    cli("run in -k 2 --features x -o out.arrow")
    assert read_table("out.arrow")["kind"].to_pylist() == ["a"] * 3000 + ["b"] * 3000


@pytest.mark.parametrize(("output", "read"), [("out.parquet", pl.read_parquet), ("out.arrow", pl.read_ipc)])
def test_polars_gets_its_types_back(cli, workdir, output, read):
    kinds = pl.Series(["a", "b"], dtype=pl.Categorical)
    frame = pl.DataFrame(
        {"v": np.eye(2), "kind": kinds, "size": kinds.cast(pl.Enum(["b", "a"])), "raw": [b"\xff", None]}
    )
    frame.write_ipc("in", compression="zstd")
    cli(f"run in -k 1 --features v -o {output}")
    assert read(output).drop("cluster").equals(frame)


def test_pandas_gets_its_index_back(cli, workdir):
    frame = pd.DataFrame({"x": [1.0, 2.0]}, pd.Index(["a", "b"], name="id"))
    frame.to_parquet("in")
    cli("run in -k 1 --features x -o out.parquet")
    assert pd.read_parquet("out.parquet").to_dict("index") == frame.assign(cluster=0).to_dict("index")


class Crash(BaseException):
    pass


def interrupt(monkeypatch, owner, method, call, action):
    original, calls = getattr(owner, method), []

    def wrapper(*arguments):
        calls.append(1)
        if len(calls) == call:
            action()
        return original(*arguments)

    monkeypatch.setattr(owner, method, wrapper)


def crash():
    raise Crash


@pytest.mark.parametrize(("method", "call"), [("write", 8), ("flush", 2), ("sync", 2), ("commit", 2)])
def test_a_crash_leaves_no_broken_file_and_a_rerun_gives_each_row_once(
    cli, workdir, expected, monkeypatch, method, call
):
    interrupt(monkeypatch, StreamTransport, method, call, crash)
    with pytest.raises(Crash):
        cli(RUN)
    assert not (workdir / "out.parquet").exists()
    if method == "write":  # a killed process would not have removed its draft
        (workdir / ".out.parquet.draft").write_bytes(b"PAR1 and no more")
    for _ in range(2):
        cli(RUN)
        assert pq.read_table("out.parquet")["cluster"].to_pylist() == expected
        assert checkpoint.load("state").model.events == N
    assert not list(workdir.glob(".*"))


def test_a_stop_leaves_a_whole_file_that_a_rerun_completes(cli, expected, monkeypatch):
    interrupt(monkeypatch, StreamTransport, "write", 2, lambda: signal.raise_signal(signal.SIGTERM))
    cli(RUN)
    assert 0 < len(pq.read_table("out.parquet")) < N
    cli(RUN)
    assert pq.read_table("out.parquet") == TABLE.append_column("cluster", pa.array(expected, pa.int32()))


def test_damage_half_way_teaches_nothing_and_leaves_no_output(cli, workdir, expected):
    whole = (workdir / "in").read_bytes()
    start = pq.read_metadata("in").row_group(2).column(1).data_page_offset
    (workdir / "in").write_bytes(whole[:start] + bytes(500) + whole[start + 500 :])
    assert "in is damaged" in cli(RUN, code=1).stderr
    assert not list(workdir.glob("*out.parquet*"))
    (workdir / "in").write_bytes(whole)
    cli(RUN)
    assert pq.read_table("out.parquet")["cluster"].to_pylist() == expected


def test_a_file_that_the_checkpoint_did_not_write_is_left_alone(cli, workdir, expected):
    (workdir / "out.parquet").write_text("mine")
    assert "left alone" in cli(RUN, code=3).stderr
    assert (workdir / "out.parquet").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("in --features v", "pass --output FILE.parquet or FILE.arrow, or --labels-only"),
        ("in --labels-only", 'numeric fields seen are "id", "v", "geo.x", "geo.y", "price"'),
        ("in --labels-only --features prize", 'did you mean "price"'),
        ("in --labels-only --features at", 'column "at" holds timestamp'),
        ("in --features v -o out.parquet --label-field note", "--label-field"),
        ("in.jsonl --features x -o out.parquet", "no converter"),
        ("cut --labels-only --features v", "damaged or cut short"),
        ("cut.npy --labels-only", "damaged or cut short"),
        ("cube.npy --labels-only", "shape (2, 2, 2)"),
        ("pickle.npy --labels-only", "Python objects"),
    ],
)
def test_what_cannot_work_is_named(cli, workdir, expected, command, message):
    np.save("cube.npy", np.zeros((2, 2, 2)))
    np.save("pickle.npy", np.array([{}]))
    (workdir / "cut").write_bytes((workdir / "in").read_bytes()[:-10])
    (workdir / "cut.npy").write_bytes((workdir / "cube.npy").read_bytes()[:-10])
    assert message in cli(f"run {command}", code=2).stderr


def test_without_pyarrow_npy_still_works_and_parquet_says_what_to_install(cli, expected, monkeypatch):
    monkeypatch.setattr(table_input, "find_spec", lambda name: None)
    np.save("in.npy", POINTS)
    assert len(cli("run in.npy --labels-only").stdout.split()) == N
    assert "pip install 'stream-wkm[parquet]'" in cli(RUN, code=2).stderr
