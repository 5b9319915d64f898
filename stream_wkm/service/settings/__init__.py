"""Every setting, once: flags, environment variables and config keys all come from these tables.

This module loads nothing heavy, so that --help is quick.
"""

from stream_wkm.service.settings.fields import FIELDS
from stream_wkm.service.settings.model import MODEL
from stream_wkm.service.settings.parsers import (
    Setting,
    address,
    boolean,
    choice,
    from_dataclass,
    integer,
    number,
    optional,
    text,
    within,
)
from stream_wkm.transports.kafka.options import KafkaOptions

CHECKPOINT_INTERVAL = 10.0  # seconds, for files and standard input

FILES = (
    Setting("input", optional(text), "FILE", "JSON, CSV, Parquet, Arrow or .npy; without it, standard input"),
    Setting(
        "output", optional(text), "FILE", "write labelled events here, not to standard output", short="-o"
    ),
    Setting("rejects", optional(text), "FILE", "write rejected events here, not to standard error"),
    Setting("checkpoint", optional(text), "DIR", "folder that keeps the model"),
)

RESUMING = (
    Setting(
        "checkpoint_interval",
        within(number, 0, 1e9),
        "SECONDS",
        f"time between checkpoints (default: {CHECKPOINT_INTERVAL:g}; "
        f"on Kafka {KafkaOptions.COMMIT_INTERVAL:g})",
    ),
    Setting("start_from", optional(text), "PATH", "checkpoint to begin with, if there is none to resume"),
    Setting(
        "resize", boolean, None, "let -k add clusters to the checkpoint's model, or remove its last ones"
    ),
)

CLOCK = (
    choice("clock", ("event", "arrival"), "arrival times each event as it is read, so labels do not repeat"),
)

FITTING = (
    Setting("max_iter", within(integer, 1, 1e9), "N", "most iterations", 200),
    Setting(
        "tol",
        optional(within(number, 0, 1e9)),
        "X",
        "movement that counts as settled; 0 runs every iteration (default: by the job's size)",
    ),
    Setting(
        "n_init",
        optional(within(integer, 1, 1e6)),
        "N",
        "searches on a sample; the best starts the fit (default: by the job's size)",
    ),
)

FOLLOWING = (
    Setting("follow", boolean, None, "take each newer model from the checkpoint folder or the state topic"),
)

HTTP = (
    Setting("listen", optional(address), "HOST:PORT", "take events at POST /label, in place of an input"),
    Setting(
        "token_file",
        optional(text),
        "FILE",
        "bearer token for /label and the live page; or set STREAM_WKM_TOKEN",
    ),
    Setting("token", text, "TOKEN", "bearer token for /label and the live page", secret=True),
)

SERVING = (
    Setting(
        "metrics_port", optional(within(integer, 0, 65535)), "PORT", "serve metrics, probes and a live page"
    ),
    Setting("metrics_host", text, "ADDRESS", "address to serve them on", "127.0.0.1"),
)

LOGGING = (
    Setting("name", optional(text), "NAME", "name of this run, on logs and metrics"),
    choice("log_format", ("text", "json"), "format of the log on standard error", "text"),
    Setting("quiet", boolean, None, "log only warnings and errors, and show no progress", short="-q"),
    Setting("verbose", boolean, None, "also log each checkpoint, and the time", short="-v"),
)

KAFKA = from_dataclass(KafkaOptions)

_GROUPS = (MODEL, FIELDS, CLOCK, FILES, RESUMING, FITTING, FOLLOWING, HTTP, SERVING, LOGGING, KAFKA)
ALL = {setting.name: setting for group in _GROUPS for setting in group}
