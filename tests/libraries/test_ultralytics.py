import pathlib
import sys
import types

import pytest
import torch
from kit import NEW, codes, convert, inspect

TARGET = f"{NEW},ultralytics==8.2.0"
TASKS = """
import torch

class Model(torch.nn.Module):
    pass

def torch_safe_load(weight):
    with temporary_modules(%s):
        return torch.load(weight, map_location="cpu")
"""
ALIASES = """
    modules={"ultralytics.yolo": "ultralytics.nn"},
    attributes={
        "ultralytics.nn.tasks.Silence": "torch.nn.Identity",
        **({"pathlib.WindowsPath": "pathlib.PosixPath"} if LINUX else {}),
    },
"""


def install(aliases=ALIASES, is_trusting=True):
    """A small ultralytics in the current folder, where the loading program would find it."""
    files = {
        "__init__.py": "",
        "nn/tasks.py": TASKS % aliases,
        "utils/patches.py": 'kwargs["weights_only"] = False' if is_trusting else "",
    }
    for name, text in files.items():
        path = pathlib.Path("ultralytics", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.fixture
def model(monkeypatch):
    def make(name="Model", module="ultralytics.nn.tasks"):
        for each in ("ultralytics", module):
            if each not in sys.modules:
                monkeypatch.setitem(sys.modules, each, types.ModuleType(each))
        cls = type(name, (torch.nn.Module,), {"__module__": module})
        setattr(sys.modules[module], name, cls)
        made = cls()
        made.weight = torch.nn.Parameter(torch.ones(2))
        return made

    return make


def judged(value, path="a.pt"):
    torch.save(value, path)
    return inspect(path, TARGET, loader="ultralytics")


def test_weights_only_is_that_of_the_installed_source(model):
    install()
    assert judged({"model": model()}).verdict == "loads"
    default = inspect("a.pt", TARGET)
    assert (default.verdict, default.by_library) == ("fails", ("ultralytics", "loads", None))


def test_an_early_release_fails_on_a_new_torch_and_keeps_its_model(model):
    install(is_trusting=False)
    finding = judged({"model": model()}).findings[0]
    assert (finding.code, finding.flags) == ("weights-only", ())
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD" in finding.advice[-1]


@pytest.mark.parametrize(("aliases", "verdict"), [(ALIASES, "loads"), ("{}", "fails")])
def test_aliases_are_those_of_the_installed_source(model, aliases, verdict):
    install(aliases)
    assert judged({"model": model("Silence")}).verdict == verdict
    assert judged({"model": model(module="ultralytics.yolo.tasks")}).verdict == verdict

    class Foreign:
        def __reduce__(self):
            return pathlib.WindowsPath, ("runs",)

    assert judged({"model": model(), "folder": Foreign()}).verdict == verdict


def test_the_classes_of_a_later_release_are_one_finding(model):
    install()
    whole = model()
    whole.first, whole.second = model("Newer"), model("Newest")
    report = judged({"model": whole, "train_args": {}, "version": "8.3.1"})
    assert codes(report) == ["name-missing"]
    assert report.findings[0].advice == ("use ultralytics 8.3.1 or newer",)
    assert "Newest" in report.findings[0].details[0][1]


def test_where_the_model_has_to_be(model):
    install()
    one = model()
    assert judged({"model": None, "ema": one}).verdict == "loads"
    assert judged({"model": one, "ema": None}).verdict == "loads"
    assert judged({"model": one, "ema": one.state_dict()}).verdict == "fails"
    assert judged({"net": one}).verdict == "fails"
    assert codes(judged(one.state_dict())) == ["ultralytics-layout"]
    assert judged(one).verdict == "unusable"
    assert judged({"model": one}, "a.pth").verdict == "unusable"


def test_without_the_source_it_is_unknown(model):
    assert judged({"model": model()}).verdict == "unknown"


def test_a_conversion_keeps_the_dict_around_the_model(model):
    install()
    torch.save({"model": model(), "epoch": 3}, "a.pt", pickle_protocol=5)
    old = "torch==1.10.2,python==3.7,numpy==1.19.5,os=linux,device=cpu"
    assert convert("a.pt", target=old, loader="ultralytics").status == "converted"
    loaded = torch.load("out.pt", weights_only=False)
    assert loaded["epoch"] == 3 and torch.equal(loaded["model"].weight, torch.ones(2))


def test_a_real_model_is_verified(new_stack, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    new_stack.run("import ultralytics; ultralytics.YOLO('yolov8n-cls.yaml').save('a.pt')")
    outcome = new_stack.convert("a.pt", "b.pt", loader="ultralytics", verify=True)
    assert (outcome.status, outcome.report.verdict) == ("copied", "loads"), outcome.reason
