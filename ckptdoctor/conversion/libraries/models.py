"""Edits of a model's folder and its tokenizer."""

import functools
import os

from ckptdoctor.caches import model_folder, parts, tokenizer
from ckptdoctor.caches.model_files import WEIGHTS
from ckptdoctor.conversion.changes import Requests
from ckptdoctor.conversion.libraries.draft import Draft
from ckptdoctor.conversion.planning import Plan
from ckptdoctor.formats import detect
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.library_records import Edit
from ckptdoctor.model.source import File

FLAT, FLAT_INDEX, PICKLED, PICKLED_INDEX = WEIGHTS


def respell_tokenizer(draft: Draft, member: str, edit: Edit) -> None:
    content = draft.edit_json(member)
    if edit is Edit.JOIN_MERGES:
        merges = content["model"]["merges"]
        merges[:] = [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
        draft.changes.append(f"{tokenizer.NAME}: each of {len(merges):,} merges becomes one string")
        return
    for _, step in tokenizer.steps(content):
        if step.get("type") == "Metaspace":
            step.setdefault("add_prefix_space", step.get("prepend_scheme") != "never")
    draft.changes.append(f"{tokenizer.NAME}: Metaspace gets its add_prefix_space")


def _flatten(path: str, output: str | None) -> list[str]:
    """What `convert --format safetensors` does. Without an output it only plans."""
    with File.open(path) as file:
        plan = Plan(detect.read(file), file)
        plan.request(Requests(format="safetensors"), [])
        if plan.source is None or not plan.is_changed:
            raise Refusal(f"{path} holds no tensors that torch saved")
        if output is not None:
            with open(output, "xb") as written:
                written.writelines(plan.source.chunks())
            plan.finish_checks()
        return [f"{change.key_path} {change.what}" for change in plan.changes if change.key_path]


def add_safetensors(draft: Draft) -> None:
    """The `.bin` files stay, for other readers. transformers prefers the new ones."""
    names = {PICKLED: FLAT}
    if PICKLED not in draft.members:
        path = draft.source(draft.existing(PICKLED_INDEX))
        shards, index = model_folder.shards_of(path), parts.json_object(path)
        names = {
            shard: f"model-{number:05}-of-{len(shards):05}.safetensors"
            for number, shard in enumerate(shards, 1)
        }
        weight_map = {key: names[shard] for key, shard in index["weight_map"].items()}
        draft.add_json(FLAT_INDEX, index | {"weight_map": weight_map})
    for old, new in names.items():
        path = draft.source(draft.existing(old))
        draft.add(new, functools.partial(_flatten, path))
        draft.changes.append(f"{new} is added, with the tensors of {os.path.basename(old)}")
        draft.changes += _flatten(path, None)
