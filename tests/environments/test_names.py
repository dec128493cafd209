"""Names are looked up in files, and nothing is imported."""

import argparse
import os
import pickle
import re
import sys
import zipfile
from pathlib import Path

import numpy
import own_code
import pytest
import torch
from kit import HERE, NEW, codes, convert, converted, inspect

import ckptdoctor
from ckptdoctor.knowledge.collector import handmade


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def judge(module, name, arguments=None, **options):
    call = b"" if arguments is None else handmade.code(arguments) + b"R"
    Path("x.pkl").write_bytes(f"\x80\x04c{module}\n{name}\n".encode("latin-1") + call + b".")
    return ckptdoctor.inspect("x.pkl", **(options or {"python": sys.executable})).files[0]


@pytest.mark.parametrize(
    "files, verdict",
    [
        ({"lib.py": "class Net: pass"}, "loads"),
        ({"lib.py": "class Other: pass"}, "fails"),
        ({}, "fails"),
        ({"lib/__init__.py": "from .a import Net", "lib/a.py": "class Net: pass"}, "loads"),
        ({"lib/__init__.py": "from .a import *", "lib/a.py": "Net = dict"}, "loads"),
        ({"lib/__init__.py": "from .a import *", "lib/a.py": "from lib import *"}, "fails"),
        ({"lib.py": "try:\n  from fast import Net\nexcept ImportError:\n  Net = None"}, "loads"),
        ({"lib.py": "if __name__ == '__main__':\n  class Net: pass"}, "fails"),
        ({"lib.py": "def build():\n  class Net: pass"}, "fails"),
        ({"lib.py": "class Net: pass\ndel Net"}, "fails"),
        ({"lib.py": "def __getattr__(name):\n  return dict"}, "unknown"),
        ({"lib.py": "globals()['N' + 'et'] = dict"}, "unknown"),
        ({"lib.py": "print 'Python 2'"}, "unknown"),
        ({"lib.cpython-311-x86_64-linux-gnu.so": ""}, "unknown"),
        ({"lib.so": "", "lib.pyi": "class Net: ..."}, "loads"),
        (
            {
                "lib/__init__.py": "if TYPE_CHECKING:\n  from .a import Net\n"
                "else:\n  sys.modules[__name__] = Lazy()",
                "lib/a.py": "class Net: pass",
            },
            "loads",
        ),
    ],
)
def test_a_name_in_source_files(files, verdict):
    write(files)
    assert judge("lib", "Net").verdict == verdict


def test_a_zipped_library():
    with zipfile.ZipFile("code.zip", "w") as archive:
        archive.writestr("lib/__init__.py", "")
        archive.writestr("lib/nets.py", "class Net:\n  class Inner: pass")
    options = {"target": NEW, "code_paths": "code.zip"}
    assert judge("lib.nets", "Net.Inner", **options).verdict == "loads"
    assert codes(judge("lib.nets", "Net.Outer", **options)) == ["name-missing"]
    assert codes(judge("lib.gone", "Net", **options)) == ["name-missing"]


def test_a_local_file_shadows_a_library():
    assert judge("argparse", "Namespace").verdict == "loads"
    write({"argparse.py": ""})
    assert codes(judge("argparse", "Namespace")) == ["name-missing"]


def test_an_installed_library_and_a_declared_one(index):
    assert judge("packaging.version", "Version").verdict == "loads"
    assert codes(judge("packaging.version", "LegacyVersion")) == ["name-missing"]
    assert judge("yaml.nodes", "Node", target=NEW).verdict == "unknown"
    index.add("pyyaml", "6.0", {"yaml/__init__.py": "", "yaml/nodes.py": "class Node: pass"})
    assert codes(judge("yaml.nodes", "Node", target=NEW + ",PyYAML"), "note") == ["outside-code"]


def test_main_is_the_script():
    write({"train.py": "if __name__ == '__main__':\n  class Net: pass"})
    assert judge("__main__", "Net", target=NEW).verdict == "unknown"
    assert judge("__main__", "Net", target=NEW, script="train.py").verdict == "loads"
    assert judge("__main__", "Old", target=NEW, script="train.py").verdict == "fails"


def test_a_function_that_takes_other_arguments():
    write({"lib.py": "def make(a, b=1): pass"})
    assert [codes(judge("lib", "make", (0,) * n)) for n in range(4)] == [
        ["signature-changed"], [], [], ["signature-changed"]
    ]  # fmt: skip


def test_a_class_that_gained_an_attribute():
    torch.save(own_code.Scaled(), "model.pt")
    source = Path(own_code.__file__).read_text()
    source = source.replace("super().__init__()", "super().__init__(); self.shift = 1")
    write({"own_code.py": source.replace("* self.scale", "* self.scale + self.shift")})
    file = inspect("model.pt", weights_only=False)
    assert (file.verdict, codes(file)) == ("unusable", ["module-attribute"])
    write({"own_code.py": source.replace("* self.scale", "* (self.shift if x.ndim > 2 else 1)")})
    assert codes(inspect("model.pt", weights_only=False), "warning") == ["module-attribute-doubt"]


def test_rename_moves_a_module_or_a_class():
    Path("x.pt").write_bytes(handmade.Checkpoint(True).write(handmade.new("__main__.Settings")))
    rename = {"__main__.Settings": "own_code.Config"}
    ckptdoctor.convert("x.pt", "a.pt", rename=rename, weights_only=False, **HERE)
    assert type(torch.load("a.pt", weights_only=False)) is own_code.Config
    (done,) = ckptdoctor.convert("x.pt", "b.pt", rename={"__main__": "own_code"}, **HERE)
    assert "has no own_code.Settings" in done.reason


def test_a_path_of_the_other_system():
    foreign, system = ("PosixPath", "windows") if os.name == "nt" else ("WindowsPath", "linux")
    value = handmade.call(f"pathlib.{foreign}", "runs", "best")
    Path("x.pt").write_bytes(handmade.Checkpoint(True).write(value))
    options = {"target": f"torch==2.13.0,os={system}", "weights_only": False}
    assert codes(inspect("x.pt", **options)) == ["foreign-path"]
    assert converted("x.pt", **options) == Path("runs/best")


def test_the_advised_safe_globals_are_exactly_enough():
    torch.save([argparse.Namespace(best=numpy.float32(1)), numpy.arange(3)], "run.pt")
    (finding,) = ckptdoctor.inspect("run.pt", **HERE).findings
    code = finding.advice[0].partition(": ")[2]
    names = re.search(r"\[(.*)\]", code)[1].split(", ")
    assert ckptdoctor.inspect("run.pt", safe_globals=names, **HERE).verdict == "loads"
    with torch.serialization.safe_globals(eval(f"[{', '.join(names)}]")):
        assert torch.load("run.pt")[0].best == 1
    for left_out in names:
        fewer = [name for name in names if name != left_out]
        assert codes(inspect("run.pt", safe_globals=fewer)) == ["weights-only"]
        with torch.serialization.safe_globals(eval(f"[{', '.join(fewer)}]")):  # noqa: SIM117
            with pytest.raises(pickle.UnpicklingError):
                torch.load("run.pt")


def test_variables_and_the_argument_of_weights_only(monkeypatch):
    torch.save(argparse.Namespace(), "run.pt", _use_new_zipfile_serialization=False)
    assert inspect("run.pt", "torch==2.5.1").verdict == "loads"
    assert codes(inspect("run.pt", "torch==1.12", weights_only=False)) == ["weights-only-argument"]
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    assert ckptdoctor.inspect("run.pt", **HERE).verdict == "loads"
    assert inspect("run.pt").verdict == "fails"


def test_devices():
    file = handmade.Checkpoint(legacy=True)
    Path("gpu.pt").write_bytes(file.write(handmade.tensor(file.floats([1], device="cuda:2"), (1,))))
    assert codes(inspect("gpu.pt")) == ["device-missing"]
    assert inspect("gpu.pt", map_location="cpu").verdict == "loads"
    assert "only 2 cuda devices" in inspect("gpu.pt", "torch==2.6,gpus=2").findings[0].message
    assert inspect("gpu.pt", "torch==2.6,gpus=3").verdict == "loads"
    assert inspect("gpu.pt", "torch==2.6").findings[0].depends_on == "device"
    assert converted("gpu.pt").tolist() == [1]


def test_an_xla_tensor():
    class OnXla:
        def __reduce__(self):
            data = numpy.array([[1.5, 2]], "float32")
            return torch._utils._rebuild_device_tensor_from_numpy, (
                data,
                torch.bfloat16,
                "xla:0",
                False,
            )

    torch.save({"w": OnXla()}, "xla.pt")
    assert "device-missing" in codes(inspect("xla.pt"))
    for plain in (False, True):
        loaded = converted("xla.pt", plain=plain)["w"]
        assert torch.equal(loaded, torch.tensor([[1.5, 2]]).bfloat16())


def test_a_dangerous_file_is_never_run_and_never_to_be_trusted(cli):
    trap = "open('ran', 'w')"
    write({"trap.py": f"{trap}\nclass Net: pass", "main.py": trap, "reqs.txt": "torch==2.13.0"})
    value = [handmade.call("builtins.exec", trap), handmade.new("trap.Net")]
    Path("x.pt").write_bytes(handmade.Checkpoint(True).write(value))
    judging = ("--target", "reqs.txt", "--python", sys.executable, "--script", "main.py")
    said = cli("inspect", "x.pt", "--deep", "--tensors", *judging).stdout
    assert "warning[dangerous-import]" in said
    assert "weights_only=False" not in said and "add_safe_globals" not in said
    for command in ("convert", "repair"):
        cli(command, "x.pt", "-o", f"{command}.pt", "--no-weights-only", "--verify", *judging)
    cli("convert", "x.pt", "-o", "plain.pt", "--plain", *judging)
    cli("diff", "x.pt", "x.pt", "--deep")
    cli("shard", "x.pt", "--memory", "1GB")
    cli("cache", ".")
    assert not list(Path().rglob("ran")) and not list(Path().rglob("*.pyc"))
    assert convert("x.pt", weights_only=False).status == "copied"


@pytest.mark.parametrize(("system", "verdict"), [("windows", "unknown"), ("linux", "fails")])
def test_a_module_that_only_windows_has(system, verdict):
    Path("a.pkl").write_bytes(b"cnt\ngetcwd\n.")
    assert inspect("a.pkl", f"python==3.11,os={system}").verdict == verdict
