"""The kernel cache, as separate processes meet it."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

SCRIPT = """
import numpy as np
from stream_wkm.jit import is_cached, kernel

@kernel
def second(values):
    return values[1]

print(is_cached(second, (np.arange(2),)))
try:
    print(second(np.arange(7, 9)), second(np.arange(7.0, 9.0)), second(np.arange(7, 9)[:1]))
except IndexError:
    print("out of bounds")
print(second.stats.cache_misses.total(), "compiled")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(**variables):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], env=env, text=True)

    return run


def test_a_damaged_cache_is_compiled_again_and_a_whole_one_is_not(run, tmp_path):
    assert run() == "False\n8 8.0 8\n2 compiled\n"
    index, _ = sorted(tmp_path.rglob("*.nbi"))
    _, code = sorted(tmp_path.rglob("*.nbc"))
    os.truncate(index, 20)
    whole = code.read_bytes()
    at = whole.index(b"\x7fELF") + 64 if sys.platform == "linux" else len(whole) // 2
    code.write_bytes(whole[:at] + bytes(200) + whole[at + 200 :])  # still unpickles
    assert run() == "True\n8 8.0 8\n2 compiled\n"
    assert run() == "True\n8 8.0 8\n0 compiled\n"
    assert run(NUMBA_BOUNDSCHECK="1").startswith("False\nout of bounds")
