"""The files that the ranks of a run save with `torch.save`, each with its pieces of the tensors."""

import os
import re
from collections.abc import Collection

from ckptdoctor.formats.layouts import FolderLayout
from ckptdoctor.model import tree
from ckptdoctor.model.call import TORCH_SUFFIXES
from ckptdoctor.model.errors import Unreadable
from ckptdoctor.model.plugins import Library
from ckptdoctor.model.source import File

MODULES = ("torch.distributed.tensor", "torch.distributed._tensor", "torch.distributed._shard")
LIBRARY = Library("torch", __name__, imports=MODULES)
NUMBER = re.compile(r"[0-9]{1,18}")
RANK_FOLDER = re.compile(r"rank[-_]?[0-9]+", re.IGNORECASE)
SUFFIXES = (*TORCH_SUFFIXES, ".pth.tar", ".pt.tar")
SIGN = re.compile(rb"DTensorSpec|ShardedTensorMetadata")
STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # of a zip, and of the legacy format
END_OF_MEMBER = b"PK\x07\x08"
HEADS = (1 << 14, 1 << 17, 1 << 20)  # bytes of a file that are searched, in turn
MOST_SAMPLED = 8  # groups of files in one folder


def holds_pieces(path: str) -> bool:
    """Searches the start of the pickle without parsing it, as this is asked in every folder."""
    try:
        with File.open(path) as file:
            for size in HEADS:
                head = file.read(0, size)
                if not head.startswith(STARTS):
                    return False
                pickle, end, _ = head.partition(END_OF_MEMBER)
                if b"torch.distributed" in pickle and SIGN.search(pickle):
                    return True
                if end or size >= file.size:
                    return False
    except Unreadable:
        pass  # the file's own report says why
    return False


def _may_be_rank_file(name: str) -> bool:
    name = name.lower()
    is_named = name.endswith(SUFFIXES) or ("rank" in name and not name.endswith(".bak"))
    return is_named and not name.startswith(".")


def name_groups(folder: str, names: Collection[str]) -> list[list[str]]:
    """The files whose names differ only in numbers. Those that speak of a rank come first."""
    groups: dict[str, list[str]] = {}
    for name in sorted(filter(_may_be_rank_file, names)):
        members = [name]
        if RANK_FOLDER.fullmatch(name) and os.path.isdir(path := os.path.join(folder, name)):
            inside = sorted(next(tree.walk(path)).names)
            members = [f"{name}/{each}" for each in inside if _may_be_rank_file(each)]
        for member in members:
            groups.setdefault(NUMBER.sub("0", member), []).append(member)
    return sorted(groups.values(), key=lambda group: "rank" not in group[0].lower())


def _matches(folder: str, names: Collection[str]) -> bool:
    if RANK_FOLDER.fullmatch(os.path.basename(os.path.abspath(folder))):
        return False  # the folder around it is the whole
    for group in name_groups(folder, names)[:MOST_SAMPLED]:
        if any(holds_pieces(os.path.join(folder, name)) for name in {group[0], group[-1]}):
            return True
    return False


LAYOUT = FolderLayout(
    _matches, LIBRARY.lazy("read.read"), gets_own_verdict=lambda name: True, is_loose=True
)
