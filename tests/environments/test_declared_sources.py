"""A declared library is judged by the source in its wheel."""

import json
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch
from kit import NEW, codes, convert, inspect
from local_index import tarred

import ckptdoctor
from ckptdoctor.environments import declared, import_names, package_search
from ckptdoctor.model.errors import UsageError
from ckptdoctor.remote.index import IndexSettings, lazy_index

BASE = "import torch\nclass Base(torch.nn.Module):\n    def forward(self, x): return x * self.scale"
BLOCK = """
from tinynet.base import Base
class Block(Base):
    def __init__(self):
        super().__init__()
        self.scale = 2
"""
SOURCE = {"tinynet/__init__.py": "", "tinynet/base.py": BASE, "tinynet/layers.py": BLOCK}
MOVED = {
    "tinynet/__init__.py": "",
    "tinynet/base.py": BASE,
    "tinynet/nn/__init__.py": "",
    "tinynet/nn/layers.py": BLOCK,
}


@pytest.fixture
def model(monkeypatch):
    """`model.pt`, a whole model of the class tinynet.layers.Block."""
    layers = types.ModuleType("tinynet.layers")
    layers.Block = type("Block", (torch.nn.Module,), {"__module__": layers.__name__})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tinynet", types.ModuleType("tinynet"))
        patch.setitem(sys.modules, layers.__name__, layers)
        block = layers.Block()
        block.scale, block.weight = 2, torch.nn.Parameter(torch.ones(2))
        torch.save(block, "model.pt")


def judged(pin="tinynet==1.0", **options):
    return inspect("model.pt", f"{NEW},{pin}", weights_only=False, **options)


def test_names_and_attributes_are_checked_in_the_wheel(index, model):
    index.add("tinynet", "1.0", SOURCE)
    index.add("tinynet", "2.0", SOURCE | {"tinynet/layers.py": "class Other: pass"})
    renamed = {path: text.replace("scale", "gain") for path, text in SOURCE.items()}
    index.add("tinynet", "3.0", renamed)
    good, lacking, changed = (judged(f"tinynet=={number}.0") for number in "123")
    assert (good.verdict, [finding.evidence for finding in good.checked]) == ("loads", ["wheel"])
    assert (lacking.verdict, codes(lacking)) == ("fails", ["name-missing"])
    assert lacking.findings[0].message.startswith("tinynet 2.0 (tinynet/layers.py) has no")
    assert codes(changed) == ["module-attribute"]
    index.log.clear()
    assert [judged(offline=offline).verdict for offline in (False, True)] == ["loads", "loads"]
    assert not index.log


def test_an_attribute_that_no_module_has_is_not_taken_to_be_inherited(index, model):
    for version, read in [("1.0", "self.children"), ("2.0", "self.gain")]:
        index.add("tinynet", version, SOURCE | {"tinynet/base.py": f"{BASE} + {read}"})
    assert [judged(f"tinynet=={number}.0").verdict for number in "12"] == ["loads", "unknown"]


@pytest.mark.parametrize("place", ["layers", "blocks"])
def test_a_moved_class_is_followed(index, model, place, monkeypatch):
    files = {path.replace("layers", place): text for path, text in MOVED.items()}
    index.add("tinynet", "1.0", files)
    outcome = convert("model.pt", target=f"{NEW},tinynet==1.0", weights_only=False)
    assert outcome.status == "converted"
    assert f"tinynet.nn.{place}".encode() in Path("out.pt").read_bytes()
    monkeypatch.setattr(package_search, "LARGEST_SEARCH", 200)  # one of these modules
    assert bool(judged().findings[0].fixes) == (place == "layers")


def test_what_can_not_be_read_is_unknown_with_the_reason(index, model):
    index.add("tinynet", "1.0", SOURCE)
    index.add_file("tinynet", "tinynet-2.0-py3-none-any.whl", b"broken")
    index.add("tinynet", "3.0", {"tinynet_core/__init__.py": ""})
    index.add("tinynet", "4.0", {"tinynet/plugin.py": ""})
    built = {"tinynet-5.0/tinynet/__init__.py": "", "tinynet-5.0/tinynet/layers.pyx": ""}
    index.add_file("tinynet", "tinynet-5.0.tar.gz", tarred(built))
    Path("git.txt").write_text("torch==2.13.0\ntinynet @ git+https://example.invalid/tinynet\n")
    reports = {
        "not in the cache": judged(offline=True),
        "its wheel is broken": judged("tinynet==2.0"),
        "holds no module tinynet": judged("tinynet==3.0"),
        "may add tinynet.layers": judged("tinynet==4.0"),
        "only an sdist": judged("tinynet==5.0"),
        "no such release": judged("tinynet==6.0.0"),
        "no release that fits": judged("tinynet>6"),
        "gives no version": inspect("model.pt", "git.txt", weights_only=False),
    }
    for reason, report in reports.items():
        assert (report.verdict, codes(report, "warning")) == ("unknown", ["name-unknown"]), reason
        assert reason in report.findings[0].message


@pytest.mark.parametrize("files", [SOURCE, MOVED], ids=["in place", "moved"])
def test_a_fetch_that_fails_midway_changes_a_verdict_only_to_unknown(
    index, model, monkeypatch, files
):
    monkeypatch.setattr("ckptdoctor.remote.index.connection.PAUSES", ())
    monkeypatch.setattr("ckptdoctor.remote.index.downloads._RangedWheel.edge", 1)
    monkeypatch.setattr("ckptdoctor.remote.index.downloads._RangedWheel.most_ahead", 1)
    monkeypatch.setattr("ckptdoctor.remote.ranged.LEAST", 1)
    index.add("tinynet", "1.0", files | {"tinynet/__init__.py": "# nothing"})
    whole, needed = judged().verdict, len(index.log)
    verdicts = []
    for index.fails_after in range(needed):
        index.log.clear()
        monkeypatch.setenv("CKPTDOCTOR_CACHE", f"cache{index.fails_after}")
        twice = ckptdoctor.inspect(
            ["model.pt", "./model.pt"], target=f"{NEW},tinynet==1.0", weights_only=False
        )
        assert all("HTTP 500" in str(file.findings) for file in twice.files)
        verdicts.append(twice.verdict)
    # That the module is gone may be known before the search for its class fails.
    assert needed > 4 and verdicts[0] == "unknown"
    assert set(verdicts) == ({"unknown"} if whole == "loads" else {"unknown", "fails"})


def test_a_range_is_judged_at_both_ends(index, model):
    index.add("tinynet", "0.9", {"tinynet/__init__.py": ""})
    for version in ("1.0", "1.1", "1.2"):
        index.add("tinynet", version, SOURCE)
    index.add("tinynet", "1.3", MOVED, yanked=True)
    index.add("tinynet", "1.4rc1", MOVED)
    index.add("tinynet", "1.5", MOVED, requires_python=">=3.12")
    index.add("tinynet", "2.0", MOVED)
    agreed = judged("tinynet>=1,<2")
    assert agreed.verdict == "loads" and "tinynet 1.0 to 1.2" in agreed.findings[-1].message
    for pin in ("tinynet>=1", "tinynet<2"):
        report = judged(pin)
        assert (report.verdict, codes(report)) == ("unknown", [])
        assert "disagree" in report.findings[0].notes[-1]
    assert judged("tinynet>=2").verdict == "fails"


def test_only_what_the_target_declares_and_the_verdict_needs_is_asked_for(index, model, weights):
    import numpy

    torch.save({"array": numpy.ones(2), "path": Path("x")}, "plain.pt")
    Path("measured.pkl").write_bytes(b"\x80\x02cpandas.core.frame\nDataFrame\n.")
    target = f"{NEW},tinynet==1.0,pandas==2.2.3,pathlib==1.0.1"
    for name in ("weights.pt", "plain.pt"):
        assert inspect(name, target, weights_only=False).verdict == "loads"
    assert inspect("measured.pkl", target).verdict == "loads"
    assert "doesn't declare tinynet" in judged("other==1.0").findings[0].message
    assert not index.log
    program = (
        f"import ckptdoctor, sys; ckptdoctor.inspect('weights.pt', target={target!r});"
        "print([m for m in sys.modules if m.startswith(('unearth', 'ckptdoctor.remote.index.'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_rules_read_a_package_in_one_way(index):
    index.add("scikit-learn", "1.5.0", {"sklearn/__init__.py": "", "sklearn/svm/a.py": "A = 1"})
    target = declared.target_of(f"{NEW},scikit-learn==1.5,net==1.0", lazy_index(IndexSettings()))
    folder = target.environment.package("sklearn")
    assert (folder.names(), folder.child("svm", "a.py").read()) == (
        {"__init__.py", "svm"},
        b"A = 1",
    )
    assert str(folder.child("svm")) == "scikit-learn 1.5.0 (sklearn/svm)"
    assert target.environment.package("net") is target.environment.package("timm") is None
    assert "no such distribution" in target.environment.why_no_package("net")
    assert target.environment.why_no_package("timm") == "the target doesn't declare timm"
    assert import_names.import_names("pytorch-lightning") == (
        "lightning_fabric",
        "pytorch_lightning",
    )


def test_workers_leave_the_index_to_their_parent(index, model, cli):
    index.add("tinynet", "1.0", SOURCE)
    Path("models").mkdir()
    for number in range(6):
        Path(f"models/{number}.pt").write_bytes(Path("model.pt").read_bytes())
    flags = ["--target", f"{NEW},tinynet==1.0", "--no-weights-only", "--jobs", 2, "--json"]
    done = cli("inspect", "models", *flags)
    assert [file["verdict"] for file in json.loads(done.stdout)["files"]] == ["loads"] * 6
    assert index.log.count("/simple/tinynet/") == done.stderr.count("Reading tinynet") == 1


def test_a_printed_command_has_no_password_and_works(start_index, model, cli):
    index = start_index()
    index.login = "me:s3cret"
    index.add("tinynet", "1.0", MOVED)
    flags = ["--target", f"{NEW},tinynet==1.0", "--no-weights-only"]
    flags += ["--index-url", index.url.replace("//", "//me:s3cret@")]
    done = cli("inspect", "model.pt", *flags, "--json")
    assert done.returncode == 1 and "s3cret" not in done.stdout + done.stderr
    command = json.loads(done.stdout)["files"][0]["findings"][0]["help"][0]
    words = shlex.split(command, posix=sys.platform != "win32")
    assert index.url in words
    assert cli(*(word.strip("\"'") for word in words[words.index("convert") :])).returncode == 0
    with pytest.raises(UsageError, match="must start with") as raised:
        judged(index_url="me:s3cret@127.0.0.1/simple")
    assert "s3cret" not in str(raised.value)


def test_settings_name_the_index_or_turn_it_off(start_index, model, doctor):
    index = start_index()
    index.add("tinynet", "1.0", SOURCE)
    line, target = "inspect model.pt --no-weights-only", f"{NEW},tinynet==1.0"
    Path("pyproject.toml").write_text(f'[tool.ckptdoctor]\nindex-url = "{index.url}"\n')
    assert (doctor(f"{line} --offline", target)[0], index.log) == (3, [])
    Path("pyproject.toml").write_text(Path("pyproject.toml").read_text() + "offline = true\n")
    assert (doctor(line, target)[0], index.log) == (3, [])
    Path("pyproject.toml").write_text(f'[tool.ckptdoctor]\nindex-url = "{index.url}"\n')
    assert doctor(line, target)[0] == 0


def test_the_guard_asks_no_index(index, monkeypatch, capsys, recwarn):
    index.add("tinynet", "1.0", {"tinynet.py": "class Settings: pass"})
    module = types.ModuleType("tinynet")
    module.Settings = type("Settings", (), {"__module__": "tinynet"})
    monkeypatch.setitem(sys.modules, "tinynet", module)
    ckptdoctor.save(module.Settings(), "saved.pt", target="torch==2.5.1,tinynet==1.0")
    said = capsys.readouterr().err + "".join(str(each.message) for each in recwarn)
    assert "not in the cache" in said and not index.log
