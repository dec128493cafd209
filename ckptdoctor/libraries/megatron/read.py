"""Works out which ranks the run saved, from the arguments that its first file holds."""

import itertools
import math
import os
from dataclasses import dataclass

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.common import ranks
from ckptdoctor.libraries.megatron import STATE, saved_ranks
from ckptdoctor.model import tree
from ckptdoctor.pickles.nodes import Node, fields

TOOL = "to join the ranks or to split them anew, run tools/checkpoint/convert.py of Megatron-LM"
SIZES = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "expert_model_parallel_size")


@dataclass(frozen=True)
class MegatronRecord(ranks.ToolRecord):
    pass


def _sizes(arguments: dict[str, Node], saved: list[str]) -> list[int]:
    """How many values each number in the folders' names takes."""
    tensor, *others = (ranks.count_of(arguments.get(name)) for name in SIZES)
    tensor = tensor or ranks.count_of(arguments.get("model_parallel_size"))  # its earlier name
    numbers = [[int(number) for number in name.split("_")[2:]] for name in saved]
    stated = [tensor or 1, *(size for size in others if size and size > 1)]
    if tensor and len(stated) == len(numbers[0]):
        return stated
    return [1 + max(column) for column in zip(*numbers, strict=False)]


def _fills_the_grid(arguments: dict[str, Node]) -> bool:
    """Experts with a tensor size of their own are saved for only some of the combinations."""
    tensor, _, expert = (ranks.count_of(arguments.get(name)) for name in SIZES)
    own = ranks.count_of(arguments.get("expert_tensor_parallel_size"))
    return expert in (None, 1) or own in (None, tensor)


def read(folder: str) -> Reading:
    saved = saved_ranks(folder, tree.names_in(folder))
    entries = ranks.saved_entries(os.path.join(folder, saved[0], STATE))
    arguments = fields(getattr(entries.get("args"), "state", None))
    sizes, flaws, expected = _sizes(arguments, saved), small_files.Flaws(), saved
    with flaws.noting(""):
        ranks.RANKS.check(math.prod(sizes))
        if _fills_the_grid(arguments):
            expected = [
                f"mp_rank_{tensor:02}" + "".join(f"_{number:03}" for number in rest)
                for tensor, *rest in itertools.product(*map(range, sizes))
            ]
    record = MegatronRecord("Megatron checkpoint", "Megatron's load_checkpoint", tuple(flaws), TOOL)
    files = ([f"{name}/{STATE}" for name in names] for names in (expected, saved))
    return ranks.tool_reading(folder, ranks.compared(record, *files))
