"""Values that people save, by name. As a program, it saves those that this torch can make."""

import argparse
import collections
import datetime
import decimal
import functools
import pathlib
import pickle
import sys

import numpy
import own_code
import torch
from torch import nn


def ramp():
    return torch.arange(6.0).reshape(2, 3) - 2


def tied():
    base = ramp()
    return collections.OrderedDict(whole=base, again=base, column=base[:, 1], turned=base.t())


def loop():
    node = own_code.Config(weight=ramp())
    node.family = ([node], {"me": node})
    return node.family


def labelled(tensor):
    tensor.source = "teacher"
    return tensor


def per_channel():
    scales, zeros = torch.tensor([0.5, 0.25]).double(), torch.tensor([3, 4])
    return torch.quantize_per_channel(ramp(), scales, zeros, 0, torch.qint8)


def optimizer():
    model = own_code.Scaled()
    adam = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 4)).sum().backward()
    adam.step()
    return {"model": model.state_dict(), "adam": adam.state_dict()}


VALUES = {
    "tied": tied,
    "loop": loop,
    "optimizer": optimizer,
    "parameter": lambda: nn.Parameter(ramp()),
    "empty": lambda: [torch.zeros(0, 2), torch.tensor(7), b"", "", ()],
    "bfloat16": lambda: ramp().bfloat16(),
    "uint16": lambda: ramp().abs().to(torch.uint16),
    "conjugated": lambda: torch.complex(ramp(), ramp() + 1).conj(),
    "negated": lambda: torch.complex(ramp(), ramp() + 1).conj().imag,
    "sparse": lambda: ramp().to_sparse(),
    "csr": lambda: ramp().to_sparse_csr(),
    "quantized": per_channel,
    "labelled": lambda: labelled(ramp()),
    "subclass": lambda: ramp().as_subclass(own_code.Marked),
    "torch_things": lambda: [torch.Size([2, 3]), torch.float16, torch.device("cpu")],
    "version": lambda: {"torch": torch.__version__},
    "numpy": lambda: [
        numpy.float32(0.5),
        numpy.asfortranarray(numpy.eye(2, 3)),
        numpy.array(["a"]),
    ],
    "random_state": lambda: numpy.random.RandomState(5),
    "generator": lambda: numpy.random.default_rng(5),
    "namespace": lambda: argparse.Namespace(lr=0.1, out=pathlib.Path("runs/1")),
    "builtins": lambda: [{1, 2}, frozenset("a"), b"\0\xff", bytearray(b"\x80"), 2j, 10**30, "é数"],
    "library": lambda: [datetime.date(2021, 3, 4), decimal.Decimal("1.5"), collections.deque([1])],
    "own": lambda: [own_code.Window(1, 2), own_code.Split.TRAIN, own_code.Table(a=1)],
    "nested_class": lambda: own_code.Config.Optimizer(),
    "partial": lambda: functools.partial(nn.Dropout, p=0.2),
    "model": own_code.Scaled,
    "gelu": lambda: nn.Sequential(nn.Linear(4, 4), nn.GELU()),
    "gelu_tanh": lambda: nn.Sequential(nn.GELU(approximate="tanh")),
    "circular": lambda: nn.Conv1d(3, 2, 3, padding=2, padding_mode="circular"),
    "functions": lambda: [torch.tanh, nn.functional.gelu],
    "spectral": lambda: nn.utils.spectral_norm(nn.Linear(4, 2)),
    "gru": lambda: nn.GRU(4, 2),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8),
}
WAYS = {
    "default.pt": {},
    "legacy.pt": {"_use_new_zipfile_serialization": False},
    "zip.pt": {"_use_new_zipfile_serialization": True},
    "newest.pt": {"pickle_protocol": pickle.HIGHEST_PROTOCOL},
    "plain.pkl": None,
}


def save_all(folder):
    """Files are named VALUE.WAY.SUFFIX."""
    for name, make in VALUES.items():
        for way, options in WAYS.items():
            path = pathlib.Path(folder, name + "." + way)
            torch.manual_seed(0)
            try:
                value = make()
                with path.open("wb") as stream:
                    if options is None:
                        pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)
                    else:
                        torch.save(value, stream, **options)
            except (AttributeError, TypeError, RuntimeError):  # this release lacks it
                if path.exists():
                    path.unlink()


if __name__ == "__main__":
    save_all(sys.argv[1])
