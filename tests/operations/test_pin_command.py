"""`pin`, against an index on loopback with made-up releases of a well-known library."""

import json
import shlex
import sys
import types
from datetime import date
from pathlib import Path

import pytest
import torch
from kit import inspect
from packaging.requirements import Requirement

import ckptdoctor
from ckptdoctor.model.errors import UsageError

BLOCK = """
import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.weight = 2, torch.nn.Parameter(torch.ones(2))
    def forward(self, x):
        return x * self.scale * self.weight
"""
# The class has three homes in turn, and in the first release none.
HOMES = {"0.1": None, "0.2": "early", "0.3": "early", "0.4": "early", "0.5": "late", "0.6": "late"}
PYTHONS = {"cp39": "2021", "cp311": "2023"}
BASES = {"torch": {"1.12.1": "2022", "2.5.1": "2024"}, "numpy": {"1.23.5": "2022", "2.0.2": "2024"}}


def source(home, package="timm"):
    return {f"{package}/__init__.py": ""} | ({f"{package}/{home}.py": BLOCK} if home else {})


def add_bases(index):
    for name, releases in BASES.items():
        for version, year in releases.items():
            for python, first_year in PYTHONS.items():
                tag, day = f"{python}-{python}-manylinux1_x86_64", f"{max(year, first_year)}-01-01"
                index.add(name, version, {}, tag, day=day)


def add_releases(index, **special):
    add_bases(index)
    for month, (version, home) in enumerate(HOMES.items(), 1):
        listed = {"day": f"2022-{month:02}-15", "requires": ["torch>=1.7"]}
        index.add("timm", version, source(home), **listed | special.get(f"v{version[2]}", {}))


@pytest.fixture
def save(monkeypatch):
    def save(path, module):
        home = types.ModuleType(module)
        home.Block = type("Block", (torch.nn.Module,), {"__module__": module})
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, module.partition(".")[0], types.ModuleType("package"))
            patch.setitem(sys.modules, module, home)
            block = home.Block()
            block.scale, block.weight = 2, torch.nn.Parameter(torch.ones(2))
            torch.save(block, path)

    save("early.pt", "timm.early")
    save("late.pt", "timm.late")
    return save


def line_of(found, name):
    return next(line for line in found.lines if line.name == name)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_the_newest_release_that_has_the_class_with_a_base_of_its_time(index, save, has_ranges):
    index.has_ranges = has_ranges
    add_releases(index)
    found = ckptdoctor.pin("early.pt")
    assert found.verdict == "loads"
    assert found.pins == {"python": "3.9", "torch": "1.12.1", "numpy": "1.23.5", "timm": "0.4"}
    timm = line_of(found, "timm")
    assert (timm.oldest[:2], timm.newest[:2]) == (("0.2", "0.1"), ("0.4", "0.5"))
    assert "timm.early.Block" in timm.newest.reason
    assert found.exclude_newer == date(2022, 5, 17)
    target = ",".join(f"{name}=={version}" for name, version in found.pins.items())
    assert inspect("early.pt", target).verdict == "loads"
    index.log.clear()
    assert ckptdoctor.pin("early.pt") == ckptdoctor.pin("early.pt", offline=True) == found
    assert not index.log


def test_the_newest_stack_needs_no_date(index, save):
    add_releases(index)
    found = ckptdoctor.pin("late.pt")
    assert found.pins == {"python": "3.11", "torch": "2.5.1", "numpy": "2.0.2", "timm": "0.6"}
    assert found.exclude_newer is None and line_of(found, "timm").newest.beyond is None


def test_the_output_is_a_requirements_file_that_serves_as_a_target(index, save, cli):
    add_releases(index)
    done = cli("pin", "early.pt")
    assert done.returncode == 0 and "Reading timm" in done.stderr
    lines = [line.partition("#")[0].strip() for line in done.stdout.splitlines()]
    assert [Requirement(line).name for line in lines if line] == ["torch", "numpy", "timm"]
    assert "timm==0.4  # 0.2 to 0.4 work" in done.stdout
    assert "uv pip install -r requirements.txt --exclude-newer 2022-05-17" in done.stdout
    Path("requirements.txt").write_text(done.stdout)
    assert cli("inspect", "early.pt", "--target", "requirements.txt").returncode == 0
    answer = json.loads(cli("pin", "early.pt", "--json").stdout)
    assert (answer["schema"], answer["pins"]) == (1, ckptdoctor.pin("early.pt").pins)


def test_the_release_that_saved_a_file_is_preferred(index):
    ckptdoctor.save({"w": torch.ones(1)}, "stamped.pt")
    found = ckptdoctor.pin("stamped.pt")
    assert line_of(found, "torch").why == "the release that saved it"
    assert found.pins["torch"] == torch.__version__.partition("+")[0]


@pytest.mark.parametrize(
    "flaw",
    [
        {"yanked": True},
        {"tag": "py3-none-win_amd64"},
        {"requires": ["torch>=99"]},
        {"requires_python": ">=4"},
        {"headers": ["Requires-Python: >=4"]},
    ],
    ids=lambda flaw: next(iter(flaw)),
)
def test_a_release_that_can_not_be_installed_is_passed_over(index, save, flaw):
    add_releases(index, v4=flaw)
    assert ckptdoctor.pin("early.pt").pins["timm"] == "0.3"


def test_a_broken_wheel_is_passed_over(index, save):
    add_releases(index)
    index.files["timm-0.4-py3-none-any.whl"] = b"\0" * len(index.files["timm-0.4-py3-none-any.whl"])
    found = ckptdoctor.pin("early.pt")
    assert found.pins["timm"] == "0.3" and "broken" in line_of(found, "timm").newest.reason


def test_a_module_that_may_be_made_at_run_time_loses_to_one_with_a_file(index, save):
    add_releases(index)
    makes_modules = {"timm/__init__.py": "import sys\nfor n in names(): sys.modules[n] = n"}
    index.add("timm", "0.7", makes_modules)
    found = ckptdoctor.pin("late.pt")
    assert (found.verdict, found.pins["timm"]) == ("loads", "0.6")


def test_the_pins_meet_each_other_s_requirements(index, save):
    add_releases(index, v6={"requires": ["numpy<2", "torch<2; python_version >= '3'"]})
    pins = ckptdoctor.pin("late.pt").pins
    assert (pins["timm"], pins["torch"], pins["numpy"]) == ("0.6", "1.12.1", "1.23.5")


def test_a_pre_release_is_pinned_only_if_a_requirement_names_it(index, save):
    add_releases(index, v4={"requires": ["tokenizers==0.8.rc1"]}, v6={"requires": ["tokenizers"]})
    for version in ("0.7", "0.8rc1"):
        index.add("tokenizers", version, {}, day="2020-01-01")
    found = [ckptdoctor.pin(path).pins for path in ("early.pt", "late.pt")]
    assert [(pins["timm"], pins["tokenizers"]) for pins in found] == [
        ("0.4", "0.8rc1"),
        ("0.6", "0.7"),
    ]


def test_a_release_without_the_package_is_no_way_out(index, save):
    add_bases(index)
    index.add("timm", "0.1", {"unrelated.py": ""})
    index.add("timm", "0.2", source("early") | {"timm/early.py": BLOCK.replace("scale", "gain")})
    found = ckptdoctor.pin("early.pt")
    assert (found.verdict, found.pins) == ("unusable", {})


def test_a_target_holds_parts_fixed(index, save):
    add_releases(index)
    found = ckptdoctor.pin("early.pt", target="torch==2.5.1,python==3.11,timm<0.4")
    assert (found.pins["torch"], found.pins["python"], found.pins["timm"]) == (
        "2.5.1",
        "3.11",
        "0.3",
    )
    assert line_of(found, "torch").why == "held"
    refused = ckptdoctor.pin("early.pt", target="timm==0.6")
    assert (refused.verdict, refused.pins) == ("fails", {})
    assert "within the target" in refused.reason


def test_two_files_that_conflict_are_named_with_the_command_that_settles_it(index, save, cli):
    add_releases(index)
    done = cli("pin", "early.pt", "late.pt")
    assert (done.returncode, done.stdout) == (1, "")
    assert "early.pt" in done.stderr.partition(" conflict")[0] and "late.pt" in done.stderr
    misfits = json.loads(cli("pin", "early.pt", "late.pt", "--json").stdout)["misfits"]
    words = shlex.split(misfits[0]["file"]["findings"][0]["help"][0], posix=sys.platform != "win32")
    assert cli(*(word.strip("\"'") for word in words[words.index("convert") :])).returncode == 0
    assert cli("pin", "early.pt", "late.pt").returncode == 0


def test_a_file_does_not_choose_what_is_looked_up(index, save):
    add_releases(index)
    index.add("secret-lab", "1.0", source("net", "secret_lab"))
    save("own.pt", "secret_lab.net")
    found = ckptdoctor.pin(["own.pt", "late.pt"])
    assert (found.verdict, found.own_code) == ("unknown", ("secret_lab",))
    assert "secret-lab" not in found.pins and not any("secret" in path for path in index.log)
    found = ckptdoctor.pin(["own.pt", "late.pt"], with_="secret_lab")
    assert (found.verdict, found.pins["secret-lab"], found.own_code) == ("loads", "1.0", ())
    with pytest.raises(UsageError, match="--target takes pins"):
        ckptdoctor.pin("own.pt", with_="secret-lab==1.0")


def test_a_name_in_a_file_adds_no_line_to_the_requirements(index, cli):
    module = b"evil\\\npackage\r--index-url=x"
    text = b"\x8c" + bytes([len(module)]) + module
    Path("odd.pkl").write_bytes(b"\x80\x04" + text + b"\x8c\x01A\x93.")
    lines = cli("pin", "odd.pkl").stdout.splitlines()
    assert "evil" in str(lines) and not index.log
    assert all(line.lstrip().startswith("#") and line[-1] != "\\" for line in lines)


def test_a_file_of_torch_alone_asks_no_index(index):
    torch.save({"w": torch.ones(2, dtype=torch.float8_e5m2)}, "eight.pt")
    found = ckptdoctor.pin("eight.pt", weights_only=False)
    assert found.verdict == "loads" and not index.log
    oldest = line_of(found, "torch").oldest
    assert (oldest.version[:3], oldest.beyond[:3]) == ("2.2", "2.1")


def test_a_damaged_file_gets_no_pins(index, weights, cli):
    Path("weights.pt").write_bytes(Path("weights.pt").read_bytes()[:900])
    done = cli("pin", "weights.pt")
    assert (done.returncode, done.stdout) == (1, "") and "truncated" in done.stderr
    assert cli("pin", "absent.pt").returncode == 2


def test_no_password_is_shown_or_kept(start_index, save, cli, tmp_path):
    index = start_index()
    index.login = "me:s3cret"
    add_releases(index)
    for login, code in (("me:s3cret-not", 3), (index.login, 0)):
        for form in ((), ("--json",)):
            url = index.url.replace("//", f"//{login}@")
            done = cli("pin", "early.pt", "--index-url", url, *form)
            assert done.returncode == code and "s3cret" not in done.stdout + done.stderr
    assert f"--index-url {index.url}" in done.stdout
    kept = [path for path in (tmp_path / "own-cache").rglob("*") if path.is_file()]
    assert kept and not any(b"s3cret" in path.read_bytes() + bytes(path) for path in kept)


def test_without_an_answer_there_are_no_pins(index, save, monkeypatch):
    add_releases(index)
    found = ckptdoctor.pin("early.pt", offline=True)
    assert (found.verdict, found.pins, index.log) == ("unknown", {}, [])
    monkeypatch.setattr("ckptdoctor.remote.index.connection.FIRST_SECONDS", 0.2)
    index.is_silent = True
    found = ckptdoctor.pin("early.pt")
    assert (found.verdict, found.pins) == (
        "unknown",
        {},
    ) and "could not be searched" in found.reason
    assert len(index.log) <= 2
