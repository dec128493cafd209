"""Whole models, saved by one release of a made-up library and read by another."""

import importlib
import json
import os
import shutil
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest
import torch
from kit import codes

import ckptdoctor

HEAD = "import functools\nimport torch\nfrom torch import nn\n"
NET = """
class Config:
    def __init__(self):
        self.scale = 2
        self.verbose = False

class Block(nn.Module):
    def __init__(self, config, heads=2, width=3, gated=False, shift=0):
        super().__init__()
        self.config, self.wide = config, False
        self.heads = heads
        self.width = width
        self.linear = nn.Linear(2, 2)
        pass  # init

    def forward(self, x, mask=None):
        pass  # forward
        return self.linear(x) * self.config.scale

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(Config())])

    def forward(self, x, mask=None):
        for block in self.blocks:
            x = block(x, mask=mask)
        return x
"""
INPUT = torch.ones(1, 2)


def release(init="pass", forward="pass", source=NET):
    for marker, code in (("pass  # init", init), ("pass  # forward", forward)):
        source = source.replace(marker, code.replace("\n", "\n        "))
    return source


class Zoo:
    """Installs releases of the package `zoo`, for this process and for the target."""

    def __init__(self, folder):
        self.folder = folder / "zoo"

    def forget(self):
        for name in [name for name in sys.modules if name.partition(".")[0] == "zoo"]:
            del sys.modules[name]
        importlib.invalidate_caches()

    def install(self, **modules):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        for name, source in {"__init__": "", **modules}.items():
            (self.folder / f"{name}.py").write_text(HEAD + textwrap.dedent(source))
        self.forget()

    def save(self, source=NET, change=None):
        self.install(net=source)
        model = importlib.import_module("zoo.net").Net().eval()
        if change:
            change(model)
        torch.save(model, "model.pt")
        return model(INPUT)

    def inspect(self, path="model.pt"):
        return ckptdoctor.inspect(path, python=sys.executable, weights_only=False).files[0]

    def convert(self):
        return ckptdoctor.convert("model.pt", "out.pt", python=sys.executable, weights_only=False)[
            0
        ]

    def run(self, path="model.pt"):
        return torch.load(path, weights_only=False)(INPUT)


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    made = Zoo(folder)
    yield made
    made.forget()


@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("x = x + self.shift", "unusable"),
        ("x = x + (self.shift if mask is None else 0)", "unusable"),
        ("x = x + (self.shift if not self.wide and self.heads > 1 else 0)", "unusable"),
        ("x = x + (0 if self.training else self.shift)", "unusable"),
        ("x = x + getattr(self, 'shift')", "unusable"),
        ("x = x + shift_of(self)", "unusable"),
        ("if mask is not None: x = x + self.shift", "unknown"),
        ("if self.training: x = x + self.shift", "unknown"),
        ("if x.ndim > 2: x = x + self.shift", "unknown"),
        ("if x.ndim == 2: return x\nx = x + self.shift", "unknown"),
        ("x = {'a': lambda module, x: x}['a'](self, x)", "unknown"),
        ("pass", "loads"),
        ("if self.wide: x = x + self.shift", "loads"),
        ("if self.heads in [1, 4]: x = x + self.shift", "loads"),
        ("if hasattr(self, 'shift'): x = x + self.shift", "loads"),
        ("x = x + getattr(self, 'shift', 0)", "loads"),
        ("for each in x.tolist()[:0]: each.shift\nx = x + getattr(self, 'shift', 0)", "loads"),
        ("try: x = x + self.shift\nexcept AttributeError: pass", "loads"),
        ("self.shift = 0\nx = x + self.shift", "loads"),
    ],
)
def test_an_attribute_that_the_file_lacks(zoo, forward, verdict):
    zoo.save()
    helper = "def shift_of(block): return block.shift\n"
    zoo.install(net=release("self.shift = shift", forward) + helper)
    file = zoo.inspect()
    assert file.verdict == verdict
    if verdict == "unusable":
        with pytest.raises(AttributeError) as raised:
            zoo.run()
        assert file.findings[0].error_text == f"AttributeError: {raised.value}"
        assert not file.findings[0].fixes
    else:
        zoo.run()


@pytest.mark.parametrize(
    ("member", "verdict"),
    [
        ("shift = 0", "loads"),
        ("shift: int", "unusable"),
        ("def __setstate__(self, state): super().__setstate__({'shift': 0, **state})", "loads"),
    ],
)
def test_what_the_class_supplies(zoo, member, verdict):
    zoo.save()
    source = release("self.shift = shift", "x = x + self.shift")
    zoo.install(net=source.replace("Block(nn.Module):", f"Block(nn.Module):\n    {member}"))
    assert zoo.inspect().verdict == verdict


def test_a_decorator_that_reads_an_attribute(zoo):
    zoo.save()
    decorator = """
def shifted(method):
    def wrapper(self, *args, **kwargs):
        return method(self, *args, **kwargs) + self.shift
    return wrapper
"""
    source = release("self.shift = shift").replace("def forward", "@shifted\n    def forward", 1)
    zoo.install(net=decorator + source)
    assert codes(zoo.inspect()) == ["module-attribute"]


def test_a_forward_that_may_be_wrapped_is_still_followed(zoo):
    zoo.save()
    source = release("self.shift = shift", "x = x + self.shift")
    wrapping = "for each in self.modules(): each.forward = functools.partial(each.forward)"
    zoo.install(net=source.replace("for block in", f"{wrapping}\n        for block in"))
    assert codes(zoo.inspect()) == ["module-attribute"]


def test_what_the_same_release_saved_loads(zoo):
    def fuse(model):
        block = model.blocks[0]
        del block.norm
        block.forward = block.fused
        model.extra = torch.nn.Linear(2, 2)

    init = "self.norm = nn.LayerNorm(2)\nif gated: self.gate = 1"
    source = release(init, "x = self.norm(x)").replace(
        "class Net",
        "    def fused(self, x, mask): return self.gate if x.ndim > 2 else x\nclass Net",
    )
    zoo.save(source, fuse)
    file = zoo.inspect()
    assert (file.verdict, codes(file, "warning")) == ("loads", [])
    assert [each.evidence for each in file.checked] == ["source"]


def test_the_error_of_forward_is_not_that_of_the_load(zoo, cli):
    zoo.save()
    zoo.install(net=release("self.shift = shift", "x = x + self.shift"))
    arguments = ("inspect", "model.pt", "--python", sys.executable, "--no-weights-only")
    text = cli(*arguments).stdout
    assert "forward would say" in text and "torch.load would say" not in text
    (file,) = json.loads(cli(*arguments, "--json").stdout)["files"]
    assert file["findings"][0]["raised_by"] == "the model's forward"
    assert file["torch_releases"]["loads_on"] and file["torch_releases"]["given"] == ["zoo"]


@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("self.new = False", "if self.new: x = -x"),
        ("self.new = heads * width", "x = x * self.new / 6"),
        ("self.new = nn.Linear(2, 2) if gated else None", "if self.new: x = self.new(x)"),
        ("self.new = nn.LayerNorm(2) if gated else nn.Identity()", "x = self.new(x)"),
        ("self.new = make(gated)", "x = self.new(x)"),
    ],
)
def test_convert_adds_a_neutral_value(zoo, init, forward):
    expected = zoo.save()
    maker = "def make(on, off=nn.Identity): return nn.ReLU() if on else off()\n"
    zoo.install(net=release(init, forward) + maker)
    assert zoo.convert().status == "converted"
    assert torch.equal(zoo.run("out.pt"), expected)
    assert list(torch.load("out.pt", weights_only=False).state_dict()) == [
        "blocks.0.linear.weight",
        "blocks.0.linear.bias",
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("pass", "self.new = gated"),
        ("pass", "self.new = nn.Identity() if gated else nn.ReLU()"),
        ("pass", "self.new = getattr(config, 'window', None)"),
        ("self.old = nn.ReLU()", "self.new = nn.ReLU() if gated else nn.Identity()"),
    ],
)
def test_convert_does_not_guess(zoo, old, new):
    zoo.save(release(old))
    zoo.install(net=release(new, "print(self.new)"))
    assert zoo.convert().status == "refused"
    assert not Path("out.pt").exists()


def test_a_config_whose_attribute_became_a_property(zoo):
    zoo.save()
    getter = (
        "self._scale = abs(-1)\n    @property\n    def scale(self):\n        return self._scale"
    )
    zoo.install(net=NET.replace("self.scale = 2\n        self.verbose = False", getter))
    assert "Config needs _scale" in zoo.inspect().findings[0].message


def test_a_moved_class(zoo):
    expected = zoo.save()
    zoo.install(_net=NET, other="class Block: pass")
    assert codes(zoo.inspect()) == ["name-missing"]
    assert zoo.convert().status == "converted"
    assert torch.equal(zoo.run("out.pt"), expected)


@pytest.mark.parametrize(
    "modules",
    [{"one": NET, "two": NET}, {"one": release("self.shift = shift", "x = x + self.shift")}],
    ids=["in two places", "and changed"],
)
def test_a_move_that_is_no_cure(zoo, modules):
    zoo.save()
    zoo.install(**modules)
    assert not any(finding.fixes for finding in zoo.inspect().findings)


def test_a_hook_that_the_class_lost(zoo):
    source = release("self.register_forward_pre_hook(self.early_hook)")
    zoo.save(source.replace("class Net", "    def early_hook(self, *_): pass\nclass Net"))
    assert zoo.inspect().verdict == "loads"
    zoo.install(net=NET)
    assert codes(zoo.inspect()) == ["method-missing"]
    with pytest.raises(AttributeError, match="early_hook"):
        torch.load("model.pt", weights_only=False)


def test_a_layer_of_another_kind(zoo):
    zoo.save(release("self.down = nn.Identity()", "x = self.down(x)"))
    zoo.install(net=release("self.down = nn.ModuleList()", "for each in self.down: x = each(x)"))
    assert codes(zoo.inspect()) == ["module-layer-kind"]


def test_weights_that_an_older_class_ignores(zoo):
    expected = zoo.save(release("self.gate = nn.Linear(2, 2)", "x = self.gate(x)"))
    zoo.install(net=NET)
    file = zoo.inspect()
    assert (file.verdict, codes(file, "warning")) == ("unknown", ["module-weights-unused"])
    assert not torch.equal(zoo.run(), expected)


def test_data_whose_attributes_moved_into_a_store(zoo):
    stored = """
    class Data:
        def __init__(self, x):
            self.__dict__["_store"] = {}
            self.x = x
        def __setattr__(self, key, value): self._store[key] = value
        def __getattr__(self, key): return self._store[key]
        def __getstate__(self): return self.__dict__
        def __setstate__(self, state): self.__dict__.update(state)
    """
    releases = {"old.pt": "class Data:\n  def __init__(self, x): self.x = x", "new.pt": stored}
    for path, source in releases.items():
        zoo.install(data=source)
        torch.save([importlib.import_module("zoo.data").Data(INPUT)], path)
    assert [zoo.inspect(path).verdict for path in releases] == ["unusable", "loads"]


def test_a_model_that_holds_itself_and_is_deep(zoo):
    def deepen(model):
        model.blocks[0].config.model = model
        for _ in range(70):
            model.blocks[0].linear = torch.nn.Sequential(model.blocks[0].linear)

    zoo.save(change=deepen)
    assert zoo.inspect().verdict == "loads"


@pytest.mark.parametrize(
    ("binary", "program", "verdict"),
    [
        (None, "import torch_scatter", "fails"),
        (b"torch_scatter::scatter_sum", None, "unknown"),
        (b"torch_scatter::scatter_sum", "import os, torch", "fails"),
        (b"torch_scatter::scatter_sum", "import torch, helpers", "unknown"),
        (b"torch_scatter::scatter_sum", "from torch_scatter import scatter", "loads"),
        (b"torch_scatter::other", "import torch_scatter", "unknown"),
    ],
)
def test_an_operator_that_needs_an_import(zoo, binary, program, verdict):
    torch.jit.trace(torch.nn.ReLU(), INPUT).save("relu.pt")
    with zipfile.ZipFile("relu.pt") as source, zipfile.ZipFile("model.pt", "w") as archive:
        for name in source.namelist():
            code = source.read(name)
            if name.endswith(".py"):
                code = code.replace(b"torch.relu(", b"ops.torch_scatter.scatter_sum(")
            archive.writestr(name, code)
    if binary:
        package = zoo.folder.with_name("torch_scatter")
        package.mkdir()
        (package / "__init__.py").touch()
        (package / "_C.so").write_bytes(binary)
    Path("load.py").write_text(program or "")
    report = ckptdoctor.inspect("model.pt", python=sys.executable, script=program and "load.py")
    assert report.files[0].verdict == verdict
    assert report.files[0].survey.loads_on or verdict != "loads"


def test_a_real_model_of_transformers(old_stack, new_stack):
    old_stack.run("""
        import torch, transformers as t
        sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        torch.save(t.MPNetModel(t.MPNetConfig(vocab_size=9, **sizes)).eval(), "model.pt")
    """)
    assert old_stack.inspect("model.pt", weights_only=False).verdict == "loads"
    [error] = new_stack.run("""
        import json, torch
        try:
            torch.load("model.pt", weights_only=False)(torch.tensor([[3, 4]]))
        except AttributeError as error:
            print(json.dumps([f"AttributeError: {error}"]))
    """)
    file = new_stack.inspect("model.pt", weights_only=False)
    assert (file.verdict, file.findings[0].error_text) == ("unusable", error)
