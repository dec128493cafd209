"""Where ckptdoctor keeps what it can make again: converted copies and measurements."""

import os
from pathlib import Path

CACHE_VARIABLE = "CKPTDOCTOR_CACHE"


def own_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    root = os.environ.get(CACHE_VARIABLE) or os.path.join(base, "ckptdoctor")
    return Path(os.path.abspath(os.path.expanduser(root)))
