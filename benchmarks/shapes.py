"""Times `inspect` on caches of irregular shape beside a real load, and `shard` beside a re-save.

python benchmarks/shapes.py [--rounds N] [--growth] [SHAPE...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from shape_workloads import SHAPES
from speed_timing import OUTPUT, compare

HERE = Path(__file__).resolve().parent
DOCTOR = [sys.executable, "-m", "ckptdoctor"]
FORMS = {".4": "`pickle.dump`", ".pt": "`torch.save`"}
SUFFIXES = {"tensors": [".pt"]} | dict.fromkeys(["annotations", "arrays", "tuples"], (".4", ".pt"))
# The process ends without freeing the value, which is no part of a load.
LOADS = {
    ".4": "import os, pickle; value = pickle.load(open('cache.4', 'rb'))",
    ".pt": "import os, torch; value = torch.load('cache.pt', weights_only=False)",
}
SAVES = {
    ".4": f"stream = open('{OUTPUT}', 'wb'); pickle.dump(value, stream); stream.close()",
    ".pt": f"torch.save(value, '{OUTPUT}')",
}


def write(folder, name, path, scale):
    command = [sys.executable, HERE / "shape_workloads.py", name, path, str(scale)]
    subprocess.run(command, cwd=folder, check=True)


def program(*lines):
    return [sys.executable, "-c", "; ".join([*lines, "os._exit(0)"])]


def inspecting(path):
    trusted = ["--no-weights-only"] if path.endswith(".pt") else []
    return [*DOCTOR, "inspect", path, "--python", sys.executable, "--path", str(HERE), *trusted]


def measure(folder, name, suffix, rounds, scale=1.0):
    """The CPU time and memory of `inspect` beyond those for a tiny file, and those of the load."""
    large, tiny = f"cache{suffix}", f"tiny{suffix}"
    write(folder, name, large, scale)
    write(folder, name, tiny, 2 / SHAPES[name][0])
    commands = {"large": inspecting(large), "tiny": inspecting(tiny)}
    commands["load"] = program(LOADS[suffix])
    own, least, load = compare(commands, folder, [large], rounds).values()
    return own.cpu - least.cpu, own.megabytes - least.megabytes, load


def show_shapes(folder, names, rounds):
    print("| Shape | Saved by | Load | Time | Memory |\n|---|---|---|---|---|")
    for name in names:
        for suffix in SUFFIXES.get(name, [".4"]):
            seconds, megabytes, load = measure(folder, name, suffix, rounds)
            ratios = f"{seconds / load.cpu:.2f} | {megabytes / load.megabytes:.2f}"
            print(f"| {name} | {FORMS[suffix]} | {load.cpu:.2f} s | {ratios} |", flush=True)


def show_growth(folder, names, rounds):
    print("| Shape | Time for ten times the records |\n|---|---|")
    for name in names:
        few, many = (measure(folder, name, ".4", rounds, scale)[0] for scale in (0.3, 3))
        print(f"| {name} | x{many / few:.1f} |", flush=True)


def show_shard(folder, rounds):
    print("| `shard` of 2,000,000 tuples | Seconds | Load and save | Ratio |\n|---|---|---|---|")
    for suffix, form in FORMS.items():
        write(folder, "tuples", path := f"cache{suffix}", 1)
        fresh = ["sh", "-c", 'rm -rf "$0.shards" && exec "$@"', path]
        commands = {"shard": [*fresh, *DOCTOR, "shard", path, "--memory", "200MB"]}
        commands["peer"] = program(LOADS[suffix], SAVES[suffix])
        own, peer = (cost.cpu for cost in compare(commands, folder, [path], rounds).values())
        print(f"| saved by {form} | {own:.2f} | {peer:.2f} | {own / peer:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SHAPE", help="or `shard`; by default, all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--growth", action="store_true")
    arguments = parser.parse_args()
    names = arguments.names or [*SHAPES, "shard"]
    shapes = [name for name in names if name != "shard"]
    os.environ["PYTHONPATH"] = str(HERE)  # for the classes of the workloads
    with tempfile.TemporaryDirectory() as scratch:
        show = show_growth if arguments.growth else show_shapes
        if shapes:
            show(Path(scratch), shapes, arguments.rounds)
        if "shard" in names and not arguments.growth:
            show_shard(Path(scratch), arguments.rounds)


if __name__ == "__main__":
    main()
