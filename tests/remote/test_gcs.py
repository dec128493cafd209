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
        if generation := query.get("generation", [None])[0]:
            if generation != self.server.generation():
                objects = self.server.older.get(generation, {})
        if key not in objects:
            return 404, {"error": {"code": 404, "message": "No such object"}}
        if "alt" not in query:
            older = {"size": str(len(objects[key])), "generation": generation} if generation else {}
            return 200, self.described(key) | older
        if self.server.busy_answers:
            return 429, {"error": {"code": 429, "message": "Too many requests"}}
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        self.server.ranges += 1
        return 206, objects[key][first : last + 1]

    def do_GET(self):
        status, body = self.answer()
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After", self.server.busy_answers.pop(0))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def gcs(monkeypatch):
    torch.save(torch.zeros(200_000), buffer := io.BytesIO())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects = {"run/a.pt": buffer.getvalue(), "run/b.pt": b""}
        server.ranges, server.generation = 0, lambda: "1"
        server.older, server.busy_answers = {}, []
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


@pytest.mark.parametrize("spelling", ["#7", "?generation=7"])
def test_the_generation_in_the_url_is_the_one_that_is_judged(gcs, spelling):
    gcs.older["7"] = {"run/b.pt": gcs.objects["run/a.pt"]}
    (file,) = reports(url := f"gs://team/run/b.pt{spelling}")
    assert (file.path, file.verdict) == (url, "loads")
    assert "there is no such version" in reports(url + "7")[0].findings[0].message


def test_a_name_that_ends_like_a_generation_is_still_a_name(gcs):
    gcs.objects["run/b.pt#7"] = gcs.objects["run/a.pt"]
    assert reports("gs://team/run/b.pt#7")[0].verdict == "loads"


def test_retry_after_is_honoured_up_to_its_cap(gcs, waits):
    gcs.busy_answers = ["4"]
    assert reports("gs://team/run/a.pt")[0].verdict == "loads"
    assert waits == [4]
    gcs.busy_answers = ["61"]
    assert "more than 60 seconds" in reports("gs://team/run/a.pt")[0].findings[0].message
