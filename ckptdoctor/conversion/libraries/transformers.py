"""Edits of a model's `config.json`."""

from collections.abc import Mapping

from ckptdoctor.caches.model_files import CONFIG
from ckptdoctor.conversion.libraries.revision import Revision


def follow_casts(revision: Revision, casts: Mapping[str, str]) -> None:
    """From 5.0 on, a load turns the weights back into the dtype that the config names."""
    config = revision.edit_json(CONFIG)
    for section in (config, *(value for value in config.values() if isinstance(value, dict))):
        for key in ("dtype", "torch_dtype"):
            old = section.get(key)
            if isinstance(old, str) and casts.get(old, old) != old:
                section[key] = casts[old]
                revision.changes.append(f"{CONFIG}: the {key} {old} becomes {casts[old]}")
