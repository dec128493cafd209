"""Keeps what was learned from an index. It holds no URL, as one may have a token in it."""

import contextlib
import hashlib
import json
import zlib
from pathlib import Path
from typing import Any

from ckptdoctor.runtime.atomic import Pending
from ckptdoctor.runtime.own_cache import own_cache

FORMAT = 1  # of the entries; those of another format are not found


class Store:
    """The entries under one key. Without a key nothing is kept, as suits a local file."""

    def __init__(self, distribution: str, key: tuple[str, ...] | None) -> None:
        self.folder, self.key = own_cache() / "index" / distribution, key

    def _path(self, entry: str) -> Path:
        text = json.dumps([FORMAT, self.key, entry])
        return self.folder / hashlib.sha256(text.encode()).hexdigest()[:32]

    def get(self, entry: str) -> bytes | None:
        """None also for a damaged entry, which zlib's checksum shows."""
        try:
            return zlib.decompress(self._path(entry).read_bytes()) if self.key else None
        except (OSError, zlib.error):
            return None

    def put(self, entry: str, data: bytes) -> None:
        if self.key is None:
            return
        with contextlib.suppress(OSError):  # a read-only home costs only time
            self.folder.mkdir(parents=True, exist_ok=True)
            with Pending(self._path(entry)) as pending:
                pending.durable = False
                pending.stream.write(zlib.compress(data, 1))
                pending.publish()

    def discard(self, entry: str) -> None:
        with contextlib.suppress(OSError):
            self._path(entry).unlink()

    def get_json(self, entry: str) -> Any:
        try:
            return json.loads(self.get(entry) or b"null")
        except ValueError:
            return None

    def put_json(self, entry: str, value: Any) -> None:
        self.put(entry, json.dumps(value).encode())
