"""Saves a long run of items as plain torch files that each fit in memory, and reads them back."""

import copyreg
import os
import pickle
import sys
import types
from typing import Any, Dict, Iterable, Iterator, List, Mapping, Optional, Union

from ckptdoctor.runtime import loading, saving, shard_index, wording
from ckptdoctor.runtime.atomic import PathArgument
from ckptdoctor.runtime.costs import CostEstimate, is_loose_view
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.messages import warn
from ckptdoctor.runtime.system_memory import free_memory
from ckptdoctor.runtime.wording import parse_size, printable

# The rest of the budget is for errors of the estimate, and for what the allocator can't reuse.
FILL = 0.7


def _reduce_tensor(tensor: Any) -> Any:
    return (tensor.clone() if is_loose_view(tensor) else tensor).__reduce_ex__(2)


def _compacting_pickle() -> Any:
    """A `pickle_module` that writes a row of a large tensor without all the other rows."""
    table = {**copyreg.dispatch_table, sys.modules["torch"].Tensor: _reduce_tensor}
    pickler = type("Pickler", (pickle.Pickler,), {"dispatch_table": table})
    return types.SimpleNamespace(__name__="pickle", dump=pickle.dump, Pickler=pickler)


def save_shards(
    items: Iterable[Any],
    folder: PathArgument,
    memory: Union[int, str] = "2GB",
    *,
    target: Optional[str] = None,
    weights_only: Optional[bool] = None,
) -> int:
    """Saves the items as lists, each of which can be written and read within `memory`.

    Pass a generator, so that they never exist all at once. Returns their number. A set that is
    already in the folder is replaced when the new one is complete. The keywords are `save`'s.
    """
    import torch  # noqa: F401 (before the free memory is measured)

    if isinstance(items, (Mapping, str, bytes)):
        hint = "; pass its .items()" if isinstance(items, Mapping) else ""
        raise TypeError(f"save_shards takes a run of items, not a {type(items).__name__}{hint}")
    items, budget = iter(items), parse_size(memory)
    room = FILL * min(budget, free_memory() or budget)
    with shard_index.writing(folder) as writer:

        def write(shard: List[Any]) -> None:
            path, module = writer.next_path(), _compacting_pickle()
            saving.save(shard, path, target=target, weights_only=weights_only, pickle_module=module)
            with open(path, "r+b") as stream:  # on the disk before an index lists it
                os.fsync(stream.fileno())
            writer.written(len(shard))
            shard.clear()

        batch: List[Any] = []
        estimate, most, warned = CostEstimate(), room, False
        for item in items:
            estimate.add(item)
            if batch and estimate.alive + estimate.saving() > most:
                write(batch)
                estimate = CostEstimate()
                estimate.add(item)
            if not batch:
                # If every item refers to one huge object, a file for each would fill the disk.
                cost = estimate.alive + estimate.saving()
                most = max(room, 1.1 * cost)
                if cost > budget and not warned:
                    warned = True
                    warn(f"one item takes about {wording.size(cost)} to save, more than {memory}")
            estimate.alive += 8
            batch.append(item)
        if batch:
            write(batch)
    return sum(shard.items for shard in writer.shards)


def _stream(folder: str, index: shard_index.Index, arguments: Dict[str, Any]) -> Iterator[Any]:
    for shard in index.shards:
        path = os.path.join(folder, shard.file)
        items = loading.load(path, **arguments)
        if not isinstance(items, list) or len(items) != shard.items:
            raise CheckpointError(f"{printable(path)} is not the list of {shard.items:,} items")
        yield from items
        del items


def load_shards(folder: PathArgument, **kwargs: Any) -> Iterator[Any]:
    """The items of a complete set, in order, with one shard in memory at a time.

    The keywords are those of `ckptdoctor.load`. An incomplete set raises CheckpointError at once.
    """
    return _stream(os.path.abspath(folder), shard_index.whole(folder), kwargs)
