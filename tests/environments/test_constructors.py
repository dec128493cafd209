"""A constructor that is followed in its source gives the weights that real torch builds."""

import textwrap
from pathlib import Path

import pytest

from ckptdoctor.environments.constructors import torch_layers
from ckptdoctor.environments.constructors.surroundings import Surroundings
from ckptdoctor.environments.constructors.torch_models import TorchModels
from ckptdoctor.environments.constructors.values import Raised, Undecided
from ckptdoctor.environments.finder import ModulePath

MODEL = """
import math
import torch
from torch import nn

class Base(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)

    @property
    def double(self):
        return 2 * self.width

class Model(Base):
    def __init__(self, width, *, layers=2):
        super().__init__(width)
        self.width = width
{}
"""


class OnePackage(Surroundings):
    def __init__(self):
        pass

    def package(self, name):
        return ModulePath.from_search_path(str(Path.cwd())).child(name)

    def order(self, distribution, other):
        return 1


def source_of(body):
    return MODEL.format(textwrap.indent(textwrap.dedent(body), " " * 8))


def followed(body):
    Path("made").mkdir()
    Path("made/__init__.py").write_text(source_of(body))
    source = TorchModels(OnePackage(), "made")
    model = source.call(source.attribute(source.module("made"), "Model"), 6, layers=3)
    return {key: tensor.shape for key, tensor in torch_layers.state_dict(model).items()}


@pytest.mark.parametrize(
    "body",
    [
        "self.a, self.b = nn.Linear(width, self.double), nn.Linear(2, 3, bias=False)",
        "self.a = nn.Embedding(9, width, padding_idx=0)",
        "self.a, self.b = nn.Conv1d(6, 4, 3, groups=2), nn.Conv2d(3, 4, (1, 2), bias=False)",
        "self.a, self.b = nn.ConvTranspose2d(6, 4, 3, groups=2), nn.Conv3d(1, 2, 3)",
        "self.a, self.b = nn.BatchNorm2d(4), nn.BatchNorm1d(4, affine=False)",
        "self.a, self.b = nn.GroupNorm(2, 4), nn.LayerNorm(4, elementwise_affine=False)",
        "self.a = nn.ModuleList([nn.Linear(n + 1, width) for n in range(layers)])",
        "self.a = nn.Sequential(nn.Linear(1, 2), nn.ReLU(), nn.Dropout(), nn.Linear(2, 3))",
        "self.a = nn.ModuleDict({f'n{n}': nn.Linear(1, 2) for n in range(layers) if n != 1})",
        "self.a = nn.Parameter(torch.zeros(1, width // 4, int(math.sqrt(16))))",
        "self.register_buffer('a', torch.arange(width).expand((1, -1)))",
        "self.register_buffer('a', torch.ones(2), persistent=False)\nself.b = torch.ones(2)",
        "self.a = nn.Linear(1, 2)\nself.b = self.a\nself.norm = None",
        "for n in 'xy':\n    setattr(self, n, nn.Linear(1, 2))\ndel self.x",
        "try:\n    n = {}['n']\nexcept KeyError:\n    n = 4\nself.a = nn.Linear(n, n)",
        "self.a = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 4, 3), dim=2)",
        "self.a = nn.MultiheadAttention(width, 2)",
    ],
)
def test_keys_and_shapes_are_those_of_torch(body):
    made = {}
    exec(source_of(body), made)
    real = made["Model"](6, layers=3).state_dict()
    assert followed(body) == {key: tuple(tensor.shape) for key, tensor in real.items()}


def test_an_error_of_the_constructor_is_raised():
    with pytest.raises(Raised, match="6 is no multiple of 4"):
        followed("if width % 4:\n    raise ValueError(f'{width} is no multiple of 4')")


@pytest.mark.parametrize(
    "body",
    [
        "import elsewhere\nif elsewhere.is_wide():\n    self.a = nn.Linear(1, 2)",
        "self.a = nn.Linear(int(torch.rand(1).item()), 2)",
        "self.a = nn.Transformer()",
        "self.a = nn.Linear(len(open('written', 'w').name), 2)",
        "self.a = nn.Linear(eval('2'), 2)",
        "self.a = [nn.Identity()] * 10**12",
        "self.a = 'x' * 10**12",
        "self.a = 10**10**10",
        "while True:\n    pass",
    ],
)
def test_what_is_not_understood_or_too_large_stays_undecided(body, monkeypatch):
    monkeypatch.setattr("ckptdoctor.environments.constructors.scopes.MOST_STEPS", 20_000)
    with pytest.raises(Undecided):
        followed(body)
    assert not Path("written").exists()
