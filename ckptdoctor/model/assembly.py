"""Sources that are put together from others, so that an output exists before it is written."""

import bisect
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import Memory, Source

GATHERED = 1 << 18  # bytes


class Joined(Source):
    def __init__(self, parts: Iterable[Source | bytes]) -> None:
        sources = (Memory(part) if isinstance(part, bytes) else part for part in parts)
        self.parts = [part for part in sources if part.size]
        self.starts = [0, *itertools.accumulate(part.size for part in self.parts)]
        super().__init__(self.starts[-1])

    def fetch(self, offset: int, size: int) -> bytes:
        index, end, pieces = bisect.bisect(self.starts, offset) - 1, offset + size, []
        while offset < end:
            pieces.append(self.parts[index].read(offset - self.starts[index], end - offset))
            offset, index = offset + len(pieces[-1]), index + 1
        return b"".join(pieces)

    def chunks(self) -> Iterator[bytes]:
        """Large parts come as they are, without a copy. Small ones are gathered."""
        gathered = bytearray()
        for chunk in itertools.chain.from_iterable(part.chunks() for part in self.parts):
            if gathered and len(gathered) + len(chunk) >= GATHERED:
                yield bytes(gathered)
                gathered.clear()
            if len(chunk) >= GATHERED:
                yield chunk
            else:
                gathered += chunk
        if gathered:
            yield bytes(gathered)

    def origin(self, offset: int) -> tuple[Source, int, int]:
        if not 0 <= offset < self.size:
            return super().origin(offset)
        index = bisect.bisect(self.starts, offset) - 1
        return self.parts[index].origin(offset - self.starts[index])


class Lazy(Source):
    """Opened when it is read, and dropped when its end has been read."""

    def __init__(self, size: int, opener: Callable[[], Source]) -> None:
        super().__init__(size)
        self.opener = opener
        self.opened: Source | None = None

    def fetch(self, offset: int, size: int) -> bytes:
        opened = self.opened or self.opener()
        if opened.size != self.size:
            raise Refusal("the file changed while it was converted")
        self.opened = opened if offset + size < self.size else None
        return opened.fetch(offset, size)


class Mapped(Source):
    """Another source's elements, each turned into one of `after` bytes."""

    def __init__(
        self, parent: Source, before: int, after: int, change: Callable[[bytes], bytes]
    ) -> None:
        super().__init__(parent.size // before * after)
        self.parent, self.before, self.after, self.change = parent, before, after, change

    def fetch(self, offset: int, size: int) -> bytes:
        first, skipped = divmod(offset, self.after)
        count = -(-(skipped + size) // self.after)
        changed = self.change(self.parent.read(first * self.before, count * self.before))
        return changed[skipped : skipped + size]


class Summed(Source):
    """Works out the CRC of whatever reads it from start to end, and refuses a wrong one."""

    def __init__(self, parent: Source, expected: int | None = None, name: str = "") -> None:
        super().__init__(parent.size)
        self.parent, self.expected, self.name = parent, expected, name
        self.position = self.crc = 0
        self.was_read = False

    def fetch(self, offset: int, size: int) -> bytes:
        data, self.was_read = self.parent.fetch(offset, size), True
        if offset <= self.position < offset + size:
            self.crc = zlib.crc32(memoryview(data)[self.position - offset :], self.crc)
            self.position = offset + size
        if self.position == self.size and self.expected not in (None, self.crc):
            raise Refusal(f"the checksum of {self.name} differs, so its values have changed")
        return data

    def finish(self) -> None:
        """Reads whatever was skipped."""
        for _ in self.slice(self.position).chunks():
            pass

    def origin(self, offset: int) -> tuple[Source, int, int]:
        return self.parent.origin(offset)


class Deferred(Source):
    """A few bytes that depend on what was read before them."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        super().__init__(len(make()))
        self.make = make

    def fetch(self, offset: int, size: int) -> bytes:
        return self.make()[offset : offset + size]


class Streamed(NamedTuple):
    """Content that can be had only from its start to its end."""

    size: int  # an estimate
    chunks: Callable[[], Iterator[bytes]]


Content = Source | Streamed


def json_file(value: object) -> Source:
    return Memory(json.dumps(value, indent=2).encode() + b"\n")
