import io
import json
import os
import signal
import subprocess
import sys

import pytest
import torch

import ckptdoctor

NEW = "torch==2.6.0,python==3.12"


def saved(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def reports(url):
    return ckptdoctor.inspect(url, target=NEW, jobs=None).files


def test_a_large_object_is_read_by_range(s3):
    s3.put("big.pt", saved({str(n): torch.zeros(20_000) for n in range(300)}))
    (file,) = reports(f"{s3.url}/big.pt")
    assert (file.verdict, file.facts.tensors.count) == ("loads", 300)
    assert len(s3.requests) <= 6
    assert s3.sent < 1_000_000


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_prefix_is_a_folder(s3, slash):
    for key in ("run/a.pt", "run/deep/b c?.pt", "run/cache", "run-2/a.pt", "run/.git/a.pt"):
        s3.put(key, saved(1))
    s3.put("run/config.json", b"{}")
    s3.put("run/deep/", b"")
    found = {file.path: file.verdict for file in reports(f"{s3.url}/run{slash}")}
    assert found == {f"{s3.url}/run/{key}": "loads" for key in ("a.pt", "cache", "deep/b c?.pt")}
    assert len(reports(s3.url + slash)) == 4


@pytest.mark.parametrize(
    ("key", "said"),
    [
        ("denied.pt", "access is denied"),
        ("absent.pt", "there is no such file"),
        ("logs", "there is no checkpoint"),
    ],
)
def test_what_cannot_be_read_says_why(s3, key, said):
    s3.put("denied.pt", saved(1))
    s3.put("logs/out.txt", b"done")
    ((finding,),) = (file.findings for file in reports(f"{s3.url}/{key}"))
    assert finding.code == "unreadable"
    assert said in finding.message


def test_an_object_that_is_replaced_midway_is_not_judged(s3):
    s3.put("a.pt", saved(torch.zeros(200_000)))

    def replace_after_the_first_range():
        if "HTTP_RANGE" in s3.requests[-1]:
            s3.on_request = lambda: None
            s3.put("a.pt", saved(torch.ones(300_000)))

    s3.on_request = replace_after_the_first_range
    assert "changed while it was read" in reports(f"{s3.url}/a.pt")[0].findings[0].message


def test_a_public_bucket_needs_no_keys(s3, monkeypatch):
    s3.put("a.pt", saved(1), ACL="public-read")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert reports(f"{s3.url}/a.pt")[0].verdict == "loads"
    assert not any("HTTP_AUTHORIZATION" in request for request in s3.requests)


def test_keys_in_the_url_are_refused_and_hidden(s3):
    (file,) = reports("s3://AKIAKEY:se/cret@bucket/a.pt")
    assert file.path == "s3://***@bucket/a.pt"
    assert "not from the URL" in file.findings[0].message
    assert "cret" not in repr(file)


def test_a_cluster_that_loses_a_worker_gives_the_results_of_a_plain_run(s3):
    import dask
    from distributed import LocalCluster

    kinds = [saved(torch.ones(2)), saved({"r": range(3)}), saved(torch.ones(2))[:-30], b""]
    for number in range(40):
        s3.put(f"{number:02}.pt", kinds[number % 4])
    command = [sys.executable, "-m", "ckptdoctor", "inspect", s3.url, "--target", NEW, "--json"]
    plain = subprocess.run(command, capture_output=True, timeout=100)

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),  # to the dead worker
    ):
        victims = [next(iter(cluster.workers.values())).pid]
        s3.requests.clear()

        def kill_midway():
            if len(s3.requests) > 30 and victims:
                os.kill(victims.pop(), getattr(signal, "SIGKILL", signal.SIGTERM))

        s3.on_request = kill_midway
        command += ["--scheduler", cluster.scheduler_address]
        spread = subprocess.run(command, capture_output=True, timeout=100)
    assert not victims
    assert (spread.returncode, spread.stdout, spread.stderr) == (1, plain.stdout, b"")
    verdicts = json.loads(plain.stdout)["summary"]["verdicts"]
    assert (verdicts["loads"], verdicts["fails"]) == (10, 30)
