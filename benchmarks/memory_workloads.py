"""The values that `memory_estimates.py` measures, and the measuring, in the interpreter under test.

Valid from Python 3.6 on. Linux only: a peak is the kernel's high-water mark of resident memory.
"""

import collections
import itertools
import json
import random
import re
import sys
from pathlib import Path

import numpy
import torch

import ckptdoctor
from ckptdoctor.runtime.costs import CostEstimate
from ckptdoctor.runtime.saving import writes_zip


class Example:
    def __init__(self, **fields):
        vars(self).update(fields)


def words(rng, count):
    return [f"w{rng.randrange(10**8)}" for _ in range(count)]


def token_ids(rng, length):
    used = rng.randrange(length // 4, length)
    return [rng.randrange(30000) for _ in range(used)] + [0] * (length - used)


def tokenized(rng):
    vocabulary = words(rng, 30000)
    return [[rng.choice(vocabulary) for _ in range(rng.randrange(60))] for _ in range(150000)]


WORKLOADS = {
    "weights": lambda rng: collections.OrderedDict(
        (f"layer.{n}.weight", torch.rand(512, 512)) for n in range(300)
    ),
    "objects of strings": lambda rng: [Example(tokens=words(rng, 30)) for _ in range(60000)],
    "objects of token ids": lambda rng: [
        Example(ids=token_ids(rng, 128), mask=[1] * 128, label=n % 3) for n in range(40000)
    ],
    "dicts": lambda rng: [
        {"id": n, "text": " ".join(words(rng, 8)), "score": rng.random()} for n in range(400000)
    ],
    "tuples": lambda rng: [(n, rng.random(), f"q{n}") for n in range(800000)],
    "shared strings": tokenized,
    "floats": lambda rng: [[rng.random() for _ in range(300)] for _ in range(12000)],
    "small tensors": lambda rng: [{"x": torch.rand(32), "y": n} for n in range(40000)],
    "small arrays": lambda rng: [numpy.random.rand(64) for _ in range(60000)],
    "large arrays": lambda rng: [numpy.random.rand(500000) for _ in range(20)],
}


def status(name):
    return int(re.search(name + r":\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def peak_of(action):
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    action()
    return status("VmHWM") - before


def measure_save(path, workload):
    value = WORKLOADS[workload](random.Random(0))
    scale = CostEstimate(quick=True)
    scale.add(value)
    return {
        "estimate": scale.saving(writes_zip({})),
        "peak": peak_of(lambda: torch.save(value, path)),
    }


def measure_load(path, weights_only):
    arguments = json.loads(weights_only)
    return {"peak": peak_of(lambda: torch.load(path, **arguments))}


def examples(count):
    """Five million of these fit in 1 GB, so it is the save that fails, and not the list."""
    return ((f"text {n}", n) for n in range(count))


def measure_shards(folder, count):
    """Caps the address space at 1 GB above the imports, then tries both ways to save."""
    import resource

    count, cap = int(count), status("VmSize") + 10**9
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    result = {}
    result["save peak"] = peak_of(lambda: ckptdoctor.save_shards(examples(count), folder, "500MB"))
    pairs = itertools.zip_longest(ckptdoctor.load_shards(folder), examples(count))
    result["load peak"] = peak_of(lambda: result.update(equal=sum(a == b for a, b in pairs)))
    result["shards"] = len(list(Path(folder).glob("*.pt")))
    everything = list(examples(count))
    try:
        torch.save(everything, str(Path(folder, "whole")))
        result["torch.save"] = "succeeded"
    except MemoryError:
        result["torch.save"] = "MemoryError"
    return result


if __name__ == "__main__":
    print(json.dumps(globals()["measure_" + sys.argv[1]](*sys.argv[2:])))
