"""Starts the ranks of small runs over gloo on loopback. `python save_ranks.py FOLDER SIZE...`

Each case becomes a folder of the ranks' files, and CASE.pt, which holds the whole tensors.
"""

import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch import multiprocessing, nn
from torch.distributed._shard import sharded_tensor, sharding_spec
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel


def whole(value):
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return value.full_tensor().detach() if isinstance(value, DTensor) else value


def network():
    return nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 8), nn.LayerNorm(8))


def on_a_line(mesh):
    def spread(tensor, placement):
        return distribute_tensor(tensor, mesh, [placement])

    tied = spread(torch.randn(7, 2), Shard(0))
    return {
        "rows": spread(torch.randn(7, 5), Shard(0)),
        "columns": spread(torch.randn(4, 7).bfloat16(), Shard(1)),
        "last": spread(torch.randint(99, (2, 3, 5)), Shard(-1)),
        "few": spread(torch.randn(1, 4), Shard(0)),
        "none": spread(torch.randn(0, 4), Shard(0)),
        "replicated": spread(torch.randn(3), Replicate()),
        "large": spread(torch.randn(20_000), Replicate()),
        "scalar": spread(torch.randn(()), Replicate()),
        "parameter": nn.Parameter(spread(torch.randn(5), Shard(0))),
        "embedding": tied.detach(),
        "head": tied.detach(),
        "plain": torch.arange(4),
        "step": 100,
    }


def on_a_grid(mesh):
    kinds = Shard(0), Shard(1), Replicate()
    state = {
        f"{first}{second}": distribute_tensor(torch.randn(5, 7), mesh, [first, second])
        for first in kinds
        for second in kinds
    }
    for name in mesh.mesh_dim_names:
        state[name] = distribute_tensor(torch.randn(3, 5), mesh[name], [Shard(1)])
    return state


def cases(rank, size):
    line = init_device_mesh("cpu", (size,))
    yield "line", on_a_line(line), None
    yield "later", on_a_line(line) | {"step": 200}, None
    weight = distribute_tensor(torch.randn(4), line, [Shard(0)])
    partial = DTensor.from_local(torch.randn(2), line, [Partial()])
    yield "partial", {"weight": weight, "sum": partial}, None
    if size == 2:
        model = fully_shard(network(), mesh=line)
        optimizer = torch.optim.AdamW(model.parameters())
        for parameter in model.parameters():
            parameter.grad = parameter.detach() * 2
        optimizer.step()
        yield "model", model.state_dict(), None
        yield "optim", optimizer.state_dict(), None
    if size == 3:
        full, places = torch.randn(5, 4), [f"rank:{each}/cpu" for each in range(size)]
        tensor = sharded_tensor.empty(sharding_spec.ChunkShardingSpec(0, places), 5, 4)
        tensor.local_tensor().copy_(full.chunk(size)[rank])
        yield "sharded_tensor", {"weight": tensor}, {"weight": full}
    if size == 4:
        grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        yield "grid", on_a_grid(grid), None
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        model = fully_shard(
            parallel.parallelize_module(network(), grid["tp"], plan), mesh=grid["dp"]
        )
        yield "strided", model.state_dict(), None
        stage = distribute_tensor(torch.full((3,), rank // 2 + 1.0), grid["tp"], [Shard(0)])
        both = {"stage0": torch.full((3,), 1.0), "stage1": torch.full((3,), 2.0)}
        yield "pipeline", {f"stage{rank // 2}": stage}, both


def run(rank, size, folder):
    store = dist.FileStore(str(folder / f"store{size}"), size)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    torch.manual_seed(size)
    for name, state, expected in cases(rank, size):
        (folder / f"{name}{size}").mkdir(exist_ok=True)
        torch.save(state, folder / f"{name}{size}" / f"rank{rank}.pt")
        expected = expected or whole(state)
        if rank == 0:
            torch.save(expected, folder / f"{name}{size}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    for size in map(int, sys.argv[2:]):
        multiprocessing.start_processes(run, (size, Path(sys.argv[1])), size, start_method="fork")
