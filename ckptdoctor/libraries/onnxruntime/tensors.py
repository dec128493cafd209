"""The tensors of an ONNX model: their sizes, and their data in other files."""

import math
import os
import re
from typing import NamedTuple

from ckptdoctor.formats import small_files
from ckptdoctor.formats.small_files import FlawError
from ckptdoctor.libraries.onnxruntime.protobuf import SMALL_TENSOR, Message
from ckptdoctor.libraries.onnxruntime.schema import ELEMENT_TYPES, WEIGHT_FIELDS
from ckptdoctor.model import tree
from ckptdoctor.model.library_records import FlawKind
from ckptdoctor.model.limits import Limit
from ckptdoctor.model.source import File

EXTERNAL = 1  # as a tensor's `data_location`
EXTERNAL_KEYS = ("location", "offset", "length", "checksum")
DIMENSIONS = Limit("dimensions of a tensor", 1000)
# The ways in which the name of a data file can lead out of the model's folder.
PARENT, ABSOLUTE, LINK, SHARED_LINK = "parent", "absolute", "link", "shared link"


class External(NamedTuple):
    """Where the data of one tensor lies."""

    location: str
    offset: int
    size: int


def _corrupt(tensor: Message, what: str) -> FlawError:
    return FlawError(FlawKind.CORRUPT, f"the tensor {tensor.get('name', '')!r} {what}")


def size_of(tensor: Message) -> int:
    """In bytes, by its shape. It is 0 for strings, and for an element type that isn't known."""
    shape = tensor.get("dims", [])
    DIMENSIONS.check(len(shape))
    _, bits, _ = ELEMENT_TYPES.get(tensor.get("data_type", 0), ("", 0, 0))
    size: int = (math.prod(shape) * bits + 7) // 8
    if size >= 1 << 63:
        raise _corrupt(tensor, "has a shape that is negative or too large")
    return size


def leave_out_weights(tensor: Message) -> None:
    """Checks the size of the weights that were skipped, and notes it under `left_out`."""
    size = size_of(tensor)
    for field, stored in tensor.pop("skipped", {}).items():
        unit, needed = "bytes", size
        if "int" in field:  # elements of less than a byte may share a number
            elements = math.prod(tensor.get("dims", []))
            unit, needed = "numbers", stored if stored == size < elements else elements
        if size and stored != needed:
            raise _corrupt(tensor, f"has {stored:,} {unit}, and its shape needs {needed:,}")
    for field in WEIGHT_FIELDS:
        tensor.pop(field, None)
    tensor["left_out"] = size


def external_of(tensor: Message, entries: dict[str, str]) -> External:
    location, size = entries.get("location", ""), size_of(tensor)
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not location or "\0" in location:
        raise _corrupt(tensor, "names no file for its external data")
    if not all(re.fullmatch("[0-9]{1,19}", number) for number in (offset, length)):
        raise _corrupt(tensor, "has an offset or a length that is no whole number")
    if size and int(length) not in (0, size):
        raise _corrupt(tensor, f"has a length of {int(length):,}, and its shape needs {size:,}")
    return External(location, int(offset), size)


def way_out_by_name(location: str) -> str | None:
    """Such a name is never followed. None for a name inside the folder."""
    if not tree.leads_out(location):
        return None
    return ABSOLUTE if os.path.isabs(location) else PARENT


def way_out_by_link(model: str, data: str) -> str | None:
    """In the hub cache, the model and its data both link into one other folder."""
    real = os.path.realpath(data)
    if tree.is_within(real, os.path.realpath(os.path.dirname(model))):
        return None
    return SHARED_LINK if tree.is_within(real, os.path.dirname(os.path.realpath(model))) else LINK


def check_data_file(path: str, externals: dict[int, External]) -> dict[int, str]:
    """Returns the values of the small tensors among those that lie in it. Raises FlawError."""
    needed = max(each.offset + each.size for each in externals.values())
    if needed or not os.path.isfile(path):
        small_files.require(path)
    with File.open(path) as file:
        if file.size < needed:
            what = f"it has {file.size:,} bytes, and the model's tensors need {needed:,}"
            raise FlawError(FlawKind.CUT, what)
        small = {}
        for index, each in externals.items():
            if each.size <= SMALL_TENSOR:
                small[index] = file.read(each.offset, each.size).hex()
        return small
