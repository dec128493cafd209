"""Stable-Baselines3's zip: settings in JSON, some of them cloudpickled, and torch files."""

import os

from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.registry import FileFormat, ReadPart
from ckptdoctor.formats.zip_archive import LOCAL, LOCAL_MAGIC, Directory
from ckptdoctor.model.call import Loader
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import Source

LIBRARY = Library("stable-baselines3", __name__)
DATA, POLICY, VERSION = "data", "policy.pth", "_stable_baselines3_version"
MOST_MEMBERS = 64  # it writes fewer than ten


def _starts_with_data(head: bytes) -> bool:
    """Whether a zip's first member has that name, with JSON after it."""
    return head.startswith(LOCAL_MAGIC) and head.startswith(b"data{", LOCAL.size)


def _read(source: Source, directory: Directory, read_part: ReadPart) -> Reading | None:
    entries, _ = directory
    names = {entry.name for entry in entries} if len(entries) <= MOST_MEMBERS else set()
    if VERSION not in names and not {DATA, POLICY} <= names:
        return None
    reading: Reading = LIBRARY.submodule("read").read(source, entries, read_part)
    return reading


LOAD = Loader(
    LIBRARY.name,
    aliases=("stable_baselines3",),
    trial_script=os.path.join(LIBRARY.folder, "trial.py"),
    distributions=(LIBRARY.name,),
)
FORMAT = FileFormat(
    LIBRARY.name,
    "Stable-Baselines3 agent",
    (LOAD.name,),
    is_announced_by=_starts_with_data,
    read_zip=_read,
    is_bundle=True,
)
