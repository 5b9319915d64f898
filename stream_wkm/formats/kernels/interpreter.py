"""Run a kernel's source as plain Python, so that a small input need not wait for the compiler.

Here every read is checked against the array that its address came from, which the fuzz tests rely on.
"""

import struct
import threading
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from stream_wkm.formats.kernels.machine import BLOCK
from stream_wkm.jit import is_cached

#: The seconds for which a kernel may be interpreted. Compiling a scanner takes from two to five.
ALLOWANCE = 1.0
_SECONDS_PER_BYTE = 4e-6  # of input, roughly

# An address is the number of an array in `_memory`, and then 32 bits of offset.
_memory: list[memoryview] = []
_lock = threading.Lock()


class Unhurried:
    """A kernel that is interpreted until it has had enough work to be worth compiling, unless cached."""

    def __init__(self, kernel: Any, size: Callable[..., int]) -> None:
        self._kernel, self._size = kernel, size
        self._spent = 0.0

    def __call__(self, *arguments: Any) -> Any:
        expected = self._spent + _SECONDS_PER_BYTE * self._size(*arguments)
        if expected >= ALLOWANCE or (not self._spent and is_cached(self._kernel, arguments)):
            self._spent = np.inf
        if self._spent > ALLOWANCE:
            return self._kernel(*arguments)
        start = time.thread_time()
        result = self._interpret(*arguments)
        self._spent += time.thread_time() - start
        return result

    def _interpret(self, *arguments: Any) -> Any:
        function = self._kernel.py_func
        with _lock, np.errstate(over="ignore"):
            try:
                result = _plain_module(function.__module__)[function.__name__](*arguments)
            finally:
                _memory.clear()
        return tuple(map(int, result)) if isinstance(result, tuple) else result


def unhurried(size: Callable[..., int]) -> Callable[[Any], Unhurried]:
    """`size` tells from a kernel's arguments how many bytes of input they stand for."""
    return lambda kernel: Unhurried(kernel, size)


@cache
def _plain_module(name: str) -> dict[str, Any]:
    """The names of a module of kernels, with a stand-in for all that is compiled."""
    names: dict[str, Any] = {}
    for key, value in vars(import_module(name)).items():
        value = value._kernel if isinstance(value, Unhurried) else value
        if function := getattr(value, "py_func", None):
            home = function.__module__
            value = FunctionType(function.__code__, names) if home == name else _plain_module(home)[key]
        elif isinstance(value, ModuleType) and value.__package__ == __package__:
            value = SimpleNamespace(**_plain_module(value.__name__))
        elif isinstance(value, np.ndarray) and value.dtype != np.uint64:
            value = value.tolist()  # or narrow integers would overflow
        names[key] = _MACHINE.get(key, value)
    return names


def _address_of(array: np.ndarray) -> int:
    _memory.append(array.data)
    return len(_memory) << 32


def _bytes(address: int, size: int) -> memoryview:
    start = address & 0xFFFFFFFF
    found = _memory[(address >> 32) - 1][start : start + size]
    if len(found) != size:
        raise IndexError(f"{size} bytes at offset {start} are outside their array")
    return found


@cache
def _marks(low: int, high: int) -> bytes:
    return bytes(b"01"[low <= code <= high] for code in range(256))


def _mask(block: bytes, low: int, high: int) -> int:
    return int(block.translate(_marks(low, high))[::-1], 2)


def _differences(left: int, right: int) -> int:
    changed = int.from_bytes(_bytes(left, BLOCK)) ^ int.from_bytes(_bytes(right, BLOCK))
    return _mask(changed.to_bytes(BLOCK), 1, 255)


def _copy(target: int, source: int, size: int) -> int:
    _bytes(target, size)[:] = _bytes(source, size)
    return target + size


_MACHINE: dict[str, Callable[..., Any]] = {
    "address_of": _address_of,
    "byte": lambda address: _memory[(address >> 32) - 1][address & 0xFFFFFFFF],
    "word": lambda address: np.uint64(int.from_bytes(_bytes(address, 8), "little")),
    "within": lambda address, low, high: _mask(bytes(_bytes(address, BLOCK)), low, high),
    "differences": _differences,
    "copy": _copy,
    "trailing_zeros": lambda bits: int(bits & -bits).bit_length() - 1 if bits else 64,
    "leading_zeros": lambda bits: 64 - int(bits).bit_length(),
    "high_product": lambda left, right: np.uint64(int(left) * int(right) >> 64),
    "from_bits": lambda bits: struct.unpack("d", struct.pack("Q", int(bits) % 2**64))[0],
    "int64": lambda value: (int(value) + 2**63) % 2**64 - 2**63,
    "uint64": lambda value: np.uint64(int(value) % 2**64),
}
