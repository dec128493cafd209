# -*- coding: utf-8 -*-
"""Writes the sample files that this interpreter's torch can write, into a folder named after it.

    ~/envs/torch-1.4/bin/python sample_files/make.py

It is valid from Python 2.7 on. No GPU is needed: tensors are tagged as one would.
"""

import argparse
import collections
import os
import pickle
import sys

import numpy
import torch
from features import Example

RELEASE = ".".join(torch.__version__.split(".")[:2])
IS_PYTHON_2 = sys.version_info[0] == 2


def ramp(*shape):
    return torch.from_numpy(numpy.arange(numpy.prod(shape), dtype="float32").reshape(shape) / 8)


def weights():
    return collections.OrderedDict([("fc.weight", ramp(3, 4)), ("fc.bias", ramp(3))])


def save_as_from_gpu(value, path):
    registry = torch.serialization._package_registry
    registry.insert(0, (0, lambda storage: "cuda:1", lambda storage, location: None))
    torch.save(value, path)
    registry.pop(0)


def on_python_2():
    save_as_from_gpu(weights(), "gpu_weights.pth")
    torch.save({"net": weights(), "mean": numpy.linspace(-1, 1, 3), "by": "Zoë"}, "checkpoint.pth")


def early():
    torch.save(weights(), "weights.pth")
    torch.save(weights(), "early_zip.pth", _use_new_zipfile_serialization=True)
    layers = torch.nn.Linear(4, 3), torch.nn.GELU()
    layers[0].load_state_dict({key[3:]: value for key, value in weights().items()})
    torch.save(torch.nn.Sequential(*layers), "whole_model.pth", _use_new_zipfile_serialization=True)


def recent():
    examples = [Example([101, 2000 + n, 102], numpy.int64(n % 2)) for n in range(20)]
    torch.save(examples, "cached_train")
    torch.save(weights(), "weights.pt")
    run = {"model": weights(), "args": argparse.Namespace(lr=0.1), "best": numpy.float64(0.5)}
    torch.save(run, "checkpoint.pt")
    with open("weights.pkl", "wb") as stream:
        pickle.dump(weights(), stream, 5)


if __name__ == "__main__":
    folder = os.path.join(os.path.dirname(os.path.abspath(sys.argv[0])), "torch" + RELEASE)
    folder += "-python2" if IS_PYTHON_2 else ""
    if not os.path.isdir(folder):
        os.mkdir(folder)
    os.chdir(folder)
    (on_python_2 if IS_PYTHON_2 else early if RELEASE[0] == "1" else recent)()
