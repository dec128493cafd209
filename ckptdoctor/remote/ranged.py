"""A Source over range requests, which makes few of them for the many small reads of a reader."""

from collections.abc import Callable

from ckptdoctor.model.source import Source
from ckptdoctor.remote import failures

# The two ends of a torch file hold all that a verdict needs, unless its pickle is larger.
EDGE = 1 << 17
LEAST = 1 << 12  # a member's header and name, with room to spare
MOST_AHEAD = 1 << 23
MOST_KEPT = 1 << 25
SPARE_PIECES = 1 << 10  # a range may come in this many answers, and in one more per LEAST bytes
Request = Callable[[int, int], bytes]  # it takes a start and an end


class Ranged(Source):
    edge, most_ahead = EDGE, MOST_AHEAD

    def __init__(self, url: str, size: int, request: Request, head: bytes = b"") -> None:
        """`head` is what has already arrived."""
        super().__init__(size)
        self.url, self.request = url, request
        self.seeks_cheaply = size <= 2 * self.edge
        self.parts: list[tuple[int, bytes]] = [(0, head)] if head else []  # newest last

    def fetch(self, offset: int, size: int) -> bytes:
        pieces, end = [], offset + size
        while offset < end:
            start, data = self._kept(offset) or self._get(offset, end)
            pieces.append(data[offset - start : end - start])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def _kept(self, offset: int) -> tuple[int, bytes] | None:
        return next((p for p in reversed(self.parts) if 0 <= offset - p[0] < len(p[1])), None)

    def _widened(self, start: int, end: int) -> tuple[int, int]:
        """The range to ask for. It doubles while the reads go straight on."""
        ahead = self.edge if start == 0 else LEAST
        if before := self._kept(start - 1):
            ahead = min(2 * len(before[1]), self.most_ahead)
        low, high = min(start, max(0, self.size - self.edge)), max(end, start + ahead)
        if high > self.size - self.edge:
            high = self.size
        for kept, data in self.parts:
            if kept > start:
                high = min(high, kept)
            else:
                low = max(low, kept + len(data))
        return low, high

    def _get(self, start: int, end: int) -> tuple[int, bytes]:
        start, end = self._widened(start, end)
        with failures.explained(self.url):
            data = self._request_whole(start, end)
        self.parts.append((start, data))
        while len(self.parts) > 64 or sum(len(d) for _, d in self.parts[:-1]) > MOST_KEPT:
            del self.parts[0]
        return start, data

    def _request_whole(self, start: int, end: int) -> bytes:
        """Asks for the rest of a range, as long as the server sends only the first part of it."""
        pieces: list[bytes] = []
        most_pieces = SPARE_PIECES + (end - start) // LEAST
        while start < end:
            if len(pieces) == most_pieces:
                raise failures.Failure(
                    "the server sends only a few bytes for each request; "
                    "download the file, and inspect the copy"
                )
            piece = self.request(start, end)
            if not piece:
                raise failures.Failure(failures.DROPPED)
            pieces.append(piece)
            start += len(piece)
        if start > end:
            raise failures.Failure(failures.IGNORES_RANGES)
        return b"".join(pieces)
