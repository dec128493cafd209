"""Times `inspect` and `convert` against their peers, and prints the tables of docs/benchmarks.md.

It needs torch and picklescan, a POSIX system, 4 GB of disk and 8 GB of memory. It imports
neither, because a child's peak memory starts from its parent's.
"""

import argparse
import compileall
import importlib.util
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from speed_timing import OUTPUT, Cost, compare

OLD_TORCH = "torch==1.4.0,python==3.6"
LOAD = "import sys, torch; torch.load(sys.argv[1], weights_only=False)"
LOAD_PICKLE = "import sys, pickle; pickle.load(open(sys.argv[1], 'rb'))"
LOAD_FOLDER = (
    "import glob, sys, torch\n"
    "for path in glob.glob(sys.argv[1] + '/*'): torch.load(path, weights_only=False)"
)
SAVE_AGAIN = (
    "import sys, torch; value = torch.load(sys.argv[1], weights_only=False)\n"
    "torch.save(value, sys.argv[2], _use_new_zipfile_serialization=False)"
)
OURS, RESIZED = "ckptdoctor", "resized"
NOISE = 1.1  # what "no slower" and "no faster than the input" allow between two of our own runs


class Workload(NamedTuple):
    label: str
    name: str
    resized: str  # the same at a tenth or at ten times the size
    most: dict[str, float]  # by peer, the highest ratio of our time to its
    most_megabytes: int | None = None
    is_flat: bool = False  # the time must not grow with the size at all


WEIGHTS = "1 GiB of weights", "weights.pt", "tenth-weights.pt"
FEATURES = "100,000 feature objects", "features.pt", "tenfold-features.pt"
INSPECTED = (
    Workload(*WEIGHTS, {"load": 1 / 10, "picklescan": 3}, is_flat=True),
    Workload("20,000 tensors", "tensors.pt", "tenfold-tensors.pt", {"picklescan": 1 / 2}),
    Workload(*FEATURES, {"load": 1 / 2}, 150),
    Workload("300,000 dicts of text", "texts.pkl", "tenfold-texts.pkl", {"picklescan": 1 / 6}),
    Workload("1,000 small files", "folder", "tenfold-folder", {"picklescan": 1}),
)
CONVERTED = (
    Workload(*WEIGHTS, {"cp": 3}, 100),
    Workload(*FEATURES, {"load and save": 1 / 3}, 150),
)
Results = list[tuple[Workload, dict[str, Cost]]]


def script(name: str) -> str:
    path = Path(sys.executable).with_name(name)
    return str(path) if path.exists() else sys.exit(f"{path} is missing: pip install {name}")


def inspect_commands(workload: Workload) -> dict[str, list[str]]:
    name = workload.name
    ours = [script("ckptdoctor"), "inspect", "--json", "--python", sys.executable]
    ours += [] if name.endswith(".pkl") else ["--no-weights-only"]
    load = {".pt": LOAD, ".pkl": LOAD_PICKLE, "": LOAD_FOLDER}[Path(name).suffix]
    return {
        OURS: [*ours, name],
        "load": [sys.executable, "-c", load, name],
        "picklescan": [script("picklescan"), "--path", name],
        RESIZED: [*ours, workload.resized],
    }


def convert_commands(workload: Workload) -> dict[str, list[str]]:
    ours = [script("ckptdoctor"), "convert", "--target", OLD_TORCH, "-o", OUTPUT]
    return {
        OURS: [*ours, workload.name],
        "load and save": [sys.executable, "-c", SAVE_AGAIN, workload.name, OUTPUT],
        "cp": ["cp", workload.name, OUTPUT],
        RESIZED: [*ours, workload.resized],
    }


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def outcome(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def print_costs(title: str, results: Results) -> None:
    programs = [name for name in results[0][1] if name != RESIZED]
    rows = (
        [workload.label]
        + [f"{c.wall:.2f} s ({c.cpu:.2f}), {c.megabytes:,.0f} MB" for c in map(costs.get, programs)]
        for workload, costs in results
    )
    print_table(title, ["Wall time (CPU), peak memory", *programs], rows)


def target_rows(command: str, workload: Workload, costs: dict[str, Cost]) -> Iterable[list[str]]:
    what, ours = f"`{command}`, {workload.label}", costs[OURS]
    for peer, most in workload.most.items():
        ratio = ours.wall / costs[peer].wall
        yield [what, f"time / {peer}", f"{ratio:.3f}", f"{most:.3g}", outcome(ratio <= most)]
    if workload.is_flat:
        ratio = ours.wall / costs[RESIZED].wall
        measure = "time / time for a tenth"
        yield [what, measure, f"{ratio:.3f}", f"{NOISE}", outcome(ratio <= NOISE)]
    if most := workload.most_megabytes:
        yield [what, "MB", f"{ours.megabytes:.0f}", f"{most}", outcome(ours.megabytes <= most)]


def growth_row(command: str, workload: Workload, costs: dict[str, Cost]) -> list[str]:
    is_tenth = workload.resized.startswith("tenth")
    small, large = (costs[RESIZED], costs[OURS]) if is_tenth else (costs[OURS], costs[RESIZED])
    time, memory = large.wall / small.wall, large.megabytes / small.megabytes
    return [
        f"`{command}`, {workload.label}",
        "from a tenth" if is_tenth else "to ten times",
        f"x{time:.2f}",
        f"x{memory:.2f}",
        outcome(max(time, memory) <= 10),
    ]


def run(folder: Path, scale: str, rounds: int, commands: Sequence[str]) -> None:
    maker = Path(__file__).with_name("speed_workloads.py")
    subprocess.run([sys.executable, maker, folder, scale], check=True)
    package = Path(importlib.util.find_spec("ckptdoctor").origin).parent
    compileall.compile_dir(package, quiet=2)  # as an installation does
    versions = (f"{name} {metadata.version(name)}" for name in ("torch", "picklescan"))
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, {', '.join(versions)}; "
        f"{rounds} rounds, at scale {scale}."
    )
    plans = {"inspect": (INSPECTED, inspect_commands), "convert": (CONVERTED, convert_commands)}
    measured = []
    for command in commands:
        workloads, commands_for = plans[command]
        results: Results = []
        for workload in workloads:
            print(f"timing {command} of {workload.label}", file=sys.stderr)
            inputs = workload.name, workload.resized
            results.append((workload, compare(commands_for(workload), folder, inputs, rounds)))
        print_costs(f"`{command}`", results)
        measured += [(command, *result) for result in results]
    rows = (row for each in measured for row in target_rows(*each))
    print_table("Targets", ["Workload", "Measure", "Result", "At most", ""], rows)
    header = ["Workload", "Size", "Time", "Memory", "At most x10"]
    print_table("Growth", header, (growth_row(*each) for each in measured))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keep the workloads here, for the next run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", default="1", help="of new workloads; 0.01 tries the script out")
    parser.add_argument("--only", choices=("inspect", "convert"))
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds must be at least 1")
    commands = [given.only] if given.only else ["inspect", "convert"]
    with tempfile.TemporaryDirectory() as temporary:
        run((given.folder or Path(temporary)).resolve(), given.scale, given.rounds, commands)


if __name__ == "__main__":
    main()
