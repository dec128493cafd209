"""Reads a protobuf message into dicts and lists, and steps over the weights in it.

A field is a tag, which holds its number and its wire type, and then its value. The protobuf
library can only parse a message whole, with every weight in memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from ckptdoctor.formats.small_files import FlawError
from ckptdoctor.model.library_records import FlawKind
from ckptdoctor.model.limits import Limit
from ckptdoctor.model.source import Source

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
WIRE_TYPES = {"int": VARINT, "double": FIXED64, "float": FIXED32}  # any other kind is SIZED
DEPTH = Limit("levels of nesting in an ONNX model", 100)
VALUES = Limit("values that describe an ONNX graph", 2_000_000)
KEPT_BYTES = Limit("bytes that describe an ONNX graph", 32_000_000)
SMALL_TENSOR = 2048  # bytes. Such a tensor may hold a shape or axes, so its values are kept.
_NOT_LAST_BYTES = bytes(range(0x80, 0x100))  # of a varint
Message = dict[str, Any]


class Field(NamedTuple):
    name: str
    kind: str  # int, float, double, text, skip, or the name of a message
    is_repeated: bool
    holds_weights: bool
    since: int


Schema = dict[str, dict[int, Field]]


class Reader:
    """Floats are kept as their bits. A tensor notes under `skipped` what was left out of it."""

    def __init__(self, source: Source, schema: Schema) -> None:
        self.source, self.schema = source, schema
        self.stream, self.size = source.stream(), source.size
        self.position = self.values = self.kept_bytes = 0
        self.messages: dict[str, list[Message]] = defaultdict(list)  # all that were read, by kind
        self.used_fields: set[Field] = set()
        self.has_unknown_fields = False

    def _corrupt(self, what: str) -> FlawError:
        return FlawError(FlawKind.CORRUPT, f"at byte {self.position:,}, {what}")

    def _require(self, size: int, end: int | None) -> None:
        """`end` is that of the enclosing message, or None at the top."""
        if end is None and self.position + size > self.size:
            what = f"it has {self.size:,} bytes, and needs at least {self.position + size:,}"
            raise FlawError(FlawKind.CUT, what)
        if end is not None and self.position + size > end:
            raise self._corrupt("a field runs past the end of the message that holds it")

    def _bytes(self, size: int, end: int | None) -> bytes:
        self._require(size, end)
        self.position += size
        return self.stream.read(size)

    def _varint(self, end: int | None) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._bytes(1, end)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value % (1 << 64)
        raise self._corrupt("a number doesn't end")

    def _number(self, wire_type: int, end: int | None) -> int:
        self.values += 1
        VALUES.check(self.values)
        if wire_type in (FIXED32, FIXED64):
            return int.from_bytes(self._bytes(4 if wire_type == FIXED32 else 8, end), "little")
        return self._varint(end)

    def fields(self, end: int | None = None) -> Iterator[tuple[int, int, int, int]]:
        """Yields a field's number, its wire type, the offset after its tag, and its value.

        The value of a SIZED field is its size. What the caller doesn't read of it is skipped.
        """
        while self.position < (self.size if end is None else end):
            number, wire_type = divmod(self._varint(end), 8)
            if not number or wire_type not in (VARINT, FIXED64, SIZED, FIXED32):
                raise self._corrupt("the bytes are no protobuf field")
            offset, value = self.position, self._number(wire_type, end)
            size = value if wire_type == SIZED else 0
            self._require(size, end)
            following = self.position + size
            yield number, wire_type, offset, value
            if self.position != following:
                self.position = self.stream.seek(following)

    def _sized(self, field: Field, size: int, earlier: Message, depth: int) -> list[Any]:
        """The values in one SIZED field. Only packed numbers are several."""
        end = self.position + size
        if field.kind in self.schema:
            return [self.message(field.kind, end, earlier, depth + 1)]
        self.kept_bytes += size
        KEPT_BYTES.check(self.kept_bytes)
        if field.kind == "text":
            return [self._bytes(size, end).decode("utf-8", "surrogateescape")]
        numbers = []
        while self.position < end:
            numbers.append(self._number(WIRE_TYPES[field.kind], end))
        return numbers

    def _skip_weights(self, field: Field, size: int, skipped: dict[str, int]) -> None:
        """Notes their size. Packed integers vary in width, so those are counted instead."""
        amount = size
        if field.kind == "int":
            chunks = self.source.slice(self.position, size).chunks()
            amount = sum(len(chunk.translate(None, _NOT_LAST_BYTES)) for chunk in chunks)
        skipped[field.name] = amount + (skipped.get(field.name, 0) if field.is_repeated else 0)

    def message(self, kind: str, end: int | None, message: Message, depth: int = 0) -> Message:
        """Adds to `message`, as protobuf merges a message that is given twice."""
        DEPTH.check(depth)
        if not message:
            self.messages[kind].append(message)
        for number, wire_type, _, value in self.fields(end):
            field = self.schema[kind].get(number)
            is_packed = field is not None and field.is_repeated and wire_type == SIZED
            if field is None or (wire_type != WIRE_TYPES.get(field.kind, SIZED) and not is_packed):
                self.has_unknown_fields = True
                continue
            if value:
                self.used_fields.add(field)
            if field.kind == "skip":
                continue
            if field.holds_weights and wire_type == SIZED and value > SMALL_TENSOR:
                self._skip_weights(field, value, message.setdefault("skipped", {}))
                continue
            earlier = {} if field.is_repeated else message.get(field.name, {})
            values = self._sized(field, value, earlier, depth) if wire_type == SIZED else [value]
            if field.is_repeated:
                message.setdefault(field.name, []).extend(values)
            else:
                message[field.name] = values[0]
        return message
