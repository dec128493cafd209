"""The index of a folder of shards, which tells a complete set from an interrupted one."""

import contextlib
import json
import os
import re
import shutil
from typing import Iterator, List, NamedTuple, Optional

from ckptdoctor.runtime.atomic import PathArgument, Pending, is_temporary
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.process_locks import locked
from ckptdoctor.runtime.wording import printable

NAME = "index.json"
FORMAT, SCHEMA = "ckptdoctor-shards", 1
# The second part differs for each set, so a new one is written beside the one that it replaces.
_SHARD_NAME = re.compile(r"shard-\d{5,}-[0-9a-f]{8}\.pt")


class Shard(NamedTuple):
    file: str
    items: int
    bytes: int


class Index(NamedTuple):
    complete: bool
    shards: List[Shard]

    @property
    def items(self) -> int:
        return sum(shard.items for shard in self.shards)


def read(folder: PathArgument) -> Optional[Index]:
    """None if the folder has no index."""
    path = os.path.join(folder, NAME)
    try:
        with open(path, encoding="utf-8") as stream:
            data = json.load(stream)
        if data["format"] == FORMAT and data["schema"] != SCHEMA:
            raise CheckpointError(f"{printable(path)} was written by a newer ckptdoctor")
        shards = [Shard(each["file"], each["items"], each["bytes"]) for each in data["shards"]]
        index = Index(data["complete"] is True, shards)
        if data["format"] == FORMAT and data["items"] == index.items and all(map(_is_sane, shards)):
            return index
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise CheckpointError(f"{printable(path)} is damaged, or is no index of shards")


def encode(index: Index) -> bytes:
    data = {
        "format": FORMAT,
        "schema": SCHEMA,
        "complete": index.complete,
        "items": index.items,
        "shards": [shard._asdict() for shard in index.shards],
    }
    return json.dumps(data, indent=1).encode() + b"\n"


def shard_name(number: int, mark: str) -> str:
    return f"shard-{number:05}-{mark}.pt"


def is_shard(name: str) -> bool:
    return bool(_SHARD_NAME.fullmatch(name))


def _is_sane(shard: Shard) -> bool:
    return is_shard(shard.file) and type(shard.items) is type(shard.bytes) is int


def whole(folder: PathArgument) -> Index:
    """The index of a set that is complete, and whose shards are all there."""
    name = printable(os.fspath(folder))
    os.listdir(folder)
    index = read(folder)
    if index is None:
        raise CheckpointError(f"{name} has no {NAME}, so it holds no set of shards")
    if not index.complete:
        raise CheckpointError(
            f"the save into {name} was interrupted, or is still running: it has written at least "
            f"{index.items:,} items in {len(index.shards):,} shards. Save them again"
        )
    for shard in index.shards:
        path = os.path.join(folder, shard.file)
        if not os.path.isfile(path):
            raise CheckpointError(f"{name} lacks its shard {shard.file}")
        if os.path.getsize(path) != shard.bytes:
            raise CheckpointError(
                f"{printable(path)} has {os.path.getsize(path):,} bytes, and was written with "
                f"{shard.bytes:,}. Copy it again, or see `ckptdoctor inspect` on it"
            )
    return index


class ShardSetWriter:
    """Names the shards of a new set, and lists each once it is written."""

    def __init__(self, folder: str, replaces: bool) -> None:
        self.folder, self.replaces = folder, replaces
        self.shards: List[Shard] = []
        self._mark = os.urandom(4).hex()

    def next_path(self) -> str:
        return os.path.join(self.folder, shard_name(len(self.shards), self._mark))

    def written(self, items: int) -> None:
        path = self.next_path()
        self.shards.append(Shard(os.path.basename(path), items, os.path.getsize(path)))
        # At 1, 2, 4, ... shards: the count only serves a message, and each index is longer.
        if not self.replaces and len(self.shards) & (len(self.shards) - 1) == 0:
            self.publish(complete=False)

    def publish(self, complete: bool) -> None:
        with Pending(os.path.join(self.folder, NAME)) as pending:
            pending.stream.write(encode(Index(complete, self.shards)))
            pending.publish()


def _remove_unlisted(folder: str) -> None:
    index = read(folder)
    listed = {shard.file for shard in index.shards} if index else set()
    for name in set(os.listdir(folder)) - listed:
        path = os.path.join(folder, name)
        if is_shard(name) or (is_temporary(name) and name.startswith(".shard-")):
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


@contextlib.contextmanager
def writing(folder: PathArgument) -> Iterator[ShardSetWriter]:
    """A new set. A complete one in the folder stays readable until the new one is complete."""
    folder = os.fspath(folder)
    os.makedirs(folder, exist_ok=True)
    with locked(os.path.join(folder, NAME)):
        previous = read(folder)
        writer = ShardSetWriter(folder, replaces=previous is not None and previous.complete)
        if not writer.replaces:
            writer.publish(complete=False)
        try:
            yield writer
            writer.publish(complete=True)
        except BaseException:
            with contextlib.suppress(Exception):
                if not writer.replaces:
                    writer.publish(complete=False)
            raise
        finally:
            with contextlib.suppress(Exception):
                _remove_unlisted(folder)
