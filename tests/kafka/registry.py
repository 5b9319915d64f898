"""A real schema registry on loopback, and a front for it that adds TLS, a password and outages."""

import base64
import contextlib
import http.server
import ssl
import subprocess
import tarfile
import threading
import urllib.error
import urllib.request
from pathlib import Path

from tests.kafka.broker import CACHE, LIGHT, fetching, free_port, maven
from tests.kafka.security import PASSWORD, USER
from tests.support import HTTP, eventually, fetch

#: Apicurio Registry serves Confluent's API.
VERSION = "2.6.13.Final"


def _jar():
    folder = CACHE / f"apicurio-{VERSION}"
    if not folder.is_dir():
        with fetching(folder) as scratch:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            maven("dependency:copy", artifact, f"-DoutputDirectory={scratch}", cwd=scratch)
            with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
                archive.extractall(scratch / "done", filter="data")
    return next(folder.glob("*-runner.jar"))


@contextlib.contextmanager
def schema_registry(folder):
    """Yield the URL of a registry that keeps its schemas in memory."""
    port, log = free_port(), Path(folder) / "registry.log"
    url = f"http://127.0.0.1:{port}/apis/ccompat/v7"
    command = ["java", *LIGHT, "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}", "-jar", _jar()]

    def answers():
        assert process.poll() is None, log.read_text()[-3000:]
        with contextlib.suppress(OSError):
            return fetch(f"{url}/subjects")[0] == 200

    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, cwd=folder) as process:
        try:
            eventually(answers, 120, pause=0.2)
            yield url
        finally:
            process.kill()


class Guarded(http.server.ThreadingHTTPServer):
    """Serves `answer(path, body) -> (status, body)` over TLS to the test user, unless it is `down`."""

    def __init__(self, certificates, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.down, self.url = answer, False, f"https://127.0.0.1:{self.server_port}"
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates / "broker.pem", certificates / "broker.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def forwarding(url):
    def answer(path, body):
        request = urllib.request.Request(url + path, body or None, {"Content-Type": "application/json"})
        try:
            response = HTTP.open(request, timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read()

    return answer


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        expected = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.server.down:
            status, body = 503, b"<html>down</html>"
        elif self.headers["Authorization"] != expected:
            status, body = 401, b""
        else:
            status, body = self.server.answer(self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass
