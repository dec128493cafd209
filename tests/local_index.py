"""A package index on loopback, with a log and ways to misbehave, and releases to put on it."""

import base64
import http.server
import io
import json
import os
import re
import tarfile
import threading
import zipfile

import pytest

DAY = "2024-01-02"


def wheel(name, version, files, requires=(), headers=()):
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    lines += headers
    metadata = {f"{name}-{version}.dist-info/METADATA": "\n".join(lines) + "\n"}
    return zipped(files | metadata)


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return packed.getvalue()


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, text in files.items():
            info = tarfile.TarInfo(path)
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text.encode()))
    return packed.getvalue()


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        index = self.server
        index.log.append(self.path)
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        _, kind, name = self.path.partition("?")[0].rstrip("/").split("/")
        if index.is_silent:
            index.has_ended.wait()
        elif len(index.log) > index.fails_after:
            self.send(500)
        elif index.login and login.decode() != index.login:
            self.send(401)
        elif kind == "simple" and name in index.listed:
            self.send_page(index.listed[name])
        elif kind == "files" and name in index.files:
            self.send_file(index.files[name])
        else:
            self.send(404)

    def send_page(self, files):
        if self.server.has_json:
            page = json.dumps({"files": files}).encode()
            return self.send(200, page, Content_Type="application/vnd.pypi.simple.v1+json")
        yanked = {False: "", True: ' data-yanked=""'}
        page = "".join(f'<a href="{file["url"]}"{yanked[file["yanked"]]}>x</a>' for file in files)
        return self.send(200, page.encode(), Content_Type="text/html")

    def send_file(self, data):
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (wanted and self.server.has_ranges):
            return self.send(200, data)
        start, end = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
        return self.send(206, data[start:end], Content_Range=f"bytes {start}-{end - 1}/{len(data)}")


class LocalIndex(http.server.ThreadingHTTPServer):
    has_ranges = has_json = True
    is_silent = False
    login = None  # as `user:password`
    fails_after = float("inf")  # requests

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.log, self.listed, self.files = [], {}, {}
        self.has_ended = threading.Event()

    def handle_error(self, *_):
        """A client may hang up on an answer that is too large."""

    def add_file(self, distribution, name, data, yanked=False, requires_python=None, day=DAY):
        self.files[name] = data
        entry = {"filename": name, "url": f"../../files/{name}", "size": len(data), "hashes": {}}
        entry |= {"yanked": yanked, "requires-python": requires_python}
        entry["upload-time"] = f"{day}T03:04:05.000000Z"
        self.listed.setdefault(distribution, []).append(entry)

    def add(self, name, version, files, tag="py3-none-any", requires=(), headers=(), **listed):
        stem = name.replace("-", "_")
        data = wheel(stem, version, files, requires, headers)
        self.add_file(name, f"{stem}-{version}-{tag}.whl", data, **listed)


@pytest.fixture
def start_index(tmp_path, monkeypatch):
    """Starts an index each time it is called. The test has an empty cache of its own."""
    monkeypatch.setenv("CKPTDOCTOR_CACHE", str(tmp_path / "own-cache"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    started = []

    def start():
        started.append(server := LocalIndex())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in started:
        server.has_ended.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def index(start_index, monkeypatch):
    """The index that pip is set up with."""
    server = start_index()
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    return server
