import json
import os
import sys

import pytest

import ckptdoctor
from ckptdoctor.diagnosis.baseline import change_of
from ckptdoctor.model.findings import Finding, Severity, Verdict

NEW, BEFORE, OLD = (
    f"torch=={torch},python=={python}"
    for torch, python in [("2.6.0", "3.12"), ("2.5.1", "3.12"), ("1.4.0", "3.6")]
)


def changes(**options):
    files = ckptdoctor.inspect("store", **options).files
    return {os.path.basename(f.path): f.change for f in files if f.change != "none"}


def test_only_a_new_fault_exits_1(store, inspect_command):
    run = inspect_command("store", "--target", NEW, "--baseline", BEFORE)
    assert run.returncode == 1
    newly, already = run.stdout.split("Newly broken:")[1].split("Broken in the baseline too:")
    assert "weights-only" in newly and "args.pt" in newly and "cut.pt" not in newly
    assert "truncated" in already and "1 newly broken, 1 already broken" in already

    (store / "args.pt").unlink()
    run = inspect_command("store", "--target", NEW, "--baseline", BEFORE, "--json")
    report = json.loads(run.stdout)
    assert run.returncode == 0
    assert report["baseline"] == ["torch 2.5.1 on Python 3.12"]
    assert [file["baseline"] for file in report["files"] if file["verdict"] == "fails"] == [
        {"verdict": "fails", "codes": ["truncated"], "change": "already-broken"}
    ]
    assert report["summary"]["changes"]["already-broken"] == 1


def test_an_unreadable_path_is_not_excused(store, inspect_command):
    assert inspect_command("absent.pt", "--target", NEW, "--baseline", BEFORE).returncode == 2


def test_an_interpreter_can_be_the_baseline(store):
    assert changes(target=OLD, baseline=sys.executable) == {
        "args.pt": "already-broken",
        "cut.pt": "already-broken",
        "zip.pt": "newly-broken",
    }
    report = ckptdoctor.inspect("store", target=OLD, baseline=sys.prefix)
    assert [file.path for file in report.newly_broken] == [os.path.join("store", "zip.pt")]


def test_an_argument_that_the_baseline_lacks_breaks_nothing_in_it(store):
    found = changes(target=NEW, baseline="torch==1.8.0,python==3.8", weights_only=True)
    assert found == {"args.pt": "newly-broken", "cut.pt": "already-broken"}


def finding(code, effect=Verdict.FAILS, depends_on=None):
    return Finding(code, Severity.ERROR, "", effect, depends_on=depends_on)


ERROR, OTHER = finding("a"), finding("b")
MAYBE, DOUBT = finding("a", depends_on="os"), finding("c", Verdict.UNKNOWN)


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ([], [], "none"),
        ([ERROR], [], "fixed"),
        ([ERROR], [OTHER], "already-broken"),
        ([ERROR], [DOUBT], "already-broken"),
        ([], [DOUBT], "unknown"),
        ([DOUBT], [ERROR], "newly-broken"),
        ([MAYBE], [MAYBE], "already-broken"),
        ([MAYBE], [ERROR], "newly-broken"),
        ([MAYBE], [MAYBE, OTHER], "newly-broken"),
    ],
)
def test_doubt_about_the_baseline_hides_no_fault(before, after, change):
    assert change_of(before, after) == change
