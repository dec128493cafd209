"""What the guard costs a working program, against the same calls without it in the same run.

python benchmarks/guard_cost.py

It exits with 1 if a loop misses its limit. With torch_geometric installed, it times a dataset too.
"""

import argparse
import contextlib
import importlib.util
import io
import os
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy
import torch

import ckptdoctor

IMPORT = """\
import time
start = time.perf_counter()
import {}
print(time.perf_counter() - start)
"""
FILES, ROUNDS = 200, 30  # of a loop
MOST_FOR_SUCCESS, MOST_FOR_FAILURE = 1.2, 2.0
WEIGHTS = {"1 tensor, 4 kB": (1, 1000), "300 tensors, 120 MB": (300, 100_000)}


def import_time(module: str, before: str = "") -> float:
    with tempfile.TemporaryDirectory() as bytecode:  # the first run fills it, as an install would
        variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        command = [sys.executable, "-c", before + IMPORT.format(module)]
        runs = [subprocess.check_output(command, env=variables) for _ in range(4 if before else 12)]
    return statistics.median(map(float, runs[1:]))


def seconds(action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compare(label: str, action, rounds: int) -> None:
    plain, guarded = [], []
    for _ in range(rounds):
        plain.append(seconds(action))
        with ckptdoctor.guard():
            guarded.append(seconds(action))
    before, after = statistics.median(plain), statistics.median(guarded)
    print(
        f"{label:48} {before * 1e3:7.2f} ms plain, {after * 1e3:7.2f} ms guarded: "
        f"{(after - before) * 1e3:+.2f} ms, x{after / before:.3f}"
    )


def saved(value) -> bytes:
    stream = io.BytesIO()
    torch.save(value, stream)
    return stream.getvalue()


def load_path(path: Path) -> None:
    torch.load(path)


def load_open_file(path: Path) -> None:
    with open(path, "rb") as stream:
        torch.load(stream)


def load_bytes(path: Path) -> None:
    torch.load(io.BytesIO(path.read_bytes()))


def skip(path: Path) -> None:
    with contextlib.suppress(Exception):
        torch.load(path)


def search_and_retry(path: Path) -> None:
    try:
        with open(path, "rb") as stream:
            torch.load(stream, weights_only=True)
    except pickle.UnpicklingError as error:
        message = str(error)
        if "add_safe_globals" not in message or not re.search(r"GLOBAL \S+", message):
            raise
        torch.load(path, weights_only=False)


def tensors(n: int) -> bytes:
    return saved({"x": torch.rand(1000), "label": n})


def own_class(n: int) -> bytes:
    return saved(argparse.Namespace(x=torch.rand(1000), label=n))


def graph(n: int) -> bytes:
    from torch_geometric.data import Data

    return saved(Data(x=torch.rand(30, 8), edge_index=torch.randint(30, (2, 60)), y=numpy.ones(n)))


def load_graph(path: Path) -> None:
    from torch_geometric.io import fs

    fs.torch_load(str(path))


LOOPS = [  # the label, a file's content, what is done with the file, and the limit
    ("succeeds: a 4 kB tensor, by path", tensors, load_path, MOST_FOR_SUCCESS),
    ("succeeds: from an open file", tensors, load_open_file, MOST_FOR_SUCCESS),
    ("succeeds: from BytesIO", tensors, load_bytes, MOST_FOR_SUCCESS),
    ("succeeds: two numbers, no tensor", lambda n: saved([n, 1]), load_path, MOST_FOR_SUCCESS),
    ("caught: weights_only refuses", own_class, skip, MOST_FOR_FAILURE),
    ("caught: a cut archive", lambda n: tensors(n)[:900], skip, MOST_FOR_FAILURE),
    ("caught, searched and tried again", own_class, search_and_retry, MOST_FOR_FAILURE),
]
if importlib.util.find_spec("torch_geometric"):
    LOOPS.append(("caught: torch_geometric's torch_load", graph, load_graph, MOST_FOR_FAILURE))


def cpu_per_file(action, paths: list[Path]) -> float:
    """With child processes, which is where a diagnosis runs."""

    def now() -> float:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system

    start = now()
    for path in paths:
        action(path)
    return (now() - start) / len(paths)


def compare_loop(label: str, content, action, limit: float) -> bool:
    """Sums, and not medians, so that what the guard does only once counts too."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paths = [Path(folder, f"{n}.pt") for n in range(FILES)]
        for n, path in enumerate(paths):
            path.write_bytes(content(n))
        action(paths[0])
        plain = guarded = 0.0
        for _ in range(ROUNDS):
            plain += cpu_per_file(action, paths) / ROUNDS
            with ckptdoctor.guard():
                guarded += cpu_per_file(action, paths) / ROUNDS
    is_met = guarded <= limit * plain
    print(
        f"{label:48} {plain * 1e3:7.3f} ms plain, {guarded * 1e3:7.3f} ms guarded: "
        f"x{guarded / plain:.2f}, {'within' if is_met else 'ABOVE'} x{limit}"
    )
    return is_met


def main() -> None:
    peer = import_time("json")
    for label, before in (("before torch", ""), ("after torch", "import torch\n")):
        own = import_time("ckptdoctor.auto", before)
        print(
            f"import ckptdoctor.auto, {label:24} {own * 1e3:7.2f} ms, x{own / peer:.2f} of json's"
        )
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "weights.pt")
        for name, (count, size) in WEIGHTS.items():
            weights = {f"layer.{n}.weight": torch.rand(size) for n in range(count)}
            compare(f"torch.save over a file, {name}", lambda w=weights: torch.save(w, path), 9)
            compare(f"torch.load, {name}", lambda: torch.load(path), 41)
    are_met = [compare_loop(*loop) for loop in LOOPS]
    sys.exit(0 if all(are_met) else 1)


if __name__ == "__main__":
    main()
