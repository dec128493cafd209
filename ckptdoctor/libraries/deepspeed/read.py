"""Works out which files the run saved, from the numbers of ranks that its first files state."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ckptdoctor.formats import small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.common import ranks
from ckptdoctor.libraries.deepspeed import RANK_FILE
from ckptdoctor.model import tree
from ckptdoctor.pickles.nodes import Node, fields, sequence

ZERO_PREFIX = "zero_pp_rank_"
TO_FP32 = (
    "for one state_dict, run the zero_to_fp32.py that DeepSpeed saves beside the folder; "
    "for another number of ranks, run its ds_to_universal.py"
)
WITHOUT_ZERO = "load it with load_checkpoint of a DeepSpeed engine; the weights are under `module`"


@dataclass(frozen=True)
class DeepSpeedRecord(ranks.ToolRecord):
    pass


def _first_entries(folder: str, files: list[re.Match[str]], content: str) -> dict[str, Node]:
    for file in files:
        if file["content"] == content:
            return ranks.saved_entries(os.path.join(folder, file[0]))
    return {}


def _partitions(entries: dict[str, Node]) -> int | None:
    """ZeRO-2 has a count for each group of parameters, and the largest is that of the files."""
    stored = fields(entries.get("optimizer_state_dict")).get("partition_count")
    return max(filter(None, map(ranks.count_of, sequence(stored) or [stored])), default=None)


def _expected(files: list[re.Match[str]], data_ranks: int, model_ranks: int) -> Iterator[str]:
    """The optimizer's files may all be deleted on purpose, unless they hold ZeRO-3's weights."""
    ranks.RANKS.check(data_ranks * model_ranks)
    kinds = {(file["prefix"], file["content"]) for file in files}
    contents = {content for _, content in kinds}
    if "model" not in contents:
        kinds.add((None, "model"))
    if "optim" not in contents and (ZERO_PREFIX, "model") in kinds:
        kinds.add((ZERO_PREFIX, "optim"))
    for (prefix, content), model in itertools.product(kinds, range(model_ranks)):
        name = f"mp_rank_{model:02}_{content}_states.pt"
        yield from (f"{prefix}{data}_{name}" for data in range(data_ranks)) if prefix else [name]


def read(folder: str) -> Reading:
    files = list(filter(None, map(RANK_FILE.fullmatch, tree.names_in(folder))))
    files.sort(key=lambda file: (int(file["data"] or 0), int(file["model"])))
    model = _first_entries(folder, files, "model")
    data_ranks = (
        _partitions(_first_entries(folder, files, "optim"))
        or ranks.count_of(model.get("dp_world_size"))
        or 1 + max(int(file["data"] or 0) for file in files)
    )
    # The stages of a pipeline are numbered as model ranks too, and the stated size omits them.
    highest = max(int(file["model"]) for file in files)
    model_ranks = max(ranks.count_of(model.get("mp_world_size")) or 0, highest + 1)
    flaws, expected = small_files.Flaws(), [file[0] for file in files]
    with flaws.noting(""):
        expected = list(_expected(files, data_ranks, model_ranks))
    is_zero = any(file["prefix"] for file in files)
    label = "DeepSpeed ZeRO checkpoint" if is_zero else "DeepSpeed checkpoint"
    tool = TO_FP32 if is_zero else WITHOUT_ZERO
    record = DeepSpeedRecord(label, "DeepSpeed's load_checkpoint", tuple(flaws), tool)
    return ranks.tool_reading(folder, ranks.compared(record, expected, (f[0] for f in files)))
