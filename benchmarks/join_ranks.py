"""Joins 1 GiB of DTensors from four ranks, beside a process that loads and concatenates them.

`python benchmarks/join_ranks.py` fails unless the peak memory stays under the largest tensor plus
100 MB. It needs 2 GiB of temporary files, and `fork`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from speed_timing import OUTPUT, compare

RANKS, ALLOWANCE = 4, 100  # MB
# For each tensor of float32, its shape and the axis that is split. The first two are the largest.
TENSORS = [((8192, 4096), 0), ((4096, 8192), 1), *(((2048, 2048), n % 2) for n in range(48))]
PEER = f"""
import torch, torch.distributed.tensor
ranks = [torch.load(f"ranks/rank{{n}}.pt") for n in range({RANKS})]
joined = {{
    key: torch.cat([rank[key]._local_tensor for rank in ranks], first.placements[0].dim)
    for key, first in ranks[0].items()
}}
torch.save(joined, "{OUTPUT}")
"""


def save_rank(rank: int, folder: str) -> None:
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard

    store = dist.FileStore(os.path.join(folder, "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    mesh, state = init_device_mesh("cpu", (RANKS,)), {}
    for number, (shape, axis) in enumerate(TENSORS):
        own = torch.rand([size // RANKS if n == axis else size for n, size in enumerate(shape)])
        state[f"weight{number}"] = DTensor.from_local(own, mesh, [Shard(axis)])
    torch.save(state, os.path.join(folder, "ranks", f"rank{rank}.pt"))
    dist.barrier()
    dist.destroy_process_group()


def save_ranks(folder: str) -> None:
    from torch import multiprocessing

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.mkdir(os.path.join(folder, "ranks"))
    multiprocessing.start_processes(save_rank, (folder,), RANKS, start_method="fork")


def main() -> None:
    join = [sys.executable, "-m", "ckptdoctor", "convert", "ranks", "-o", OUTPUT]
    commands = {"ckptdoctor": join, "torch": [sys.executable, "-c", PEER]}
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak memory starts at its parent's, so torch is never imported here.
        subprocess.run([sys.executable, __file__, folder], check=True)
        costs = compare(commands, Path(folder), ["ranks"], rounds=1)
    for name, cost in costs.items():
        print(f"{name}: {cost.cpu:.1f} s of CPU, {cost.megabytes:.0f} MB")
    own, largest = costs["ckptdoctor"], max(4 * rows * cols for (rows, cols), _ in TENSORS) / 1e6
    print(f"CPU time beside torch: {own.cpu / costs['torch'].cpu:.2f}")
    print(f"the largest tensor has {largest:.0f} MB, so the bound is {largest + ALLOWANCE:.0f} MB")
    sys.exit(own.megabytes >= largest + ALLOWANCE)


if __name__ == "__main__":
    save_ranks(sys.argv[1]) if sys.argv[1:] else main()
