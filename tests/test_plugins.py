"""The manual's example library and format, each one module in a copy of the package."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from kit import NEW, OLD, ROOT
from trees import WEIGHTS, put, snapshot

from ckptdoctor.conversion import passes
from ckptdoctor.model.fixes import Form

VECTOR = b"TVEC" + struct.pack("<3f", 1, 2, 3)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs a command line of the copy, and gives its exit code and its JSON."""
    top = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "ckptdoctor", top / "ckptdoctor")
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    library, file_format = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    put(top / "ckptdoctor/libraries/tinynet.py", library)
    put(top / "ckptdoctor/formats/tvec.py", file_format)

    def run(*words):
        command = [sys.executable, "-m", "ckptdoctor", *words, "--json"]
        variables = os.environ | {"PYTHONPATH": str(top)}
        done = subprocess.run(command, capture_output=True, env=variables, timeout=100)
        return done.returncode, json.loads(done.stdout or done.stderr)

    return run


@pytest.fixture
def model():
    put("top/m/tinynet.json", '{"activation": "silu"}')
    put("top/m/weights.pt")
    return "top/m"


def codes(said):
    return [finding["code"] for finding in said["files"][0]["findings"]]


def test_a_library_judges_its_folder_and_the_parts_in_it(extended, model):
    assert extended("inspect", "top", "--target", f"{NEW},tinynet==2.0")[0] == 0
    assert codes(extended("inspect", "top", "--target", NEW)[1]) == ["reader-unknown"]
    code, said = extended("inspect", "top", "--target", f"{OLD},tinynet==1.0")
    assert (code, codes(said)) == (1, ["archive-too-new", "tinynet-activation"])
    assert said["files"][0]["loader"] == "tinynet.load"


def test_a_library_converts_its_folder(extended, model):
    target = f"{OLD},tinynet==1.0"
    assert extended("convert", model, "-o", "out", "--target", target)[0] == 0
    assert json.loads(Path("out/tinynet.json").read_text()) == {"activation": "swish"}
    assert torch.equal(torch.load("out/weights.pt")["w"], WEIGHTS["w"])
    assert extended("inspect", "out", "--target", target)[0] == 0


def test_cache_fixes_both_and_undoes_that(extended, model):
    put("top/cut.tvec", VECTOR[:-1])
    before = snapshot()
    code, said = extended("cache", "top", "--fix", "--idle", "0", "--target", f"{NEW},tinynet==1.0")
    done = {Path(each["path"]).name: each["action"] for each in said["actions"]}
    assert (code, done) == (0, {"cut.tvec": "set aside", "m": "converted"})
    extended("cache", "restore", "top")
    extended("cache", "purge", "top")
    assert snapshot() == before


def test_explain_knows_a_librarys_errors(extended):
    said = extended("explain", "ValueError: unknown activation 'silu'")[1]
    assert "tinynet-activation" in json.dumps(said)


def test_a_format_is_found_judged_and_converted(extended):
    put("top/vector", VECTOR)
    (file,) = extended("inspect", "top", "--target", NEW)[1]["files"]
    assert (file["format"], file["loader"], file["verdict"]) == ("tvec", "tvec.load", "loads")
    said = extended("inspect", "top", "--target", NEW, "--loader", "torch.load")[1]
    assert codes(said) == ["wrong-loader"]
    assert extended("convert", "top/vector", "-o", "out.pt", "--target", NEW)[0] == 0
    assert torch.load("out.pt").tolist() == [1, 2, 3]


def test_a_plain_torch_file_imports_the_rules_of_no_library():
    put("a.pt")
    program = (
        f"import ckptdoctor, sys; ckptdoctor.inspect('a.pt', target={NEW!r}); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    assert "ckptdoctor.libraries.datasets" in modules.split()
    assert not re.findall(r"ckptdoctor\.libraries\.\w+\.(?:rules|read|edits)", modules)


def test_every_form_that_a_rule_can_name_is_rewritten():
    assert {*passes.REWRITERS, *passes.STORAGE_FORMS, Form.TENSOR_WITH_NEGATIVE_BIT} == set(Form)
