"""A sliding view of a pickle's bytes, so that memory doesn't grow with the file."""

from ckptdoctor.model import limits
from ckptdoctor.model.source import Source

# An opcode with a fixed or one-byte-counted argument always fits in this many bytes.
MARGIN = 264
FIRST_SIZE = 1 << 12
FULL_SIZE = 1 << 20


class BrokenPickle(Exception):
    """The bytes are no whole pickle or, if `opaque`, one that only running could explain."""

    def __init__(
        self,
        what: str,
        offset: int,
        cut: bool = False,
        missing: int | None = None,
        opaque: bool = False,
    ) -> None:
        super().__init__(what)
        self.what, self.offset = what, offset
        self.cut, self.missing, self.opaque = cut, missing, opaque


class Window:
    """`data` starts at offset `base`. An opcode may start at any index up to `last`.

    The final window is padded, so a cut argument is noticed at the next opcode and the reader
    needs no bounds check of its own.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.data, self.base, self.last = b"", 0, -1

    def cut(self) -> BrokenPickle:
        return BrokenPickle("the pickle ends before its STOP opcode", self.source.size, cut=True)

    def move(self, offset: int, at_least: int = 0) -> None:
        if offset >= self.source.size:
            raise self.cut()
        skipped = offset > self.base + len(self.data)  # over array data, and more may follow
        size = FIRST_SIZE if skipped else min(max(FIRST_SIZE, 4 * len(self.data)), FULL_SIZE)
        self.base, self.data = offset, self.source.read(offset, max(size, at_least + MARGIN))
        if offset + len(self.data) == self.source.size:
            self.last = len(self.data) - 1
            self.data += bytes(MARGIN)
        else:
            self.last = len(self.data) - MARGIN

    def take(self, offset: int, size: int) -> bytes:
        if offset + size > self.source.size:
            raise self.cut()
        start = offset - self.base
        if start + size <= len(self.data):
            return self.data[start : start + size]
        return self.source.read(offset, size)

    def line(self, offset: int) -> bytes:
        """The bytes from an offset up to the next line feed, without it."""
        start = offset - self.base
        end = self.data.find(b"\n", start)
        if end >= 0:
            return self.data[start:end]
        length = 0
        while part := self.source.read(offset + length, max(FIRST_SIZE, min(length, FULL_SIZE))):
            end = part.find(b"\n")
            length += end if end >= 0 else len(part)
            limits.LINE.check(length)
            if end >= 0:
                return self.source.read(offset, length)
        raise self.cut()
