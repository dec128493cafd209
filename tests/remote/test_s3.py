import hashlib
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


@pytest.fixture
def versioned(s3):
    s3.client.put_bucket_versioning(Bucket=s3.bucket, VersioningConfiguration={"Status": "Enabled"})
    return s3


def test_the_version_in_the_url_is_the_one_that_is_judged(versioned):
    s3, whole = versioned, saved(torch.zeros(200_000))
    good, cut = s3.put("a.pt", whole), s3.put("a.pt", whole[:500_000])
    s3.put("a.pt", saved(1))
    urls = [f"{s3.url}/a.pt{query}" for query in (f"?versionId={good}", f"?versionId={cut}", "")]
    found = [(file.path, file.verdict, file.facts.size) for url in urls for file in reports(url)]
    assert found == [
        (urls[0], "loads", len(whole)),
        (urls[1], "fails", 500_000),
        (urls[2], "loads", len(saved(1))),
    ]
    assert not any("versions" in request["QUERY_STRING"] for request in s3.requests)


def test_a_version_of_a_deleted_object_is_read_also_if_its_id_is_escaped(versioned):
    version = versioned.put("a.pt", saved(1)).replace("-", "%2D")
    versioned.client.delete_object(Bucket=versioned.bucket, Key="a.pt")
    assert reports(f"{versioned.url}/a.pt?versionId={version}")[0].verdict == "loads"


def test_the_version_from_before_versioning_is_null(s3):
    s3.put("a.pt", saved(1))
    s3.client.put_bucket_versioning(Bucket=s3.bucket, VersioningConfiguration={"Status": "Enabled"})
    s3.put("a.pt", b"")
    assert reports(f"{s3.url}/a.pt?versionId=null")[0].verdict == "loads"


@pytest.mark.parametrize(
    ("place", "said"),
    [
        ("run/a.pt?versionId=other", "there is no such version"),
        ("run/a.pt?versionId=", "its versionId is empty"),
        ("run?versionId=other", "there is no such version"),
        ("run/?versionId=other", "a prefix has no versions"),
    ],
)
def test_a_version_that_is_not_there_never_stands_for_the_newest(versioned, place, said):
    versioned.put("run/a.pt", saved(1))
    ((finding,),) = (file.findings for file in reports(f"{versioned.url}/{place}"))
    assert finding.code == "unreadable"
    assert said in finding.message


def test_a_server_that_answers_with_another_version_is_noticed(versioned):
    old = versioned.put("a.pt", b"")
    versioned.put("a.pt", saved(1))
    versioned.ignores_versions = True
    (file,) = reports(f"{versioned.url}/a.pt?versionId={old}")
    assert "the server doesn't give the version" in file.findings[0].message


def test_short_answers_are_put_together(s3):
    s3.put("a.pt", data := saved(torch.rand(100_000)))
    s3.longest_answer = 50_000
    digest = hashlib.sha256(data).hexdigest()
    (file,) = ckptdoctor.inspect(f"{s3.url}/a.pt", target=NEW, sha256=digest).files
    assert file.verdict == "loads"


def test_retry_after_is_honoured_up_to_its_cap(s3, waits):
    s3.put("a.pt", saved(1))
    s3.busy_answers = [(503, "4"), (429, "5")]
    assert reports(f"{s3.url}/a.pt")[0].verdict == "loads"
    assert waits == [4, 5]
    s3.busy_answers = [(503, "61")]
    assert "more than 60 seconds" in reports(f"{s3.url}/a.pt")[0].findings[0].message
    s3.busy_answers = [(503, "1")] * 10
    assert "is busy" in reports(f"{s3.url}/a.pt")[0].findings[0].message
    assert len(s3.busy_answers) == 7
