"""No command writes over what it reads, or over the files of a daemon."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from stream_wkm import checkpoint
from stream_wkm.cli import failures
from tests.support import jsonl

DAEMON = "features: [x, y]\nk: 3\ninput: in\noutput: out\nrejects: bad\ncheckpoint: state\n"


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def newest(cli):
    """A daemon has run here. This is its newest checkpoint, which m.wkm is a copy of."""
    Path("in").write_bytes(jsonl(300) + b"{}\n")
    Path("small").write_bytes(jsonl(20, seed=1))
    Path("daemon.yaml").write_text(DAEMON)
    cli("run -c daemon.yaml")
    path = checkpoint.load("state").path
    shutil.copy(path, "m.wkm")
    return path


def test_an_output_that_names_an_input_is_refused_by_any_path(cli, newest):
    Path("secret").write_text("sesame")
    os.symlink("m.wkm", "soft.png")
    os.symlink("state", "alias")
    os.link(newest, "hard")
    before = files()
    for command in (
        "predict small --checkpoint m.wkm --output m.wkm",
        "predict small --checkpoint m.wkm --rejects state/../soft.png",
        f"predict small --checkpoint state --output alias/{newest.name}",
        "predict small --checkpoint alias --output hard",
        "run small --checkpoint state --output state/lock",
        "run small --checkpoint new --rejects new/0000000009-0123abcd.wkm",
        "run small --start-from m.wkm --output ./m.wkm",
        "fit small -c daemon.yaml --output daemon.yaml",
        "fit small --features x,y --rejects small",
        "run --listen 0 --token-file secret --rejects secret",
        "run --brokers 127.0.0.1:1 --tls-ca-file secret --rejects secret",
        "plot m.wkm -o soft.png",
    ):
        assert "write to another file" in cli(command, code=2).stderr, command
        assert files() == before, command


def test_standard_output_may_not_add_to_the_model(daemon, newest):
    with open("m.wkm", "ab") as model:
        process = daemon("predict small --checkpoint m.wkm", stdout=model)
    assert process.wait() == 2
    assert Path("m.wkm").read_bytes() == newest.read_bytes()


def test_other_files_may_share_the_checkpoint_folder(cli, newest):
    for _ in range(2):
        cli("predict small --checkpoint state --output state/labels.jsonl")


def test_a_daemons_config_lets_no_other_command_replace_its_files(cli, newest):
    Path("http.yaml").write_text("listen: 0\nrejects: bad\nfeatures: x,y")
    before = files()
    for command in (
        "fit small -c daemon.yaml",
        "fit small -c daemon.yaml --checkpoint other",
        "fit small -c daemon.yaml --checkpoint other --output none",
        "fit small -c daemon.yaml --output none --rejects none",
        "fit small --features x,y --checkpoint state --output out",
        "fit small -c http.yaml",
        "predict small -c daemon.yaml",
        "predict small -c daemon.yaml --checkpoint m.wkm",
        "predict small -c http.yaml --checkpoint m.wkm",
        "run small -c daemon.yaml --checkpoint none",
    ):
        assert "left alone" in cli(command, code=3).stderr, command
        assert files() == before, command
    cli("fit small -c daemon.yaml --output fitted --rejects none --checkpoint state")
    assert checkpoint.load("state").model.events == 20


def test_a_daemons_config_can_label_a_file_without_its_port_or_token(cli, newest):
    Path("http.yaml").write_text("listen: 0.0.0.0:0\ntoken_file: absent\ncheckpoint: state")
    assert len(cli("predict small -c http.yaml").stdout.splitlines()) == 20


def test_a_config_made_for_fit_can_be_used_again(cli):
    Path("in").write_bytes(jsonl(50))
    Path("fit.yaml").write_text(DAEMON)
    for _ in range(2):
        cli("fit -c fit.yaml")


def test_a_lack_of_memory_is_one_line(daemon):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    command = "run -k 16384 --features v"  # 2 GiB of centres
    process = daemon(command, preexec_fn=limit, stdout=subprocess.DEVNULL)
    process.communicate(b'{"v":[%s1]}\n' % (b"1," * 16_383))
    assert process.returncode == 1
    assert process.log.startswith("error: not enough memory within the limit of 1,024 MiB")
    assert process.log.count("\n") == 1


@pytest.mark.parametrize(
    "error",
    [RuntimeError("can't start new thread"), ImportError("x.so: failed to map segment from shared object")],
)
def test_a_lack_of_memory_is_known_in_other_words_and_under_other_errors(error):
    wrapper = ValueError("a library's own error")
    wrapper.__cause__ = error
    code, message = failures.explain(wrapper, "fit")
    assert (code, message.startswith("not enough memory")) == (1, True)
