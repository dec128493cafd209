"""`--verify` really loads whatever is written, and runs nothing that it could not look into."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from trees import model_folder, put

import ckptdoctor

SCRIPT = """
import torch

class Settings:
    def __setstate__(self, state):
        assert state["rate"] > 0, "a rate must be above 0"

open("ran", "w").close()
for name, rate in (("good", 1), ("bad", 0)):
    settings = Settings()
    settings.rate = rate
    torch.save(settings, f"{name}.pt")
"""


def verified(path, output, **options):
    return ckptdoctor.convert(path, output, python=sys.executable, verify=True, **options)


def test_the_classes_of_a_script_are_defined_and_its_work_is_not_done():
    put("train.py", SCRIPT.replace('"ran"', repr(os.path.abspath("ran"))))
    subprocess.run([sys.executable, "train.py"], check=True, capture_output=True)
    os.remove("ran")
    options = {"script": "train.py", "weights_only": False}
    assert verified("good.pt", "a.pt", **options)[0].status == "copied"
    assert "a rate must be above 0" in verified("bad.pt", "b.pt", **options)[0].reason
    assert not os.path.exists("ran") and not os.path.exists("b.pt")


class Unloadable:
    def __reduce__(self):
        return torch.Size, (["no number"],)


def test_the_weights_of_a_folder_are_loaded():
    model_folder("m", {"w": torch.ones(1), "size": Unloadable()})
    outcome = verified("m", "out")[0]
    assert "a real load" in outcome.reason and not os.path.exists("out")


class Removes:
    def __reduce__(self):
        return shutil.rmtree, (os.path.abspath("marker"),)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_a_dangerous_array_is_not_run(suffix):
    os.mkdir("marker")
    (np.save if suffix == "npy" else np.savez)("a", np.array([Removes()]))
    outcome = verified(f"a.{suffix}", f"b.{suffix}", weights_only=False)[0]
    assert "dangerous" in outcome.reason and os.path.exists("marker")
