import json
import subprocess
import sys
import venv

import pytest

from ckptdoctor.environments import declared, installed
from ckptdoctor.operations import describing, explaining

SPAWNED = """Traceback (most recent call last):
  File "multiprocessing/spawn.py", line 115, in _main
    self = reduction.pickle.load(from_parent)
_pickle.UnpicklingError: pickle data was truncated"""


def codes(spec):
    return [finding.code for finding in describing.describe(declared.target_of(spec)).findings]


@pytest.mark.parametrize(
    ("code", "bad", "good"),
    [
        ("datasets-split-bug", "datasets==1.0.0 datasets==1.1.2", "datasets==1.1.3 datasets"),
        ("datasets-filter-bug", "datasets==2.6.0", "datasets==2.6.1 datasets==2.5.2"),
        (
            "dlpack-abort",
            "torch==1.13.0,numpy==1.22.4 torch==1.13.1+cpu,numpy==1.23.5",
            "torch==1.13.1,numpy==1.24.0 torch==1.12.1,numpy==1.23.5 torch==1.13.1",
        ),
        (
            "numpy-abi",
            "torch==2.2.2,numpy==2.0.0 torch==2.4.0,numpy==2.1.0,os=windows",
            "torch==2.3.0,numpy==2.0.0 torch==2.2.2,numpy==1.26.4",
        ),
        (
            "torchvision-mismatch",
            "torch==2.6.0,torchvision==0.20.1 torch==2.0.0,torchvision==0.14.1",
            "torch==1.4.0,torchvision==0.5.0 torch==1.13.1,torchvision==0.14.1 "
            "torch==2.0.0,torchvision==0.15.1 torch==2.6.0,torchvision==0.21.0",
        ),
        (
            "transformers-ignores-torch",
            "transformers==4.52.1,torch==2.0.1 transformers==5.20.0,torch==2.5.1",
            "transformers==4.51.3,torch==2.0.1 transformers==5.20.0,torch==2.6.0",
        ),
        (
            "sentencepiece-crash",
            "torch==1.4.0,sentencepiece==0.1.94,os=linux",
            "torch==1.4.0,sentencepiece==0.1.95 torch==1.5.0,sentencepiece==0.1.94",
        ),
        (
            "pyarrow-too-new",
            "datasets==2.14.6,pyarrow==21.0.0",
            "datasets==2.14.7,pyarrow==21.0.0 datasets==2.14.6,pyarrow==20.0.0",
        ),
    ],
)
def test_known_bad_releases(code, bad, good):
    assert [codes(spec) for spec in bad.split()] == [[code]] * len(bad.split())
    assert not any(codes(spec) for spec in good.split())


def test_env_gives_the_symptom_the_source_and_the_cure():
    command = [sys.executable, "-m", "ckptdoctor", "env", "--json", "--target"]
    run = subprocess.run([*command, "torch==1.13.1,numpy==1.23.5"], capture_output=True, text=True)
    (finding,) = json.loads(run.stdout)["findings"]
    assert run.returncode == 1
    assert "PyEval_SaveThread" in finding["details"]["symptom"]
    assert "pytorch" in finding["details"]["source"]
    assert "numpy 1.24" in finding["help"][0]


def test_unmet_requirements_are_judged_for_the_target_python(tmp_path):
    venv.create(tmp_path, symlinks=sys.platform != "win32")
    packages = next(tmp_path.rglob("site-packages"))
    requirements = [
        "dill<0.3.9",
        "fsspec[http]>=2023.1",
        "pyarrow>=15",
        "scipy; extra == 'tests'",
        "pandas; python_version < '3'",
        "requests",
        "not a requirement",
    ]
    for name, version, needs in [
        ("datasets", "3.6.0", requirements),
        ("dill", "0.4.0", []),
        ("pyarrow", "17.0.0.dev1", []),
    ]:
        (folder := packages / f"{name}-{version}.dist-info").mkdir()
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {n}" for n in needs)]
        (folder / "METADATA").write_text("\n".join(lines))
    findings = describing.describe(installed.target_of(str(tmp_path))).findings
    assert [finding.message for finding in findings] == [
        "datasets 3.6.0 requires dill<0.3.9, and 0.4.0 is installed",
        "datasets 3.6.0 requires fsspec>=2023.1, and it is not installed",
    ]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("StopIteration: Caught StopIteration in replica 0 on device 0.", "replica-parameters"),
        ("TypeError: can't pickle _thread.RLock objects", "unpicklable"),
        ("TypeError: cannot pickle '_thread.RLock' object", "unpicklable"),
        (SPAWNED, "parent-died"),
        ("ValueError: Columns ['train', 'test'] not in the dataset.", "datasets-split-bug"),
        ("    pickler.dump(obj)\nMemoryError", "save-memory"),
        ("MemoryError: Error assigning 4096 bytes", "training-memory"),
        ("PyEval_SaveThread: the function must be called with the GIL held", "dlpack-abort"),
        ("RuntimeError: Numpy is not available", "numpy-abi"),
        ("RuntimeError: operator torchvision::nms does not exist", "torchvision-mismatch"),
        ("AttributeError: module 'pyarrow' has no attribute 'PyExtensionType'", "pyarrow-too-new"),
    ],
)
def test_errors_that_no_file_causes(text, code):
    first = explaining.causes(text)[0]
    assert (first.code, first.blames_file) == (code, False)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("version 3, but the maximum supported version for reading is 2.", "archive-too-new"),
        ("ModuleNotFoundError: No module named 'numpy._core'", "name-missing"),
        ("WeightsUnpickler error: Unsupported global: GLOBAL feats.Feat", "weights-only"),
        ("_pickle.UnpicklingError: pickle data was truncated", "truncated"),
        ("ValueError: Feature type 'List' not found.", "feature-type"),
        ("OSError: Expected to be able to read 16000 bytes for message body, got 808", "arrow-cut"),
        ("PytorchStreamReader failed locating file data.pkl", "save-died"),
        ("[W095] Model 'en_pipeline' (0.0.0) was trained with spaCy v3.4", "spacy-range"),
        ("RegistryError: [E893] Could not find function", "function-missing"),
        ("Re-running 'go': spaCy minor version changed", "lock-outdated"),
        ("ValueError: node array from the pickle has an incompatible dtype", "tree-layout"),
        ("TypeError: code() argument 13 must be str, not int", "foreign-bytecode"),
        ("Object arrays cannot be loaded when allow_pickle=False", "allow-pickle"),
        ("There is no item named 'version' in the archive", "export-schema"),
    ],
)
def test_errors_that_a_file_causes(text, code):
    first = explaining.causes(text)[0]
    assert (first.code, first.blames_file) == (code, True)


def test_an_error_without_its_traceback_lists_both_kinds_of_cause():
    found = {rule.code for rule in explaining.causes("EOFError: Ran out of input")}
    assert found >= {"parent-died", "save-died", "empty-file"}
