import base64
import gzip
import hashlib
import json
import pickle
import socket
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

import ckptdoctor
from ckptdoctor.model.installation import install_command
from ckptdoctor.remote.web import _IndexPage

NEW, OLD = "torch==2.6.0,python==3.12", "torch==1.4.0,python==3.6"


def only(path, target=NEW, **options):
    (file,) = ckptdoctor.inspect(path, target=target, **options).files
    return file


def refusal(url):
    (finding,) = only(url).findings
    assert finding.code == "unreadable"
    return finding.message


def test_a_gibibyte_costs_two_requests_and_under_a_megabyte(web, save_hollow):
    save_hollow(web.folder / "big.pt", 2**30)
    file = only(f"{web.url}/big.pt", OLD)
    assert "archive-too-new" in [finding.code for finding in file.findings]
    assert file.facts.tensors.count == 300
    assert len(web.requests) == 2
    assert web.sent < 1_000_000


def test_a_long_pickle_is_read_in_growing_steps(web):
    (web.folder / "a.pkl").write_bytes(pickle.dumps([f"{n:0100}" for n in range(100_000)]))
    assert only(f"{web.url}/a.pkl").verdict == "loads"
    assert web.sent == (web.folder / "a.pkl").stat().st_size
    assert len(web.requests) <= 8


@pytest.mark.parametrize("floats", [10, 100_000])
def test_a_remote_file_gets_the_report_of_its_local_copy(web, floats):
    weights = {name: torch.rand(floats) for name in "abcd"}
    torch.save(weights | {"range": range(3)}, web.folder / "zip.pt")
    torch.save(weights, web.folder / "legacy.pt", _use_new_zipfile_serialization=False)
    for name in ("zip", "legacy"):
        whole = (web.folder / f"{name}.pt").read_bytes()
        (web.folder / f"cut {name}.pt").write_bytes(whole[: len(whole) * 2 // 3])
    (web.folder / "wrapped.pt.gz").write_bytes(gzip.compress(whole, 1))
    (web.folder / "empty.pt").touch()
    (web.folder / "plain.pkl").write_bytes(pickle.dumps(weights))
    local = ckptdoctor.inspect(web.folder, target=NEW, tensors=True).files
    remote = ckptdoctor.inspect(f"{web.url}/", target=NEW, tensors=True, jobs=4).files
    by_name = {file.path.rpartition("/")[2].replace("%20", " "): file for file in remote}
    assert len(local) == len(remote) == 7
    for file in local:
        other = by_name[file.path[len(str(web.folder)) + 1 :]]
        findings = tuple(finding for finding in other.findings if finding.code != "partly-read")
        facts = replace(other.facts, is_sampled=False)
        assert replace(other, path=file.path, findings=findings, facts=facts) == file


def test_deep_finds_a_hole_and_the_hash_is_of_every_byte(web):
    torch.save({name: torch.rand(100_000) for name in "abcd"}, path := web.folder / "a.pt")
    data = bytearray(path.read_bytes())
    assert only(f"{web.url}/a.pt", sha256=hashlib.sha256(data).hexdigest()).verdict == "loads"
    data[700_000:900_000] = bytes(200_000)
    path.write_bytes(data)
    assert "partly-read" in [finding.code for finding in only(f"{web.url}/a.pt").findings]
    assert only(f"{web.url}/a.pt", deep=True).verdict != "loads"


@pytest.mark.parametrize("healthy_requests", [0, 1])
@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("no ranges", "ignores range requests"),
        ("login", 'a web page ("Sign in")'),
        ("circle", "redirects in a circle"),
        ("wrong range", "with the range 'bytes 1-"),
        ("drop", "the connection dropped"),
        (401, "wants a login (HTTP 401)"),
        (403, "lack the permission"),
        (404, "there is no such file"),
        (503, "HTTP 503"),
    ],
)
def test_a_fault_of_the_server_is_never_damage(
    web, save_hollow, monkeypatch, fault, said, healthy_requests
):
    monkeypatch.setattr("ckptdoctor.remote.web.PAUSES", (0,))
    save_hollow(web.folder / "a.pt", 2**21, tensors=2)
    web.fault, web.healthy_requests = fault, healthy_requests
    assert said in refusal(f"{web.url}/a.pt")


def test_a_file_that_is_replaced_midway_is_not_judged(web, save_hollow):
    save_hollow(web.folder / "a.pt", 2**21, tensors=2)
    web.fault, web.healthy_requests = "replaced", 1
    assert "changed while it was read" in refusal(f"{web.url}/a.pt")


@pytest.mark.parametrize("fault", ["drop once", "no ranges"])
def test_a_small_file_is_read_despite_a_harmless_fault(web, fault):
    torch.save(torch.ones(3), web.folder / "a.pt")
    web.fault = fault
    assert only(f"{web.url}/a.pt").verdict == "loads"


def test_a_page_that_is_stored_as_the_file_is_a_finding(web):
    (web.folder / "a.pt").write_text("<html><title>Sign in</title></html>")
    assert only(f"{web.url}/a.pt").findings[0].code == "web-page"


def test_addresses_that_lead_nowhere(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "no connection" in refusal(f"http://127.0.0.1:{closed.getsockname()[1]}/a.pt")
    assert "no valid URL" in refusal("http:///a.pt")
    assert "must start with https://" in refusal("ftp://127.0.0.1/a.pt")
    assert "there is no checkpoint" in refusal(f"{web.url}/")


def test_an_index_is_followed_down_and_odd_names_are_looked_into(web):
    (web.folder / "run 1").mkdir()
    torch.save(1, web.folder / "run 1" / "last.ckpt")
    torch.save(1, web.folder / "cached_train_512")
    torch.save(1, web.folder / ".hidden.pt")
    (web.folder / "LICENSE").write_text("none")
    (web.folder / "notes.txt").write_text("none")
    files = ckptdoctor.inspect(f"{web.url}/", target=NEW).files
    assert [f.path[len(web.url) :] for f in files] == ["/cached_train_512", "/run%201/last.ckpt"]
    assert "/notes.txt" not in [path for path, _ in web.requests]


def test_an_index_is_read_as_html():
    page = """<![odd]><A class=x HREF=a.pt>a</A> <a href='b&amp;c.pt'>b</a> <a name="top">
    <!-- <a href="old.pt"> --> <a data-href="no.pt" href="it's.pt">c</a> <a href="cut"""
    assert _IndexPage(page).targets == ["a.pt", "b&c.pt", "it's.pt"]


@pytest.mark.parametrize(("fault", "flags"), [(None, []), ("circle", ["--json"])])
def test_credentials_are_sent_as_given_and_never_printed(web, fault, flags):
    (web.folder / "a.pt").write_bytes(pickle.dumps(1))
    web.fault = fault
    url = web.url.replace("://", "://alice:hunter2@") + "/a.pt?Signature=s3cr%2Fet~&download=1"
    command = [sys.executable, "-m", "ckptdoctor", "inspect", url, "--target", NEW, *flags]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)
    path, headers = web.requests[0]
    assert path == "/a.pt?Signature=s3cr%2Fet~&download=1"
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"alice:hunter2").decode()
    assert run.returncode == (2 if fault else 1)  # the suffix asks for torch.load
    assert "/a.pt?Signature=***&download=1" in run.stdout
    assert not any(word in run.stdout + run.stderr for word in ("alice", "hunter2", "s3cr"))
    assert not flags or json.loads(run.stdout)["files"][0]["verdict"] == "unknown"


def test_the_missing_extra_is_named(web, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    said = refusal(f"{web.url}/a.pt")
    assert "ckptdoctor[remote]" in said and said.endswith(install_command("remote"))


@pytest.mark.parametrize("longest", [3_000, 100_000])
def test_short_answers_are_put_together(web, longest):
    torch.save({name: torch.rand(30_000) for name in "abcd"}, path := web.folder / "a.pt")
    web.longest_answer = longest
    file = only(f"{web.url}/a.pt", deep=True, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
    assert (file.verdict, file.facts.tensors.count) == ("loads", 4)
    assert web.sent == path.stat().st_size


def test_a_file_that_is_replaced_between_two_short_answers_is_not_judged(web):
    torch.save(torch.ones(3), web.folder / "a.pt")
    web.longest_answer, web.fault, web.healthy_requests = 200, "replaced", 3
    assert "changed while it was read" in refusal(f"{web.url}/a.pt")


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", [7]),
        ("60", [60]),
        ("Sat, 01 Jan 2000 00:00:09 GMT", [9]),  # by the server's clock
        ("Saturday, 01-Jan-00 00:00:09 GMT", [9]),
        ("Sat Jan  1 00:00:09 2000", [9]),
        ("Fri, 31 Dec 1999 23:00:00 GMT", [0]),
        ("soon", []),
        ("-1", []),
        ("Sat, 01 Jan 99999999999999999999 00:00:09 GMT", []),
    ],
)
def test_retry_after_is_read_as_seconds_or_a_date(web, waits, status, header, seconds):
    torch.save(torch.ones(3), web.folder / "a.pt")
    web.busy_answers = [(status, header)]
    assert only(f"{web.url}/a.pt").verdict == "loads"
    assert waits == seconds


def test_the_wait_is_the_one_that_the_server_asks_for(web, monkeypatch):
    slept = []
    monkeypatch.setattr("ckptdoctor.remote.web.time", SimpleNamespace(sleep=slept.append))
    torch.save(torch.ones(3), web.folder / "a.pt")
    web.busy_answers = [(429, "5"), (503, "2")]
    assert only(f"{web.url}/").verdict == "loads"
    assert slept == [5, 2]


@pytest.mark.parametrize("header", ["61", "9" * 5000, "Sun, 02 Jan 2000 00:00:00 GMT"], ids=len)
def test_a_wait_past_the_cap_is_refused_at_once(web, header):
    web.busy_answers = [(429, header)]
    assert "asks for a wait of more than 60 seconds" in refusal(f"{web.url}/a.pt")
    assert len(web.requests) == 1


def test_a_server_that_stays_busy_is_given_up(web, waits):
    web.busy_answers = [(429, "1")] * 10
    assert "is busy" in refusal(f"{web.url}/a.pt")
    assert len(web.requests) == 3


def test_values_are_read_once_and_in_large_ranges(web):
    weights = {f"layers.{n}.weight": torch.ones(256, 256).t() for n in range(120)}
    weights["layers.7.weight"][3, 3] = torch.nan
    torch.save(weights, web.folder / "a.pt")
    file = only(f"{web.url}/a.pt", values=True)
    assert [(each.key, each.found) for each in file.values.nan] == [("layers.7.weight", 1)]
    assert len(web.requests) < 20
    assert web.sent < 1.05 * (web.folder / "a.pt").stat().st_size
    assert ckptdoctor.diff(f"{web.url}/a.pt", web.folder / "a.pt", deep=True).equal == 120
