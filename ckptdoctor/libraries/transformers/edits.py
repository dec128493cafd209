"""Edits of a model's `config.json`."""

from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.transformers import CONFIG
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class FollowCasts(LibraryFix):
    """Name the new dtype in the config. From 5.0 on, a load turns the weights into that one."""

    casts: tuple[tuple[str, str], ...]


def apply(edits: FolderEdits, fixes: Collection[FollowCasts]) -> None:
    casts = dict(pair for fix in fixes for pair in fix.casts)
    config = edits.edit_json(CONFIG)
    for section in (config, *(value for value in config.values() if isinstance(value, dict))):
        for key in ("dtype", "torch_dtype"):
            old = section.get(key)
            if isinstance(old, str) and casts.get(old, old) != old:
                section[key] = casts[old]
                edits.changes.append(f"{CONFIG}: the {key} {old} becomes {casts[old]}")
