"""Estimates of memory against measured peaks, and shards under a cap. Linux only.

python benchmarks/memory_estimates.py [--python PY] [--shards 5000000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from memory_workloads import WORKLOADS

import ckptdoctor

INSIDE = Path(__file__).with_name("memory_workloads.py")


def measure(python: str, *arguments: str) -> dict:
    variables = os.environ | {"PYTHONPATH": str(INSIDE.parents[1])}
    return json.loads(subprocess.check_output([python, INSIDE, *arguments], env=variables))


def cell(estimate: float, peak: float) -> str:
    return f"{estimate / peak:.2f} of {peak / 1e6:.0f} MB" if peak > 10e6 else "-"


def load_cell(python: str, path: str, weights_only: bool | None) -> str:
    report = ckptdoctor.inspect(
        path, python=python, script=INSIDE, weights_only=weights_only, memory=1 << 40
    )
    if report.verdict is not ckptdoctor.Verdict.LOADS:
        return "-"
    (note,) = (finding for finding in report.findings if finding.code == "load-memory")
    estimate = int(dict(note.details)["peak"].split()[0].replace(",", ""))
    arguments = {} if weights_only is None else {"weights_only": weights_only}
    return cell(estimate, measure(python, "load", path, json.dumps(arguments))["peak"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--shards", metavar="COUNT", help="shard this many examples instead")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.shards:
            print(measure(options.python, "shards", folder, options.shards))
            return
        print("| Value | File | Save | Load | Load, weights_only=False |\n|---|---|---|---|---|")
        path = os.path.join(folder, "value.pt")
        for workload in WORKLOADS:
            cells = [cell(**measure(options.python, "save", path, workload))]
            cells += [load_cell(options.python, path, choice) for choice in (None, False)]
            size = f"{os.path.getsize(path) / 1e6:.0f} MB"
            print("|", " | ".join([workload, size, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
