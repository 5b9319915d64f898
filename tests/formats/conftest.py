import pytest

from stream_wkm.formats.kernels import interpreter


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """These inputs are small, and would otherwise seldom reach the compiled kernels."""
    monkeypatch.setattr(interpreter, "ALLOWANCE", 0)
