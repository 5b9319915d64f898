import gzip
import os
from compression import zstd
from contextlib import closing

import pytest

from stream_wkm.formats.base import InputError
from stream_wkm.transports.source import CHUNK_SIZE, Source
from tests.support import jsonl

TEXT = b"".join(b"%d\n" % i for i in range(500))


def pieces(path, content, encoding=None):
    path.write_bytes(content)
    with closing(Source(str(path), encoding)) as source:
        return list(filter(None, iter(source.read, b"")))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", b""),
        (b"\x1f", b"\x1f"),
        (TEXT, TEXT),
        (gzip.compress(TEXT), TEXT),
        (gzip.compress(TEXT) + gzip.compress(b"") + gzip.compress(b"end") + b"\0" * 9, TEXT + b"end"),
        (zstd.compress(TEXT) + zstd.compress(b"end"), TEXT + b"end"),
    ],
    ids=["empty", "half the gzip mark", "plain", "gzip", "joined and padded", "zstd"],
)
def test_compression_is_known_by_content(tmp_path, content, text):
    assert b"".join(pieces(tmp_path / "events", content)) == text


@pytest.mark.parametrize("packer", [gzip, zstd])
def test_tightly_packed_input_comes_in_bounded_pieces(tmp_path, packer):
    sizes = [len(piece) for piece in pieces(tmp_path / "events", packer.compress(b"a" * 5 * CHUNK_SIZE))]
    assert sizes == [CHUNK_SIZE] * 5


@pytest.mark.parametrize(("ending", "message"), [(b"", "cut short"), (b"12345678", "damaged")])
def test_broken_gzip_is_an_error(tmp_path, ending, message):
    with pytest.raises(InputError, match=message):
        pieces(tmp_path / "events", gzip.compress(TEXT)[:-8] + ending)


@pytest.mark.parametrize("packer", [gzip, zstd])
def test_a_damaged_file_teaches_nothing_so_a_whole_copy_gives_each_event_once(cli, workdir, packer):
    whole = packer.compress(jsonl(30_000))
    command = "run events -k 3 --features x,y --checkpoint state --output out.jsonl"
    (workdir / "events").write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    assert "damaged" in cli(command, code=2).stderr
    (workdir / "events").write_bytes(whole)
    cli(command)
    assert (workdir / "out.jsonl").read_text() == cli("run events -k 3 --features x,y").stdout


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_another_encoding_is_read_on_request(cli, workdir, encoding):
    (workdir / "in.csv").write_bytes("lieu,durée\r\nOrléans,5\r\n".encode(encoding))
    assert "--encoding" in cli("run in.csv -k 1 --features durée", code=2).stderr
    assert (
        cli(f"run in.csv -k 1 --features durée --encoding {encoding}").stdout
        == "lieu,durée,cluster\nOrléans,5,0\n"
    )


def test_a_wrong_encoding_is_named_as_the_cause(tmp_path):
    with pytest.raises(InputError, match="is not utf-16 text"):
        pieces(tmp_path / "events", b"x,y\n", "utf-16")


def test_a_pipe_gives_what_has_come_and_never_waits_for_more(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with closing(Source(str(tmp_path / "pipe"))) as source:
        assert source.read() is None
        with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
            packed = gzip.compress(b"one\n")
            pipe.write(packed[:1])
            assert source.read() is None
            pipe.write(packed[1:])
            assert source.read() == b"one\n"
        assert source.read() == b""
