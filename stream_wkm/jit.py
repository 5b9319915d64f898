"""How kernels are compiled."""

import hashlib
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# No fastmath: it would hide NaNs and let labels differ between processors. No runtime: compiled code
# allocates nothing, and so is spared counting references, which can take longer than its work.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
#: In a kernel, a plain 64-bit integer. A helper is compiled afresh for each other type or literal that it
#: meets.
index = cast(Callable[[Any], int], np.int64)
_ENTRIES: dict[tuple[Any, Hashable], Any] = {}


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a function that Python calls, and keep the machine code on disk where a folder allows it."""
    # numba watches only the kernel's own file, and names its cache after the function. With the sources
    # that the kernel draws on in that name, a change to a helper elsewhere is not served stale code.
    sources = sorted(_sources(function.__module__, set()))
    digest = hashlib.sha256(b"".join(Path(source).read_bytes() for source in sources))
    function.__qualname__ += "_" + digest.hexdigest()[:8]
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS | options)(function))
    except RuntimeError:  # no cache folder is writable
        return cast(F, numba.njit(**_OPTIONS | options)(function))


def event_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel that is over too soon to be worth freeing the GIL for."""
    return kernel(function, nogil=False)


def direct(function: Any, variant: Hashable, arguments: tuple[Any, ...]) -> Any:
    """A kernel's machine code, to call with no check of types, which on tuples of arrays is most of a call.

    The caller vouches that all arguments of one `variant` have the same types and memory order.
    """
    if (function, variant) not in _ENTRIES:
        _ENTRIES[function, variant] = function.compile(tuple(map(numba.typeof, arguments)))
    return _ENTRIES[function, variant]


def helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Compile a helper that runs once per event, where a call would cost as much as its work."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


def driver[F: Callable[..., Any]](function: F) -> F:
    """Paste a function into its callers. Compiled apart, it would have its helpers optimised once more."""
    return cast(F, numba.njit(inline="always", **_OPTIONS)(function))


def _sources(module: str, found: set[str]) -> set[str]:
    """The files of a module of this package, and of those that it imports, whole or in part."""
    names = vars(sys.modules[module])
    if names["__file__"] not in found:
        found.add(names["__file__"])
        for value in list(names.values()):
            origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            if isinstance(origin, str) and origin.startswith(f"{__package__}."):
                _sources(origin, found)
    return found
