"""The kernel cache, as separate processes meet it."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stream_wkm import checkpoint, jit
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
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


def test_processes_that_start_together_compile_each_kernel_once(run):
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(lambda _: run(), range(3)))
    assert sum(int(output.split()[-2]) for output in outputs) == 2


ON_A_HOST = """
import sys
import numpy as np
from llvmlite import binding

features = binding.get_host_cpu_features()
features["avx512f"] = sys.argv[1] == "avx512"
binding.get_host_cpu_features = lambda: features

from stream_wkm import checkpoint

print(*checkpoint.load("model.wkm").model.predict(np.load("X.npy")).ids)
"""


@pytest.mark.skipif("avx2" not in jit.FEATURES, reason="the image's kernels need AVX2")
def test_the_images_cache_gives_the_same_labels_on_hosts_with_and_without_avx512(workdir):
    """Each process is told that its host has AVX-512, or lacks it, and compiles for x86-64-v3."""
    X = np.random.default_rng(0).normal(size=(2000, 100))
    model = Model(Params(n_clusters=13), list(range(100)))
    model.learn(X)
    checkpoint.save("model.wkm", model)
    np.save("X.npy", X)
    env = {**os.environ, "PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": "cache"}
    env |= {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""}
    caches = []
    for host in ("avx512", "avx2", "avx512"):
        labels = subprocess.check_output([sys.executable, "-c", ON_A_HOST, host], env=env)
        assert list(map(int, labels.split())) == model.predict(X).ids.tolist()
        caches.append({path: path.stat().st_mtime_ns for path in workdir.rglob("*.nbc")})
    assert caches[0] == caches[1] == caches[2] != {}
