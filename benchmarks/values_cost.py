"""Times `inspect --values` on 1 GiB of weights, beside a process that loads and checks them.

`python benchmarks/values_cost.py` fails unless it takes less time than that, and under 150 MB.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from speed_timing import compare

MOST_MEGABYTES, ROUNDS = 150, 5
SAVE = """
import sys, torch
dtype = getattr(torch, sys.argv[1])
count = (1 << 30) // dtype.itemsize // 256
torch.save({f"layers.{n}.weight": torch.rand(count).to(dtype) for n in range(256)}, "weights.pt")
"""
PEER = "import torch; assert all(t.isfinite().all() for t in torch.load('weights.pt').values())"
OURS = [sys.executable, "-m", "ckptdoctor", "inspect", "weights.pt", "--python", sys.executable]
COMMANDS = {
    "load and `isfinite`": [sys.executable, "-c", PEER],
    "`--values`": [*OURS, "--values"],
    "`--values --tensors`": [*OURS, "--values", "--tensors"],
}


def main() -> None:
    is_met = True
    print("| dtype | | Seconds | Ratio | Peak MB |\n|---|---|---|---|---|")
    for dtype in ("float32", "bfloat16"):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", SAVE, dtype], cwd=folder, check=True)
            costs = compare(COMMANDS, Path(folder), ["weights.pt"], ROUNDS)
        peer, own, _ = costs.values()
        is_met = is_met and own.wall < peer.wall and own.megabytes < MOST_MEGABYTES
        for name, cost in costs.items():
            ratio = cost.wall / peer.wall
            print(f"| {dtype} | {name} | {cost.wall:.2f} | {ratio:.2f} | {cost.megabytes:.0f} |")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
