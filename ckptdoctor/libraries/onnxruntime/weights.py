"""Where the values of an ONNX model's tensors lie, for `--values` and `diff`."""

import functools
import os
from collections.abc import Iterable, Iterator

from ckptdoctor.formats.graph import Contents, stored_tensor
from ckptdoctor.formats.small_files import FlawError
from ckptdoctor.libraries.onnxruntime import tensors
from ckptdoctor.libraries.onnxruntime.protobuf import Field, Message, Reader
from ckptdoctor.libraries.onnxruntime.schema import ELEMENT_TYPES, SCHEMA, WEIGHT_FIELDS
from ckptdoctor.model.assembly import Joined
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.source import File, Memory, Source, spool

TORCH_NAMES = {"float8_e8m0": "float8_e8m0fnu"}
FIXED_WIDTHS = {"float_data": 4, "double_data": 8}


class _Locator(Reader):
    """Notes where the weights lie that it steps over."""

    def __init__(self, source: Source) -> None:
        super().__init__(source, SCHEMA)
        self.places: dict[tuple[int, str], list[Source]] = {}  # by id of `skipped`, and field

    def _skip_weights(self, field: Field, size: int, skipped: dict[str, int]) -> None:
        place = self.source.slice(self.position, size)
        self.places.setdefault((id(skipped), field.name), []).append(place)


def _varints(packed: Source) -> Iterator[int]:
    value = shift = 0
    for chunk in packed.chunks():
        for byte in chunk:
            value |= (byte & 0x7F) << min(shift, 64)
            shift += 7
            if byte < 0x80:
                yield value
                value = shift = 0


def _packed(numbers: Iterable[int], width: int) -> Source:
    """Such a number holds the bits of an element, also those of a small float."""
    return spool((number % 256**width).to_bytes(width, "little") for number in numbers)


def _external(tensor: Message, path: str | None) -> Source:
    entries = {each.get("key", ""): each.get("value", "") for each in tensor["external_data"]}
    external = tensors.external_of(tensor, entries)
    if path is None:
        raise Refusal("external data is read only beside a local model")
    data = os.path.join(os.path.dirname(path), external.location)
    if tensors.way_out_by_name(external.location) or (
        tensors.way_out_by_link(path, data) == tensors.LINK
    ):
        raise Refusal("the external data lies outside the model's folder")
    if not os.path.isfile(data):
        raise Refusal(f"{external.location} is missing")
    return File.open(data).slice(external.offset, external.size)


def _content(locator: _Locator, tensor: Message, bits: int, path: str | None) -> Source:
    if not bits:
        raise Refusal("it holds text, or elements of a type that is not known")
    if tensor.get("data_location") == tensors.EXTERNAL:
        try:
            return _external(tensor, path)
        except FlawError as error:
            raise Refusal(str(error)) from None
    for field in WEIGHT_FIELDS:
        width = FIXED_WIDTHS.get(field, max(1, bits // 8))
        if places := locator.places.get((id(tensor.get("skipped")), field)):
            is_plain = field == "raw_data" or field in FIXED_WIDTHS
            return Joined(places) if is_plain else _packed(_varints(Joined(places)), width)
        if field == "raw_data" and field in tensor:
            return Memory(tensor[field].encode("utf-8", "surrogateescape"))
        if field in tensor:
            return _packed(tensor[field], width)
    return Memory(b"")


def contents(source: Source, path: str | None) -> Contents:
    locator = _Locator(source)
    locator.message("Model", None, {})
    outputs = {}  # a constant is known by the output of its node
    for node in locator.messages["Node"]:
        for attribute in node.get("attribute", ()):
            if "t" in attribute and node.get("output"):
                outputs[id(attribute["t"])] = node["output"][0]
    for tensor in locator.messages["Tensor"]:
        number = tensor.get("data_type", 0)
        name, bits, _ = ELEMENT_TYPES.get(number, (f"type {number}", 0, 0))
        content = functools.partial(_content, locator, tensor, bits, path)
        shape, size = tuple(tensor.get("dims", ())), tensors.size_of(tensor)
        key = outputs.get(id(tensor)) or tensor.get("name", "")
        yield key, stored_tensor(TORCH_NAMES.get(name, name), shape, size, content)
