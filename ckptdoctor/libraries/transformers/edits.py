"""Edits of a model's `config.json`."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from ckptdoctor.libraries.common.folder_edits import FolderEdits
from ckptdoctor.libraries.transformers import CONFIG
from ckptdoctor.model.fixes import LibraryFix


@dataclass(frozen=True)
class FollowCasts(LibraryFix):
    """Name the new dtype in the config. From 5.0 on, a load turns the weights into that one."""

    casts: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Respell(LibraryFix):
    """Give a setting under the name, or in the form, that the target reads."""

    path: tuple[str, ...]  # through the configs inside the config
    value: str  # as JSON


def apply(edits: FolderEdits, fixes: Collection[FollowCasts | Respell]) -> None:
    for fix in fixes:
        if isinstance(fix, FollowCasts):
            _follow_casts(edits, dict(fix.casts))
            continue
        section = edits.edit_json(CONFIG)
        for step in fix.path[:-1]:
            section = section[step]
        section[fix.path[-1]] = json.loads(fix.value)
        edits.changes.append(f"{CONFIG}: {'.'.join(fix.path)} is written as {fix.value}")


def _follow_casts(edits: FolderEdits, casts: dict[str, str]) -> None:
    config = edits.edit_json(CONFIG)
    for section in (config, *(value for value in config.values() if isinstance(value, dict))):
        for key in ("dtype", "torch_dtype"):
            old = section.get(key)
            if isinstance(old, str) and casts.get(old, old) != old:
                section[key] = casts[old]
                edits.changes.append(f"{CONFIG}: the {key} {old} becomes {casts[old]}")
