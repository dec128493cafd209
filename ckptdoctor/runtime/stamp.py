"""Records the writer's versions in a torch file, where no loader looks.

In a zip they are the archive's comment. In the legacy format they are one more entry in the
third pickle, the facts about the system, which `torch.load` reads and throws away.
"""

import json
import os
import pickle
import platform
import shutil
import struct
import sys
from typing import Dict, Iterable

from ckptdoctor.runtime.staged_save import StagedSave

KEY = "ckptdoctor.versions"
COMMENT_PREFIX = KEY.encode() + b" "
MOST_LIBRARIES = 64
# These shape a state_dict without leaving a class in it.
_ALWAYS = (
    "torch", "numpy", "torchvision", "torchaudio", "transformers", "diffusers", "peft", "timm",
    "accelerate", "deepspeed", "lightning", "pytorch_lightning",
)  # fmt: skip
_DISTRIBUTIONS = {"sklearn": "scikit-learn", "PIL": "pillow", "yaml": "pyyaml"}
_END_MAGIC, _END_SIZE = b"PK\5\6", 22


def versions(packages: Iterable[str]) -> Dict[str, str]:
    """Python's version, and those of the imported libraries that matter or are in `packages`."""
    found = {"python": platform.python_version()}
    standard = os.path.dirname(os.__file__)
    for name in (*_ALWAYS, *sorted(packages)[:MOST_LIBRARIES]):
        attributes = getattr(sys.modules.get(name), "__dict__", {})
        home = os.path.dirname(attributes.get("__file__") or os.__file__)
        version = attributes.get("__version__")
        if isinstance(version, str) and standard not in (home, os.path.dirname(home)):
            found[_DISTRIBUTIONS.get(name, name.replace("_", "-"))[:100]] = str(version)[:50]
    return found


def add(draft: StagedSave, found: Dict[str, str]) -> None:
    """Stamps a file that this process has just written."""
    text = json.dumps(found)
    stamped = os.path.join(draft.folder, "stamped")
    with open(draft.temporary, "r+b") as stream:
        if stream.read(2) == b"PK":
            stream.seek(-_END_SIZE, os.SEEK_END)
            if stream.read(4) == _END_MAGIC:
                comment = COMMENT_PREFIX + text.encode()
                stream.seek(-2, os.SEEK_END)
                stream.write(struct.pack("<H", len(comment)) + comment)
            return
        stream.seek(0)
        magic, version, system = (pickle.load(stream) for _ in range(3))
        with open(stamped, "wb") as copy:
            for header in (magic, version, dict(system, **{KEY: text})):
                pickle.dump(header, copy, protocol=2)
            shutil.copyfileobj(stream, copy, 1 << 20)
    draft.take(stamped)
