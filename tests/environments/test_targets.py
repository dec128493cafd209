"""Declared targets, the files that hold them, and the choice of an interpreter."""

import json
import sys
import venv
from pathlib import Path

import numpy
import pytest
import torch
from kit import codes, inspect

import ckptdoctor
from ckptdoctor.environments import declared
from ckptdoctor.knowledge import intervals, measuring, profile

PINS = "torch==1.4.0+cpu\nnumpy==1.19.5\n"


def versions(spec):
    return {variant.environment.torch.version for variant in declared.target_of(spec).variants}


@pytest.mark.parametrize(
    "name, content",
    [
        ("requirements.txt", PINS.encode()),
        ("requirements.txt", PINS.replace("\n", "\r\n").encode("utf-16")),
        ("requirements.txt", f"# für alle\n{PINS}".encode("utf-8-sig")),
        ("requirements.txt", f"# für alle\n{PINS}".encode("latin-1")),
        (
            "requirements.txt",
            b"-i https://x.test\n-e .\nTorch == 1.4.0+cpu \\\n  --hash=sha256:00  # via x\n",
        ),
        (
            "requirements.txt",
            b"torch @ https://x.test/torch-1.4.0%2Bcpu-cp36-cp36m-linux_x86_64.whl",
        ),
        ("requirements.txt", b"torch==1.4.0\ntorch==2.6.0; python_version < '2'"),
        ("conda.txt", b"# platform: linux-64\n_libgcc_mutex=0.1=main\npytorch=1.4.0=py3.6_cpu_0\n"),
        (
            "environment.yml",
            b"name: a\ndependencies:\n  - pytorch::pytorch=1.4.0\n  - pip:\n    - six\n",
        ),
        ("uv.lock", b'version = 1\n[[package]]\nname = "torch"\nversion = "1.4.0"\n'),
        ("Pipfile.lock", b'{"_meta": {}, "default": {"torch": {"version": "==1.4.0"}}}'),
    ],
)
def test_a_target_file_however_it_was_saved(name, content):
    Path(name).write_bytes(content)
    assert {version.partition("+")[0] for version in versions(name)} == {"1.4.0"}


def test_includes_and_ranges():
    Path("base.txt").write_text("torch>=2.1")
    Path("all.txt").write_text("-r base.txt\ntorch<2.4")
    assert versions("all.txt") == versions("torch>=2.1,<2.4") == {"2.1.2", "2.2.2", "2.3.1"}
    assert versions("torch==1.8.0.post2") == {"1.8.0.post2"}


@pytest.mark.parametrize(
    "spec, said",
    [
        ("torch=>1", "can't read"),
        ("os=amiga", "none of linux"),
        ("torch<0.1", "no torch fits"),
        ("gpus=many", "no count"),
        ("absent.txt", "no text file"),
        ("loop.txt", "includes itself"),
        ("odd.json", "no lock file"),
    ],
)
def test_a_wrong_target_is_named(spec, said):
    Path("loop.txt").write_text("-r loop.txt")
    Path("odd.json").write_text("{}")
    with pytest.raises(ckptdoctor.CkptDoctorError, match=said):
        declared.target_of(spec)


def test_the_worst_counts_and_what_is_left_open_is_said(weights):
    assert inspect("weights.pt", "torch>=1.5").verdict == "loads"
    assert inspect("weights.pt", ["torch==2.6", "torch==1.4"]).verdict == "fails"
    assert {f.depends_on for f in inspect("weights.pt", "torch<1.7").findings} == {"torch"}
    torch.save(numpy.ones(1), "array.pt")
    (finding,) = inspect("array.pt", "torch==2.3,python==3.10").findings
    assert (finding.code, finding.depends_on) == ("name-missing", "numpy")
    assert inspect("array.pt", "torch==2.3,numpy>=2").verdict == "loads"


def test_releases_that_were_not_measured(weights):
    assert codes(inspect("weights.pt", "torch==2.99"), "warning") == ["release-assumed"]
    torch.save([1], "old.pt", _use_new_zipfile_serialization=False)
    assert inspect("old.pt", "torch==0.4.1").verdict == "unknown"
    torch.save([1], "four.pt", pickle_protocol=4)
    assert inspect("four.pt", "torch==1.5,python==3.5").verdict == "unknown"


def test_env_json_is_a_target(cli, weights):
    Path("there.json").write_text(cli("env", "--json", "--python", sys.executable).stdout)
    assert versions("there.json") == {str(torch.__version__)}
    assert "pytest" in declared.target_of("there.json").environment.libraries()


def test_with_no_torch_anywhere_the_range_is_the_answer(weights, monkeypatch, tmp_path):
    venv.create("bare", symlinks=sys.platform != "win32")
    assert codes(ckptdoctor.inspect("weights.pt", python="bare").files[0])[0] == "torch-missing"
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "bare"))
    report = ckptdoctor.inspect("weights.pt")
    assert report.verdict == "loads" and "no torch" in report.targets[0]
    assert report.files[0].survey.loads_on == "1.5 to 2.14"


def test_a_wrong_interpreter_is_named(cli, weights):
    done = cli("inspect", "weights.pt", "--python", "weights.pt")
    assert done.returncode == 2 and "no Python interpreter" in done.stderr


def test_every_minor_release_is_measured():
    minors = [(1, n) for n in range(14)] + [(2, n) for n in range(15)]
    assert [release.minor for release in profile.releases("torch")] == minors
    pythons = [(2, 7)] + [(3, n) for n in range(6, 15)]
    assert [release.minor for release in profile.releases("python")] == pythons


def test_the_collector_measures_on_the_spot_what_is_shipped(monkeypatch, tmp_path):
    monkeypatch.setenv("CKPTDOCTOR_CACHE", str(tmp_path / "ckptdoctor"))
    measured = measuring.on_the_spot(sys.executable, "numpy", numpy.__version__)
    (shipped,) = profile.around("numpy", numpy.__version__)
    assert measured.section("loading", "writer") == shipped.section("loading", "writer") != {}
    (cache,) = tmp_path.glob("ckptdoctor/*.json")
    sections = json.loads(cache.read_text())["tables"]["loading"]
    assert intervals.Table(intervals.render({"1.0": sections})).by_release() == {"1.0": sections}
