"""What the guard costs a healthy program, against the same calls without it in the same run.

python benchmarks/guard_cost.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import ckptdoctor

IMPORT = """\
import time
start = time.perf_counter()
import {}
print(time.perf_counter() - start)
"""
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


if __name__ == "__main__":
    main()
