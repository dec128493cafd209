"""An adapter's folder: `adapter_config.json`, one file of weights, and perhaps a tokenizer."""

import json
import os
from dataclasses import dataclass

from ckptdoctor.formats import layouts, small_files
from ckptdoctor.formats.graph import Reading
from ckptdoctor.libraries.common import json_fields
from ckptdoctor.libraries.common.json_fields import LIST, NULL, OBJECT, TEXT, Field, usually
from ckptdoctor.libraries.common.weights import Weights, read_weights
from ckptdoctor.libraries.peft import CONFIG, LAYOUT, LOADER, THROUGH_TRANSFORMERS, WEIGHTS
from ckptdoctor.model import tree
from ckptdoctor.model.facts import Part
from ckptdoctor.model.library_records import Flaw, FlawKind, JsonStrictness, LibraryRecord

READER = JsonStrictness("peft", refuses_from=(0,))
_COUNT = usually(json_fields.INTEGER | NULL)
_NAMES = usually(LIST | TEXT | NULL, items=(usually(TEXT),))
# The settings that the rules compute with. The library itself judges the others.
FIELDS = Field(
    OBJECT,
    is_essential=True,
    required=("peft_type",),
    keys={
        "peft_type": Field(TEXT, is_essential=True),
        "peft_version": usually(TEXT | NULL),
        "target_modules": _NAMES,
        "modules_to_save": usually(LIST | NULL, items=(usually(TEXT),)),
        "r": _COUNT,
        "num_virtual_tokens": _COUNT,
        "num_transformer_submodules": _COUNT,
        "num_layers": _COUNT,
        "token_dim": _COUNT,
    },
)


@dataclass(frozen=True)
class AdapterRecord(LibraryRecord):
    settings: str | None = None  # as JSON, since a record can't hold a dict; None if it is faulty
    weights: Weights | None = None

    def saved_by(self) -> tuple[tuple[str, str], ...]:
        return json_fields.stated_version(self.settings, "peft", "peft_version")

    def is_read_by(self, loader: str) -> bool:
        return loader in (LOADER, THROUGH_TRANSFORMERS)

    def loaded_weight_files(self) -> tuple[str, ...]:
        return self.weights.files if self.weights else ()


def read(folder: str) -> Reading:
    names, flaws = tree.names_in(folder), small_files.Flaws()
    settings, weights = None, None
    with flaws.noting(CONFIG):
        settings = json.dumps(json_fields.read(os.path.join(folder, CONFIG), FIELDS, READER))
    parts: list[Part] = []
    if present := [name for name in WEIGHTS if name in names]:
        weights = read_weights(folder, present[0], parts, named_by="PEFT")
        flaws.extend(weights.flaws)
    else:
        flaws.append(Flaw(FlawKind.MISSING, WEIGHTS[0], "the adapter has no file of weights"))
    if inner := layouts.read_inner(folder, outer=LAYOUT):
        parts.append(inner)
    record = AdapterRecord(
        "PEFT adapter",
        LOADER,
        tuple(flaws),
        wrong_fields=flaws.wrong_fields,
        settings=settings,
        weights=weights,
    )
    return small_files.reading(folder, record, tuple(parts))
