"""Commands, flags and --help."""

import argparse
import difflib
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from stream_wkm.service.settings import (
    CLOCK,
    FIELDS,
    FILES,
    FITTING,
    FOLLOWING,
    HTTP,
    KAFKA,
    LOGGING,
    MODEL,
    RESUMING,
    SERVING,
    Setting,
)

_EPILOG = """\
examples:
  stream-wkm demo
  cat events.jsonl | stream-wkm run -k 8 --features lat,lon
  stream-wkm run --help

exit codes:
  0 done, or stopped cleanly       2 bad usage or config, or no usable event
  1 failure at run time            3 unusable checkpoint"""

_PRECEDENCE = """

Each flag is also an environment variable and a config key: --label-field is
STREAM_WKM_LABEL_FIELD and label_field. Flags win, then variables, then the file."""

_RUN = """\
  cat events.jsonl | stream-wkm run -k 8 --features lat,lon --balance exact
  stream-wkm run events.csv --features lat,lon --weight minutes \\
      --checkpoint state --output labelled.csv --metrics-port 9108
  stream-wkm run --features lat,lon --checkpoint state --listen 127.0.0.1:8080
  stream-wkm run --features lat,lon --checkpoint state --brokers localhost:9092 \\
      --input-topic events --output-topic labelled --group router"""

_FIT = """\
  stream-wkm fit events.csv -k 14 --features lat,lon --weight minutes \\
      --metric haversine --balance exact --checkpoint state --output districts.csv"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        layout = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=layout, allow_abbrev=False, suggest_on_error=True, **options)
        self.flags: list[str] = []

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}; see {self.prog} --help\n")

    def add_settings(self, groups: Mapping[str, Sequence[Setting]]) -> None:
        self.usage = "%(prog)s [FILE] [options]"
        self.epilog = f"{self.epilog}{_PRECEDENCE}"
        self.add_argument("-c", "--config", metavar="FILE", help="YAML file of settings")
        for title, settings in groups.items():
            group = self.add_argument_group(title)
            for setting in settings:
                if not setting.secret:
                    self._add_setting(group, setting)

    def _add_setting(self, group: argparse._ArgumentGroup, setting: Setting) -> None:
        # Values stay as typed: Config parses flags, variables and config keys alike.
        flags = [setting.short, setting.flag] if setting.short else [setting.flag]
        help = setting.help.replace("%", "%%")
        if setting.name == "input":
            group.add_argument("input", nargs="?", metavar=setting.metavar, help=help)
            return
        self.flags.append(setting.flag)
        if setting.metavar is None:
            group.add_argument(*flags, action="store_const", const="true", help=help)
            negation = f"--no-{setting.flag[2:]}"
            group.add_argument(
                negation, dest=setting.name, action="store_const", const="false", help=argparse.SUPPRESS
            )
            return
        if setting.default not in (None, (), ""):
            help += f" (default: {str(setting.default).removesuffix('.0')})"
        group.add_argument(*flags, metavar=setting.metavar, help=help)


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="stream-wkm", description="Streaming k-means whose clusters stay evenly loaded.", epilog=_EPILOG
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")

    def command(name: str, handler: str, help: str, examples: str) -> _Parser:
        description = f"{help[0].upper()}{help[1:]}."
        added = commands.add_parser(name, help=help, description=description, epilog=f"examples:\n{examples}")
        added.set_defaults(handler=handler)
        return added

    streaming = tuple(setting for setting in MODEL if setting.name != "min_load")
    common = {"files": FILES, "fields": FIELDS}
    run = command("run", "stream:run", "label a stream, learning as it goes", _RUN)
    serving = {"HTTP": HTTP, "monitoring": SERVING + LOGGING, "Kafka": KAFKA}
    run.add_settings({**common, "model": streaming + CLOCK, "resuming": RESUMING, **serving})

    example = "  stream-wkm predict events.csv --checkpoint state --extra-fields distance"
    predict = command(
        "predict", "stream:predict", "label a stream with a saved model, learning nothing", example
    )
    predict.add_settings({**common, "following": FOLLOWING, **serving})

    fit = command("fit", "fit:fit", "cluster a whole file offline", _FIT)
    fit.add_settings({**common, "model": MODEL, "fitting": FITTING, "logging": LOGGING})

    example = "  stream-wkm preview state --shares ada=2,ben=1,cy=1"
    preview = command("preview", "preview:preview", "show what a change of roster would move", example)
    preview.add_settings({"model": streaming})
    preview.usage = "%(prog)s [DIR] [options]"
    preview.add_argument("checkpoint", nargs="?", metavar="DIR", help="checkpoint folder or file")
    preview.add_argument("--json", action="store_true", help="write JSON in place of a table")

    inspect = command("inspect", "show:inspect", "describe a checkpoint", "  stream-wkm inspect state")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument(
        "--json", action="store_true", help="write JSON, with the whole rule that predict follows"
    )
    form.add_argument(
        "--geojson", action="store_true", help="write each cluster's territory as GeoJSON; needs two features"
    )

    plot = command(
        "plot",
        "show:plot",
        "draw a checkpoint's clusters and loads",
        "  stream-wkm plot state -o clusters.png",
    )
    plot.add_argument(
        "-o",
        "--output",
        dest="image",
        metavar="FILE",
        default="clusters.png",
        help="PNG, SVG or PDF to write (default: %(default)s)",
    )
    plot.add_argument("--start-centers", action="store_true", help="also mark where the centres began")
    for shown in (inspect, plot):
        shown.add_argument("path", metavar="DIR", help="checkpoint folder or file")

    examples = "  stream-wkm demo\n  stream-wkm demo --samples"
    demo = command("demo", "demo:demo", "show even loads, even shifts and a worker who joins", examples)
    demo.add_argument(
        "--samples",
        nargs="?",
        const=".",
        metavar="DIR",
        help="only write the sample files that the docs use, into DIR or the current folder",
    )
    demo.flags.append("--samples")

    arguments, unknown = parser.parse_known_args(argv)
    if arguments.version:
        from importlib.metadata import version

        print("stream-wkm", version("stream-wkm"))
        parser.exit()
    chosen = commands.choices.get(arguments.command, parser)
    if unknown:
        flag = unknown[0].partition("=")[0]  # without its value, which may be a secret
        near = difflib.get_close_matches(flag, chosen.flags, 1, 0.7)
        chosen.error(f"unknown argument {flag!r}" + (f" (did you mean {near[0]}?)" if near else ""))
    if arguments.command is None:
        parser.print_help(sys.stderr)
        parser.exit(2)
    return arguments
