"""What went wrong, as an exit code and one line."""

import errno
import logging
import resource

log = logging.getLogger(__name__)

FAILED, USAGE, BAD_CHECKPOINT = 1, 2, 3

# How a lack of memory is worded where it raises no MemoryError: by threads, the loader, LLVM and C++.
_NO_MEMORY = (
    "can't start new thread",
    "failed to map segment",
    "cannot allocate memory",
    "out of memory",
    "bad_alloc",
)


def explain(error: Exception, command: str) -> tuple[int, str]:
    if _lacks_memory(error):  # first, since the imports below need memory
        return FAILED, _memory_advice(error, command)
    from stream_wkm.checkpoint import CheckpointError
    from stream_wkm.formats.base import InputError
    from stream_wkm.transports.base import TransportError

    for kind, code in ((InputError, USAGE), (CheckpointError, BAD_CHECKPOINT), (TransportError, FAILED)):
        if isinstance(error, kind):
            return code, str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"cannot write {error.filename}: {error.strerror}" if error.filename else error.strerror
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += "; make room and run the same command again: any earlier checkpoint is intact"
        return FAILED, message
    log.error("this is a bug in stream-wkm; please report it", exc_info=error)
    return FAILED, repr(error)


def _lacks_memory(error: BaseException | None) -> bool:
    """Libraries wrap it in errors of their own, so the causes count too."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if isinstance(error, RuntimeError | ImportError | OSError) and not getattr(error, "errno", None):
            text = str(error).lower()
            if any(phrase in text for phrase in _NO_MEMORY):
                return True
        error = error.__cause__ or error.__context__
    return False


def _memory_advice(error: Exception, command: str) -> str:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    within = (
        "" if limit == resource.RLIM_INFINITY else f" within the limit of {limit >> 20:,} MiB (ulimit -v)"
    )
    cause = f": {error}" if isinstance(error, MemoryError) and str(error) else ""
    if command == "fit":
        remedy = "fit holds the whole input, so fit a sample, or stream it through run"
    else:
        remedy = "allow more, or use fewer clusters or features"
    return f"not enough memory{within}{cause}; {remedy}"
