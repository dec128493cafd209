"""The types that datasets expects in its JSON. A field that no load uses is not listed.

Source: loads of every field with every type, in datasets 3.6.0 and 5.2.0.
"""

import re
from dataclasses import replace
from typing import Any

from ckptdoctor.libraries.common.json_fields import (
    ANY,
    BOOLEAN,
    INTEGER,
    LIST,
    NULL,
    OBJECT,
    TEXT,
    Field,
    Spelling,
    each,
    usually,
)
from ckptdoctor.model.library_records import JsonStrictness

READER = JsonStrictness("datasets", refuses_from=(3, 6))


def _feature(node: Any) -> Field:
    if isinstance(node, list):
        return Field(LIST, items=(_FEATURE,), fewest_items=1)
    name = node.get("_type", {})
    if isinstance(name, dict):  # a struct, in which a column may be named `_type`
        return Field(OBJECT, other_keys=each(_FEATURE))
    if isinstance(name, str):
        return _FEATURE_TYPES.get(name, Field(OBJECT))
    return Field(OBJECT, keys={"_type": Field(TEXT, is_essential=True)})


_FEATURE = Field(OBJECT | LIST, is_essential=True, refine=_feature)
_LIST = Field(OBJECT, keys={"feature": _FEATURE, "length": Field(INTEGER)}, required=("feature",))
_SHAPE = Field(LIST, items=(usually(INTEGER | NULL), usually(INTEGER)), fewest_items=2)
_ARRAY = Field(OBJECT, keys={"shape": _SHAPE, "dtype": Field(TEXT)}, required=("shape", "dtype"))
_MEDIA = Field(OBJECT, keys={"decode": usually(BOOLEAN), "sampling_rate": usually(INTEGER | NULL)})
_LANGUAGES = Field(LIST, items=(Field(TEXT),), fewest_items=1)
_FEATURE_TYPES = {
    "Value": Field(OBJECT, keys={"dtype": Field(TEXT)}, required=("dtype",)),
    "ClassLabel": Field(OBJECT, keys={"names": Field(LIST, doubtful=NULL | TEXT)}),
    "Translation": Field(OBJECT, keys={"languages": _LANGUAGES}),
    "TranslationVariableLanguages": Field(OBJECT, keys={"languages": usually(LIST | NULL)}),
    **dict.fromkeys(("Sequence", "List", "LargeList"), _LIST),
    **dict.fromkeys(("Array2D", "Array3D", "Array4D", "Array5D"), _ARRAY),
    **dict.fromkeys(("Audio", "Image", "Video", "Pdf"), _MEDIA),
}
_FEATURES = Field(OBJECT | NULL, is_essential=True, other_keys=each(_FEATURE))

ARROW_METADATA = usually(
    OBJECT, keys={"info": usually(OBJECT | NULL, keys={"features": _FEATURES})}
)

_SAVED_SPLIT = Field(OBJECT, is_essential=True, keys={"name": Field(ANY - LIST - OBJECT)})
_VERSION = Field(
    OBJECT | TEXT | NULL,
    keys={"version_str": Field(TEXT)},
    required=("version_str",),
    spelling=Spelling(re.compile(r"\d+\.\d+\.\d+"), "a string such as '1.0.0'"),
)
_INFO_KEYS = {
    "features": _FEATURES,
    "version": _VERSION,
    "supervised_keys": Field(OBJECT | LIST | NULL),
    "post_processed": Field(OBJECT | NULL),
    "splits": Field(OBJECT | LIST | NULL, other_keys=each(_SAVED_SPLIT), items=(_SAVED_SPLIT,)),
}
SAVED_INFO = Field(OBJECT, is_essential=True, keys=_INFO_KEYS)

# The cache of `load_dataset` finds its files and rows through the splits.
_BUILT_SPLIT = Field(
    OBJECT,
    is_essential=True,
    keys={
        "name": Field(TEXT, is_essential=True),
        "num_examples": Field(INTEGER, doubtful=BOOLEAN),
        "shard_lengths": usually(LIST | NULL, items=(usually(INTEGER),)),
    },
    required=("name",),
)
_BUILT_SPLITS = Field(OBJECT, doubtful=LIST, other_keys=each(_BUILT_SPLIT))
BUILT_INFO = replace(SAVED_INFO, keys=_INFO_KEYS | {"splits": _BUILT_SPLITS})

_FILE = Field(
    OBJECT,
    is_essential=True,
    keys={
        "filename": Field(TEXT, is_essential=True),
        "skip": usually(INTEGER | NULL),
        "take": usually(INTEGER | NULL),
    },
    required=("filename",),
)
_STATE_KEYS = {
    "_data_files": Field(LIST, is_essential=True, items=(_FILE,), fewest_items=1),
    "_fingerprint": Field(ANY),
    "_split": Field(TEXT | NULL),
    "_format_type": Field(TEXT | NULL),
    "_format_kwargs": Field(OBJECT, doubtful=LIST),
    "_format_columns": Field(LIST | TEXT | NULL, doubtful=OBJECT, items=(Field(TEXT),)),
    "_output_all_columns": Field(BOOLEAN, doubtful=ANY - BOOLEAN),
}
# Only releases before 1.15 read the indices.
_INDEX_FILE = usually(
    OBJECT, keys={**_FILE.keys, "filename": usually(TEXT)}, required=("filename",)
)
STATE = Field(
    OBJECT,
    is_essential=True,
    keys=_STATE_KEYS | {"_indices_data_files": usually(LIST | NULL, items=(_INDEX_FILE,))},
    required=tuple(_STATE_KEYS),
)

_SPLIT_NAMES = Field(
    LIST, doubtful=OBJECT, is_essential=True, items=(Field(TEXT, is_essential=True),)
)
DICT = Field(OBJECT, is_essential=True, keys={"splits": _SPLIT_NAMES}, required=("splits",))
