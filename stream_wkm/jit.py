"""How kernels are compiled, and kept on disk."""

import contextlib
import hashlib
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding
from numba import config

# No fastmath: it would hide NaNs and let labels differ between processors. No runtime: compiled code
# allocates nothing, and so is spared counting references, which can take longer than its work.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
#: In a kernel, a plain 64-bit integer. A helper is compiled afresh for each other type or literal that it
#: meets.
index = cast(Callable[[Any], int], np.int64)
_ENTRIES: dict[tuple[Any, Hashable], Any] = {}
_COMPILING = threading.RLock()
PATIENCE = 60  # seconds to wait for another process that is compiling the same kernel


def _features() -> frozenset[str]:
    if config.CPU_FEATURES is None:
        with contextlib.suppress(RuntimeError):  # LLVM cannot tell on some systems
            return frozenset(name for name, present in binding.get_host_cpu_features().items() if present)
    implied = {"x86-64-v3": {"avx2"}, "x86-64-v4": {"avx2", "avx512f"}}.get(config.CPU_NAME, set())
    return frozenset(implied | {f[1:] for f in (config.CPU_FEATURES or "").split(",") if f.startswith("+")})


#: Of the processor that kernels are compiled for, which NUMBA_CPU_NAME and NUMBA_CPU_FEATURES can set apart
#: from the host. A kernel may depend on these, and on nothing else about the machine.
FEATURES = _features()
_TARGET = config.CPU_NAME or binding.get_host_cpu_name(), sorted(FEATURES), config.BOUNDSCHECK


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a function that Python calls, and keep the machine code on disk where a folder allows it."""
    sources = sorted(_sources(function.__module__, set()))
    target = repr((function.__qualname__, _TARGET)).encode()
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    dispatcher.recipe = function.__qualname__, _digest(target, *(Path(s).read_bytes() for s in sources))
    dispatcher.compile = partial(_compile, dispatcher)
    return cast(F, dispatcher)


def is_cached(dispatcher: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether a call with these arguments would find machine code, and so not wait for the compiler."""
    signature = tuple(map(numba.typeof, arguments))
    with _COMPILING:
        return signature in dispatcher.signatures or bool(
            (seal := _seal(dispatcher, signature)) and seal.exists()
        )


def _seal(dispatcher: Any, signature: Any) -> Path | None:
    """Point the cache at files for this signature alone, and name the one that holds their digest.

    numba watches only the kernel's own file, checks no contents, and can mix up the signatures that two
    processes save at once. It names its files after the function, so that name is given a key for all that
    the machine code depends on.
    """
    name, recipe = dispatcher.recipe
    key = _digest(f"{recipe}{signature}".encode())
    dispatcher.py_func.__qualname__ = f"{name}_{key}"
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # no cache folder is writable
        return None
    return Path(dispatcher.stats.cache_path, f"{key}.seal")


def _compile(dispatcher: Any, signature: Any) -> Any:
    """Compile through numba's cache, but load only files that are exactly as they were written."""
    build = partial(type(dispatcher).compile, dispatcher, signature)
    with _COMPILING:
        if signature in dispatcher.signatures or not (seal := _seal(dispatcher, signature)):
            return build()

        def files() -> list[Path]:
            return sorted(seal.parent.glob(f"*_{seal.stem}-*.nb[ci]"))

        def contents() -> bytes:
            return _digest(*(file.read_bytes() for file in files())).encode()

        def whole() -> bool:
            try:
                return seal.read_bytes() == contents()
            except OSError:
                return False

        # A full disk costs only time, at the next start.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if not whole():
                stack.enter_context(_turn(seal))
                for file in () if whole() else files():
                    file.unlink(missing_ok=True)
            misses = dispatcher.stats.cache_misses.total()
            build()
            if dispatcher.stats.cache_misses.total() > misses:
                seal.write_bytes(contents())
        return build()


@contextlib.contextmanager
def _turn(seal: Path) -> Iterator[None]:
    """Let processes that start together compile a kernel once. One that hangs holds up no other for long."""
    from filelock import FileLock  # slow to import, and only a first start needs it

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a timeout is one too
            stack.enter_context(FileLock(seal.with_suffix(".lock"), timeout=PATIENCE))
        yield


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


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
