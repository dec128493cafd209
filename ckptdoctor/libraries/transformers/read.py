"""A folder for `from_pretrained`: `config.json`, weights in one file or in shards, a tokenizer."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ckptdoctor.formats import shard_sets, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import Flaws
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.common.weights import Weights, read_weights
from ckptdoctor.libraries.transformers import (
    CONFIG,
    LOADER,
    NAMED_WEIGHTS,
    WEIGHTS,
    fields,
    tokenizer,
    variants,
    with_variant,
)
from ckptdoctor.libraries.transformers.edits import FollowCasts
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Part
from ckptdoctor.model.fixes import LibraryFix
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad

GENERATION_CONFIG = "generation_config.json"
NO_WEIGHTS = "the folder has no weights, such as model.safetensors or pytorch_model.bin"


@dataclass(frozen=True)
class ModelRecord(LibraryRecord):
    """A model's folder, or its index of shards alone."""

    model_type: str | None = None
    has_own_code: bool = False
    usual_weights: Weights | None = None  # what transformers finds by their file names
    named_weights: Weights | None = None  # what `transformers_weights` in the config names
    pickled_weights: Weights | None = None  # those beside safetensors, for readers without it
    config: str | None = None  # as JSON; None for an index alone
    generation_config: str | None = None

    names_files_beside_it = True

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        return json_fields.stated_version(self.config, "transformers", "transformers_version")

    def all_flaws(self) -> tuple[Flaw, ...]:
        flaws = self.flaws
        for weights in (self.named_weights, self.usual_weights):
            flaws += weights.flaws if weights else ()
        return flaws

    def loaded_weight_files(self) -> tuple[str, ...]:
        chosen = self.named_weights or self.usual_weights
        return chosen.files if chosen else ()

    def fixes_after_cast(self, casts: tuple[tuple[str, str], ...]) -> tuple[LibraryFix, ...]:
        return (FollowCasts(casts),)


def _shards_of(index: str) -> list[str]:
    content = json_fields.read(index, fields.INDEX, fields.READER)
    return sorted(set(content["weight_map"].values()))


def _weights(folder: str, name: str, parts: list[Part], named_by: str = "") -> Weights:
    weights = read_weights(folder, name, parts, named_by, _shards_of)
    if not weights.is_sharded or weights.flaws or weights.wrong_fields:
        return weights
    listed = small_files.json_object(os.path.join(folder, name))["weight_map"]
    shards = [part for part in parts if part.member in weights.files]
    stored = [header.key for shard in shards for header in shard.headers or ()]
    return weights._replace(unlisted=tuple(key for key in stored if key not in listed))


def _usual_weights(
    folder: str, names: list[str], parts: list[Part], usual_names: Sequence[str] = WEIGHTS
) -> Weights | None:
    """The plain weights or, in a folder without them, those of the first variant."""
    for variant in (None, *variants(names)):
        for usual in usual_names:
            name = with_variant(usual, variant)
            if name in names and not os.path.isdir(os.path.join(folder, name)):
                return _weights(folder, name, parts)._replace(variant=variant)
    return None


def _named_weights(folder: str, config: dict[str, Any], parts: list[Part]) -> Weights | None:
    name = config.get(NAMED_WEIGHTS)
    if not isinstance(name, str):
        return None
    top = os.path.join(os.path.abspath(folder), "")
    if not os.path.join(os.path.normpath(os.path.join(top, name)), "").startswith(top):
        return Weights(name, is_outside=True)
    return _weights(folder, name, parts, CONFIG)


def _config(folder: str, flaws: Flaws) -> dict[str, Any]:
    """The config, also if some of its fields are wrong."""
    config = None
    with flaws.noting(CONFIG):
        config = small_files.json_value(os.path.join(folder, CONFIG))
        json_fields.check(config, fields.CONFIG, fields.READER)
    return config if isinstance(config, dict) else {}


def _generation_config(folder: str, flaws: Flaws) -> str | None:
    """A load goes on without one that it can't read, so only its fields count."""
    own, content = Flaws(), None
    with own.noting(GENERATION_CONFIG):
        content = small_files.json_value(os.path.join(folder, GENERATION_CONFIG))
        json_fields.check(content, fields.GENERATION_CONFIG, fields.READER)
    flaws.wrong_fields += own.wrong_fields
    return json.dumps(content) if isinstance(content, dict) else None


def _trial(config: dict[str, Any]) -> TrialLoad:
    """AutoModel lacks some architectures, such as encoder-decoder models."""
    if not isinstance(config.get("model_type"), str):
        return TrialLoad()
    classes = ["AutoModel"]
    match config.get("architectures"):
        case [str(name), *_] if name.isidentifier() and name[0].isupper():
            classes.insert(0, name)
    loaders = tuple(f"transformers.{name}.from_pretrained" for name in classes)
    options = (("local_files_only", True), ("trust_remote_code", False))
    return TrialLoad(loaders, options, needs="transformers")


def read(folder: str) -> Reading:
    names, flaws = tree.names_in(folder), Flaws()
    config = _config(folder, flaws)
    generation_config = _generation_config(folder, flaws)
    parts: list[Part] = tokenizer.read_parts(folder, names)
    usual, named = _usual_weights(folder, names, parts), _named_weights(folder, config, parts)
    if usual is None and config.get(NAMED_WEIGHTS) is None:
        has_shards = any(shard_sets.NUMBERED.fullmatch(name) for name in names)
        what = "there are shards, but no index of them" if has_shards else NO_WEIGHTS
        flaws.append(Flaw(FlawKind.MISSING, "", what))
    pickled = None
    if usual and "safetensors" in usual.name:
        pickled = _usual_weights(folder, names, parts, [n for n in WEIGHTS if ".bin" in n])
    model_type, own_code = config.get("model_type"), config.get("auto_map")
    record = ModelRecord(
        "model folder",
        LOADER,
        tuple(flaws),
        wrong_fields=flaws.wrong_fields,
        model_type=model_type if isinstance(model_type, str) else None,
        trial=_trial(config),
        has_own_code=isinstance(own_code, dict) and "AutoConfig" in own_code,
        usual_weights=usual,
        named_weights=named,
        pickled_weights=pickled,
        config=json.dumps(config),
        generation_config=generation_config,
    )
    return small_files.reading(folder, record, tuple(parts))


def read_index(path: str) -> Reading:
    folder, name = os.path.split(path)
    parts: list[Part] = []
    weights = _weights(folder, name, parts)
    record = ModelRecord(
        "index of shards",
        LOADER,
        tuple(f._replace(member="") if f.member == name else f for f in weights.flaws),
        wrong_fields=tuple(wrong._replace(member="") for wrong in weights.wrong_fields),
        usual_weights=weights._replace(flaws=(), wrong_fields=()),
        trial=TrialLoad(),
    )
    return small_files.reading(path, record, tuple(parts))
