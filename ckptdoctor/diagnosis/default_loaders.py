"""Which loader a file is meant for, when the user has named none."""

import os

from ckptdoctor.diagnosis import file_names
from ckptdoctor.formats import registry
from ckptdoctor.formats.not_checkpoints import NotCheckpointRecord
from ckptdoctor.model.call import (
    JIT_LOAD,
    OWN_LOADER,
    PICKLE_LOAD,
    TORCH_LOAD,
    TORCH_SUFFIXES,
    loaders,
)
from ckptdoctor.model.facts import DamageKind, Facts, Format

UNRECOGNISED = ("bundle", "text", "unknown")
# Under these, bytes that look like a damaged checkpoint are most likely one.
TORCH_LIKE_SUFFIXES = ("", ".ckpt")


def _is_unrecognised(facts: Facts, suffix: str) -> bool:
    """Whether the file may be a healthy one of a format that is not read here."""
    if any(wrapper.has_others for wrapper in facts.wrappers):
        return True
    kind = facts.record.kind if isinstance(facts.record, NotCheckpointRecord) else None
    if kind in UNRECOGNISED:
        return True
    # Raw numbers can start with zeros, or with the two bytes that start a pickle.
    is_broken = any(damage.harm is DamageKind.CORRUPT for damage in facts.damage)
    is_no_pickle = facts.format is Format.PICKLE and facts.record is None and is_broken
    return suffix not in TORCH_LIKE_SUFFIXES and (kind == "zeros" or is_no_pickle)


def default_loader(facts: Facts, name: str) -> str:
    if facts.format is not Format.FOLDER and (named := registry.format_named_by(name)):
        return named.loaders[0]
    suffix = os.path.splitext(name)[1].lower()
    native = facts.record and facts.record.native_loader()
    known = registry.formats().get(facts.format)
    native = native or (known.loaders[0] if known else TORCH_LOAD)
    if known and known.is_bundle:
        return native
    if not file_names.implies_loader(name):
        if _is_unrecognised(facts, suffix):
            return OWN_LOADER
        if facts.format is Format.OTHER:
            return native
    if suffix in TORCH_SUFFIXES and native != JIT_LOAD and facts.format is not Format.FOLDER:
        return TORCH_LOAD
    for loader in loaders().values():
        if native == PICKLE_LOAD and loader.suffix == suffix:
            return loader.name
    return native
