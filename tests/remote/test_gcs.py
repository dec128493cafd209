"""gcsfs against the few calls of the JSON API that it makes, served on loopback."""

import http.server
import io
import json
import re
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec.config
import pytest
import torch

import ckptdoctor


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def described(self, key):
        size, generation = len(self.server.objects[key]), self.server.generation()
        return {"bucket": "team", "name": key, "size": str(size), "generation": generation}

    def answer(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path.partition("/o/")[2]), parse_qs(url.query)
        if "denied" in self.path:
            return 403, {"error": {"code": 403, "message": "Anonymous caller has no access"}}
        if not key:
            names = [name for name in objects if name.startswith(query.get("prefix", [""])[0])]
            return 200, {"kind": "storage#objects", "items": [*map(self.described, names)]}
        if key not in objects:
            return 404, {"error": {"code": 404, "message": "No such object"}}
        if "alt" not in query:
            return 200, self.described(key)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.server.ranges += 1
        return 206, objects[key][first : last + 1]

    def do_GET(self):
        status, body = self.answer()
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def gcs(monkeypatch):
    torch.save(torch.zeros(200_000), buffer := io.BytesIO())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects = {"run/a.pt": buffer.getvalue(), "run/b.pt": b""}
        server.ranges, server.generation = 0, lambda: "1"
        settings = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        monkeypatch.setitem(fsspec.config.conf, "gs", settings)
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # it ignores the endpoint
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def reports(url):
    return ckptdoctor.inspect(url, target="torch==2.6.0,python==3.12").files


def test_a_prefix_is_listed_and_read_by_range(gcs):
    found = {file.path: file.verdict for file in reports("gs://team/run")}
    assert found == {"gs://team/run/a.pt": "loads", "gs://team/run/b.pt": "fails"}
    assert gcs.ranges == 2


def test_a_refusal_and_a_new_generation_are_unreadable(gcs):
    assert "access is denied" in reports("gs://team/denied.pt")[0].findings[0].message
    gcs.generation = lambda: str(gcs.ranges + 1)
    assert "changed while" in reports("gs://team/run/a.pt")[0].findings[0].message
