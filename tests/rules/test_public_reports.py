"""Faults that people have reported on GitHub, each rebuilt as a small file of our own.

torch gives the reported error, the first finding names the cause, and the printed command, pasted
as it is, gives a file that the same call loads.
"""

import argparse
import os
import pickle
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy
import pytest
import torch
from kit import SAMPLES
from portrait import outcome

from ckptdoctor.knowledge.collector import handmade

TRUSTED = {"weights_only": False}


def saved(value, **options):
    torch.save(value, "model.pt", **options)
    return "model.pt"


def written(name, content):
    Path(name).write_bytes(content)
    return name


def old_gelu():
    model = torch.nn.Sequential(torch.nn.GELU())
    del model[0].approximate
    return saved(model)


def foreign_path():
    path = handmade.call("pathlib." + ("PosixPath" if os.name == "nt" else "WindowsPath"), "runs")
    return written("model_best.pth.tar", handmade.Checkpoint(True).write({"out": path}))


def pickled_on_a_gpu():
    data = pickle.dumps({"w": torch.ones(2)})
    return written("net.pkl", data.replace(b"\3\0\0\0cpu", b"\3\0\0\0xpu"))


def unzipped():
    zipfile.ZipFile(saved(torch.ones(2))).extractall()
    return "model"


def without_its_class():
    data = Path(saved(torch.nn.Linear(2, 2), _use_new_zipfile_serialization=False)).read_bytes()
    return written("model.pt", data.replace(b"ctorch.nn.modules.linear\n", b"cmodel\n"))


REPORTS = {
    "pytorch/pytorch#118092": (
        lambda: saved(torch.ones(2), pickle_protocol=4),
        {},
        "Unsupported operand 149",
        "weights-only",
    ),
    "facebookresearch/fairseq#5603": (
        lambda: saved([argparse.Namespace(lr=1), numpy.ones(2)]),
        {},
        "Unsupported global",
        "weights-only",
    ),
    "openvinotoolkit/open_model_zoo#3997": (
        lambda: written("resnet-0a1b2c3d.pth", handmade.early_tar([1])),
        {},
        "legacy .tar",
        "weights-only",
    ),
    "RCVLab-AiimLab/crowd_counting#3": (
        foreign_path,
        TRUSTED,
        "cannot instantiate",
        "foreign-path",
    ),
    "pytorch/pytorch#16797": (pickled_on_a_gpu, {}, "Attempting to deserialize", "device-missing"),
    "mvasil/fashion-compatibility#23": (
        lambda: shutil.copy(SAMPLES / "torch1.4-python2" / "checkpoint.pth", "."),
        TRUSTED,
        "codec can't decode",
        "python2-strings",
    ),
    "Mohinta2892/catena#24": (unzipped, {}, "IsADirectoryError|PermissionError", "unpacked"),
    "tomasz-lewicki/fire-detect-nn#1": (
        without_its_class,
        TRUSTED,
        "named 'model'",
        "name-missing",
    ),
    # There it is Upsample, which torch has since mended; GELU still has the same fault.
    "ultralytics/yolov5#6948": (old_gelu, TRUSTED, "object has no attribute", "module-attribute"),
    "hhj1897/face_parsing#3": (
        lambda: written("model.pt", b"version https://git-lfs.github.com/spec/v1\nsize 9\n"),
        TRUSTED,
        "invalid load key, 'v'",
        "lfs-pointer",
    ),
}


def first_cause_and_output(cli, path, *flags):
    said = cli("inspect", path, *flags).stdout
    code, command = re.search(r"error\[(.*?)\]", said)[1], re.search(r"help: (.* -m ckpt.*)", said)
    if command is None:
        return code, None
    subprocess.run(command[1], shell=True, check=True, capture_output=True)
    return code, path if "--in-place" in command[1] else command[1].rpartition(" -o ")[2]


@pytest.mark.parametrize("report", REPORTS)
def test_a_reported_fault(cli, report):
    make, call, error, cause = REPORTS[report]
    path, flags = make(), ["--no-weights-only"] * bool(call)
    assert re.search(error, outcome(path, **call)["error"])
    target = ("--target", "torch==2.13.0,device=cpu") if cause == "device-missing" else ()
    code, output = first_cause_and_output(
        cli, path, *(target or ("--python", sys.executable)), *flags
    )
    assert code == cause
    assert (output is None) if cause == "lfs-pointer" else "portrait" in outcome(output, **call)


def test_numpy_2_in_numpy_1(cli, old_python, load_in_old):
    """icey-zhang/SuperYOLO#133"""
    path = saved({"labels": numpy.ones(2)}, _use_new_zipfile_serialization=False)
    assert "numpy._core" in load_in_old([path])[path]["error"]
    assert first_cause_and_output(cli, path, "--python", old_python) == ("name-missing", path)
    assert "portrait" in load_in_old([path])[path]
