"""What a file's name promises."""

import os
import re

QUARANTINE = ".ckptdoctor-quarantine"  # in a cache: the folder for what was set aside
JOURNAL = ".ckptdoctor-journal"  # in a folder: several of its files are being replaced
TEMPORARY = re.compile(r"tmp[a-z0-9_]{8}")  # as `tempfile` names a file
# The hub cache names a blob by its hash, and torch.hub puts a part of it before the suffix.
_BY_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}|.*-(?=\d*[a-f])[0-9a-f]{8,64}\.pth?")


def is_named_by_hash(path: str) -> bool:
    """Such a file is never rewritten."""
    return _BY_HASH.fullmatch(os.path.basename(path)) is not None
