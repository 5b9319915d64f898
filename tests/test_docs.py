"""Runs every command and snippet of the README and docs.

A page runs from top to bottom in an empty folder. Its fences say how:

    sh                 bash must exit with 0, or with N after `exit=N`
    sh daemon          left running until the page ends; SIGTERM must then stop its last command cleanly
    python, pycon      code and doctests, which share a namespace
    ANY file=NAME      saved under that name
    text output        what the block before it printed, where ... stands for anything
    text output off=N  the same, but each number may be off by N%, so 100 checks only the form
    text               a diagram or an equation

localhost:9092 stands for the test broker, with empty topics like those of `make broker`, and
port 9108 for a free one.
"""

import doctest
import importlib.util
import io
import math
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support import ROOT, eventually

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BROKER, PORT = "localhost:9092", "9108"
TOPICS = {"events": 6, "labelled": 6, "rejects": 1}
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
NUMBER = re.compile(r"\d+(?:\.\d+)?")
# These need a network, a container engine or a cluster, or would run these tests or the benchmarks.
NOT_RUN = re.compile(
    r"make |pip install |git clone |cd stream-wkm$|docker |kubectl "
    r"|python -m benchmarks\."
)


class Block(NamedTuple):
    line: int
    language: str
    marks: dict[str, str]
    text: str


def blocks(page):
    text = page.read_text("utf-8")
    for match in re.finditer(r"^( *)```(.*)\n((?s:.*?))^\1```$", text, re.MULTILINE):
        language, *marks = match[2].split() or [""]
        body = re.sub(f"(?m)^{match[1]}", "", match[3])
        yield Block(
            text.count("\n", 0, match.start()) + 1, language, dict(m.partition("=")[::2] for m in marks), body
        )


def runnable(script):
    """The script without the commands that cannot run here. What those name must exist."""
    kept = []
    for command in re.split(r"(?<!\\)\n", script):
        if not NOT_RUN.match(command):
            kept.append(command)
        elif module := re.match(r"python -m (\S+)", command):
            assert importlib.util.find_spec(module[1]), command
        elif target := re.match(r"make ([a-z]+)", command):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text(), command
    return "\n".join(kept).strip()


def matches(shown, printed, off=None):
    if off is None:
        return doctest.OutputChecker().check_output(shown, printed, LOOSELY)
    pairs = zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True)
    return matches(NUMBER.sub(" 0 ", shown), NUMBER.sub(" 0 ", printed)) and all(
        math.isclose(float(a), float(b), rel_tol=int(off) / 100) for a, b in pairs
    )


class Reader:
    """Does what a page says, in the current folder."""

    def __init__(self, name, stack, swaps):
        self.name, self.stack, self.swaps = name, stack, swaps
        self.namespace = {"__name__": "__main__"}
        self.printed = None
        self.daemons = []

    def follow(self, block):
        text, where = block.text, f"{self.name}:{block.line}"
        for old, new in self.swaps.items():
            text = re.sub(old, new, text)
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(text, "utf-8")
        elif block.language == "sh" and "daemon" in block.marks:
            process, log = self.start(f"set +o pipefail; trap : TERM\n{text}", block)
            eventually(lambda: log.stat().st_size or process.poll() is not None)
            self.daemons.append((process, log, where))
        elif block.language == "sh":
            process, log = self.start(runnable(text), block)
            code, self.printed = process.wait(120), log.read_text("utf-8")
            assert code == int(block.marks.get("exit", 0)), f"{where}\n{self.printed}"
        elif block.language == "python":
            with redirect_stdout(io.StringIO()) as output:
                exec(compile("\n" * block.line + text, self.name, "exec"), self.namespace)
            self.printed = output.getvalue()
        elif block.language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, {}, where, self.name, block.line)
            test.globs, report = self.namespace, []
            doctest.DocTestRunner(verbose=False, optionflags=LOOSELY).run(
                test, out=report.append, clear_globs=False
            )
            assert test.examples, where
            assert not report, "".join(report)
        elif block.language == "text" and "output" in block.marks:
            assert matches(text, self.printed, block.marks.get("off")), f"{where}\n{self.printed}"
        else:
            assert block.language == "text", f"{where}: no test runs this kind of block"

    def start(self, script, block):
        log = Path.cwd().parent / f"line-{block.line}.log"
        with log.open("wb") as output:
            command = ["bash", "-e", "-o", "pipefail", "-c", script]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        self.stack.callback(end_group, process)
        return process, log

    def stop_daemons(self):
        for process, _, _ in self.daemons:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process, log, where in self.daemons:
            assert process.wait(60) == 0, f"{where}\n{log.read_text('utf-8')}"


def end_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def needs_broker(page):
    return any(BROKER in runnable(block.text) for block in blocks(page) if block.language != "text")


def stand_ins(broker, page):
    """What to put for the broker's address and for each topic, so that no two pages share one."""
    swaps = {BROKER: broker.address}
    for topic, partitions in TOPICS.items():
        broker.create(name := f"{page.stem}.{topic}", partitions)
        swaps[rf'(?:(?<=topic )|(?<=topic: )|(?<="))\b{topic}(?![.\w-])'] = name
    return swaps


def case(page):
    marks = [pytest.mark.xdist_group("broker2")] * needs_broker(page)
    return pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(map(case, PAGES)))
def test_every_command_and_snippet_runs(page, workdir, monkeypatch, request):
    steps, swaps = list(blocks(page)), {rf"(?<![\d.]){PORT}\b": free_port()}
    assert 2 * len(steps) == page.read_text("utf-8").count("```"), "a fence is not closed"
    if needs_broker(page):
        swaps |= stand_ins(request.getfixturevalue("broker"), page)
    (workdir / "page").mkdir()
    monkeypatch.chdir(workdir / "page")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    with ExitStack() as stack:
        reader = Reader(page.name, stack, swaps)
        for block in steps:
            reader.follow(block)
        reader.stop_daemons()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
