import io
import json
import subprocess
import sys
from pathlib import Path

import ckptdoctor
from ckptdoctor.report import progress

NEW = "torch==2.6.0,python==3.12"


def test_jsonl_has_the_files_of_json_a_line_each(store, inspect_command):
    whole = inspect_command("store", "--target", NEW, "--json")
    lines = inspect_command("store", "--target", NEW, "--jsonl", "--jobs", "2")
    files = [{"schema": 1} | file for file in json.loads(whole.stdout)["files"]]
    assert [json.loads(line) for line in lines.stdout.splitlines()] == files
    assert (len(files), lines.returncode, lines.stderr) == (6, 1, "")


def test_the_summary_groups_by_cause_and_names_the_common_releases(store, inspect_command):
    summary = inspect_command("store", "absent.pt", "--target", NEW).stdout.split("By cause:")[1]
    rows = [line.split()[:3] for line in summary.splitlines()[1:7:2]]
    assert rows == [["1", "file", code] for code in ("weights-only", "truncated", "unreadable")]
    assert "No release of torch loads 1 file." in summary
    assert "Loads the 5 other files: torch 1.5 to 2.5; with weights_only=False, 1.5 to" in summary
    assert "7 files: 4 loads, 1 unknown, 2 fails." in summary


def test_the_common_releases_are_those_in_which_each_file_loads(store):
    (store / "cut.pt").unlink()
    report = ckptdoctor.inspect(store, target=NEW)
    rows = [dict(file.survey.verdicts) for file in report.files]
    common = [release for release in rows[0] if all(row[release] == "loads" for row in rows)]
    found = report.summary.releases
    assert (found.files, found.hopeless, found.loads_on) == (5, 0, f"{common[0]} to {common[-1]}")


def test_a_file_that_may_load_is_not_called_hopeless(store):
    (store / "opaque.pkl").write_bytes(b"\x80\x02\x82\x01.")  # imports by an extension code
    found = ckptdoctor.inspect(store, target=NEW).summary.releases
    assert (found.files, found.hopeless, found.unsurveyed) == (5, 1, 1)


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_the_bar_is_drawn_on_a_terminal_only(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for stream, is_drawn in ((Screen(), True), (io.StringIO(), False)):
        monkeypatch.setattr(sys, "stderr", stream)
        assert list(progress.tracked("abc", 3, prints=False)) == ["a", "b", "c"]
        assert ("1/3" in stream.getvalue()) == is_drawn


def test_json_of_one_local_file_imports_nothing_heavy(store):
    command = [sys.executable, "-X", "importtime", "-m", "ckptdoctor", "inspect", "--json"]
    run = subprocess.run([*command, store / "a.pt"], capture_output=True, text=True, timeout=100)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "json" in imported
    assert not imported & {"rich", "torch", "fsspec", "multiprocessing", "concurrent.futures"}


def test_the_benchmarks_tables_follow_from_the_measurements(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from speed import INSPECTED, Cost, growth_row, target_rows

    times = {"ckptdoctor": 0.4, "load": 2.0, "picklescan": 0.2, "resized": 0.02}
    costs = {name: Cost(seconds, seconds, 30) for name, seconds in times.items()}
    rows = [row[2:] for row in target_rows("inspect", INSPECTED[0], costs)]
    assert rows[:2] == [["0.200", "0.1", "**missed**"], ["2.000", "3", "met"]]
    assert growth_row("inspect", INSPECTED[0], costs)[2:] == ["x20.00", "x1.00", "**missed**"]
