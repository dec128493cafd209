"""A class that is no longer where the file says is found, if exactly one fits."""

import json
import shlex
import sys
import types
from pathlib import Path

import pytest
import torch

HEAD = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
"""
NET = f"""{HEAD}\
        self.scale = 2
        self.linear = torch.nn.Linear(2, 2)
    def forward(self, x):
        return self.linear(x) * self.scale
"""
NAMESAKE = f"""{HEAD}\
        self.conv = torch.nn.Conv1d(2, 2, 1)
    def forward(self, x):
        return self.conv(x)
"""


def save(module, monkeypatch):
    home = types.ModuleType(module)
    exec(NET, home.__dict__)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, module, home)
        torch.save(model := home.Net(), "model.pt")
    return model(torch.ones(2))


def help_with(cli, **modules):
    Path("code/nets").mkdir(parents=True)
    for name, source in {"__init__": "", **modules}.items():
        Path(f"code/nets/{name}.py").write_text(source)
    flags = ["--python", sys.executable, "--no-weights-only", "--path", "code", "--json"]
    (file,) = json.loads(cli("inspect", "model.pt", *flags).stdout)["files"]
    assert file["verdict"] != "loads"
    return file["findings"][0]["help"]


@pytest.mark.parametrize("module", ["models", "__main__"])
def test_the_printed_rename_gives_the_same_model(cli, monkeypatch, module):
    wanted = save(module, monkeypatch)
    command = help_with(cli, small=NET, other=NAMESAKE)[0]
    assert f"--rename {module}.Net=nets.small.Net" in command
    words = shlex.split(command, posix=sys.platform != "win32")
    assert cli(*(word.strip("\"'") for word in words[words.index("convert") :])).returncode == 0
    monkeypatch.syspath_prepend("code")
    try:
        assert torch.load("model.converted.pt", weights_only=False)(torch.ones(2)).equal(wanted)
    finally:
        for name in ("nets", "nets.small"):
            sys.modules.pop(name, None)


@pytest.mark.parametrize(
    "modules", [{}, {"other": NAMESAKE}, {"one": NET, "two": NET}], ids=["none", "unfit", "two"]
)
def test_without_one_class_that_fits_the_help_points_to_pin(cli, monkeypatch, modules):
    save("models", monkeypatch)
    lines = "\n".join(help_with(cli, **modules))
    assert "=nets." not in lines and " pin model.pt" in lines
