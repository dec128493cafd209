"""A web server and an S3 server on loopback, each with a log and ways to misbehave."""

import http.server
import logging
import os
import re
import sys
import threading
from urllib.parse import quote, unquote, urlsplit

import pytest
import torch

from ckptdoctor.remote import clients, retries

LOGIN_PAGE = b"<!DOCTYPE html><html><head><title>Sign in</title></head><body></body></html>"


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "FSSPEC_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "NETRC"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    clients._filesystem.cache_clear()  # so that endpoints and credentials are read again


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait that a server asked for. No time passes."""
    asked, asked_wait = [], retries.asked_wait

    def note(*arguments):
        seconds = asked_wait(*arguments)
        if seconds is None:
            return None
        asked.append(seconds)
        return 0

    monkeypatch.setattr(retries, "asked_wait", note)
    return asked


@pytest.fixture
def save_hollow():
    """Saves a state_dict of some size whose numbers are holes in the file, so it takes no time."""

    def save(path, size, tensors=300):
        weights = {f"layers.{n}.weight": torch.empty(size // 4 // tensors) for n in range(tensors)}
        with torch.serialization.skip_data():
            torch.save(weights, path)

    return save


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def date_time_string(self, timestamp=None):
        return "Sat, 01 Jan 2000 00:00:00 GMT"

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.server.sent += len(body)
        self.wfile.write(body)

    def do_GET(self):
        server, place = self.server, urlsplit(self.path).path
        server.requests.append((self.path, self.headers))
        fault = server.fault if len(server.requests) > server.healthy_requests else None
        path = server.folder / unquote(place).lstrip("/")
        if place == "/login":
            self.answer(200, LOGIN_PAGE, Content_Type="text/html")
        elif fault == "login":
            self.answer(302, Location="/login?state=hunter2")
        elif fault == "circle":
            self.answer(302, Location=self.path)
        elif isinstance(fault, int):
            self.answer(fault)
        elif server.busy_answers:
            status, wait = server.busy_answers.pop(0)
            self.answer(status, Retry_After=wait)
        elif path.is_dir():
            names = [quote(p.name) + "/" * p.is_dir() for p in path.iterdir()]
            links = "".join(f'<a href="{name}">x</a>' for name in ("../", "?C=N", *names))
            self.answer(200, links.encode(), Content_Type="text/html")
        elif not path.exists():
            self.answer(404)
        elif fault == "no ranges":
            self.answer(200, path.read_bytes())
        else:
            self.answer_range(path, fault)

    def answer_range(self, path, fault):
        size = path.stat().st_size
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        if first >= size:
            return self.answer(416)
        first = 1 if fault == "wrong range" else first
        last = min(last, first + self.server.longest_answer - 1)
        with path.open("rb") as stream:
            stream.seek(first)
            body = stream.read(last + 1 - first)
        headers = {
            "Content_Range": f"bytes {first}-{first + len(body) - 1}/{size}",
            "Content_Length": len(body),
            "ETag": '"new"' if fault == "replaced" else '"old"',
        }
        if fault in ("drop", "drop once"):
            body, self.close_connection = body[: len(body) // 2], True
            self.server.fault = None if fault == "drop once" else fault
        return self.answer(206, body, **headers)


class WebServer(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.sent = [], 0
        self.fault, self.healthy_requests = None, 0
        self.longest_answer = sys.maxsize
        self.busy_answers = []  # the status and the Retry-After of the next answers

    def handle_error(self, request, address):
        pass  # a client that hangs up


def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def web(tmp_path):
    (tmp_path / "served").mkdir()
    yield from serving(WebServer(tmp_path / "served"))


@pytest.fixture(scope="session")
def _moto():
    from moto.moto_server.werkzeug_app import create_backend_app
    from werkzeug.serving import make_server

    backend = create_backend_app("s3")

    def application(request, start):
        server.requests.append(request)
        if "denied" in request["PATH_INFO"] and request["REQUEST_METHOD"] != "PUT":
            start("403 Forbidden", [("Content-Length", "0")])
            return []
        if "HTTP_RANGE" in request:
            if server.busy_answers:
                status, wait = server.busy_answers.pop(0)
                start(f"{status} Busy", [("Content-Length", "0"), ("Retry-After", wait)])
                return []
            first, last = map(int, re.findall(r"\d+", request["HTTP_RANGE"]))
            request["HTTP_RANGE"] = f"bytes={first}-{min(last, first + server.longest_answer - 1)}"
        if server.ignores_versions:
            request["QUERY_STRING"] = ""
        body = b"".join(backend(request, start))
        server.sent += len(body)
        server.on_request()
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    yield from serving(server)


@pytest.fixture
def s3(_moto, _loopback_only, monkeypatch):
    """The server, with a new bucket at `url` that `put` fills."""
    import boto3

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{_moto.server_port}")
    _moto.requests, _moto.sent, _moto.on_request = [], 0, lambda: None
    _moto.busy_answers, _moto.longest_answer, _moto.ignores_versions = [], sys.maxsize, False
    client, bucket = boto3.Session().client("s3"), f"bucket-{os.urandom(4).hex()}"
    client.create_bucket(Bucket=bucket)

    def put(key, content, **options):
        stored = client.put_object(Bucket=bucket, Key=key, Body=content, **options)
        _moto.requests.clear()
        return stored.get("VersionId")

    _moto.client, _moto.bucket = client, bucket
    _moto.put, _moto.url = put, f"s3://{bucket}"
    return _moto
