"""Reads an ONNX model without its weights."""

import functools
import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from ckptdoctor.formats.graph import Reading
from ckptdoctor.formats.small_files import FlawError, Flaws
from ckptdoctor.libraries.onnxruntime import FORMAT, LIBRARY, LOAD, protobuf, tensors
from ckptdoctor.libraries.onnxruntime.protobuf import Message, Reader
from ckptdoctor.libraries.onnxruntime.schema import (
    ELEMENT_TYPES,
    NEWEST_IR,
    OLDEST_IR_WRITTEN,
    SCHEMA,
)
from ckptdoctor.libraries.onnxruntime.tensors import External
from ckptdoctor.model.errors import LimitExceeded
from ckptdoctor.model.facts import Facts, Format, TensorSummary
from ckptdoctor.model.library_records import Flaw, FlawKind, LibraryRecord, TrialLoad
from ckptdoctor.model.source import Source

TRIAL = TrialLoad((LOAD.name,), (("providers", ("CPUExecutionProvider",)),))
IR_VERSION_FIELD, GRAPH_FIELD = 1, 7
FIRST_IR_WITH_OPSETS = 3
LARGEST_MESSAGE = (1 << 31) - 1  # bytes, in protobuf


@dataclass(frozen=True)
class OnnxRecord(LibraryRecord):
    model: str = ""  # as JSON, without weights, notes and the names of files. Empty if damaged.
    ir_version: int = 0
    needs_ir: tuple[int, str] = (0, "")  # the lowest IR version that holds the model, and why
    unknown_parts: tuple[str, ...] = ()  # what it has that this reader doesn't know
    externals: tuple[External, ...] = ()
    small_externals: tuple[tuple[int, str], ...] | None = None  # None: no folder was looked into
    ways_out: tuple[tuple[str, str], ...] = ()  # each way out of the folder, and a name that does

    names_files_beside_it = True

    def files_beside(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.location for each in self.externals))

    def found_at(self, path: str) -> "OnnxRecord":
        by_location: dict[str, dict[int, External]] = defaultdict(dict)
        for index, external in enumerate(self.externals):
            by_location[external.location][index] = external
        flaws, ways_out = Flaws(), dict(self.ways_out)
        small: dict[int, str] = {}
        for location, externals in by_location.items():
            if tensors.way_out_by_name(location):
                continue
            data = os.path.join(os.path.dirname(path), location)
            with flaws.noting(location):
                small |= tensors.check_data_file(data, externals)
                if way := tensors.way_out_by_link(path, data):
                    ways_out.setdefault(way, location)
        return replace(
            self,
            flaws=(*self.flaws, *flaws.with_missing_as_one()),
            small_externals=tuple(small.items()),
            ways_out=tuple(ways_out.items()),
        )


def has_fields_of_a_model(source: Source) -> bool:
    """For a file with an unusual start: whether its outermost fields are those of a model."""
    found = set()
    try:
        for number, wire_type, _, _ in Reader(source, SCHEMA).fields():
            if number not in SCHEMA["Model"]:
                return False
            found.add((number, wire_type))
    except (FlawError, LimitExceeded):
        return False
    return {(IR_VERSION_FIELD, protobuf.VARINT), (GRAPH_FIELD, protobuf.SIZED)} <= found


def _needed_ir(reader: Reader, ir_version: int) -> tuple[int, str]:
    needs = [(OLDEST_IR_WRITTEN, "its initializers")]
    needs += [(field.since, f"the field {field.name}") for field in reader.used_fields]
    if reader.has_unknown_fields:
        needs.append((ir_version, "a field that is not known here"))
    typed = (*reader.messages["Tensor"], *reader.messages["TensorType"])
    for number in {message.get("data_type", 0) for message in typed} - {0}:
        name, _, since = ELEMENT_TYPES.get(number, (str(number), 0, ir_version))
        needs.append((since, f"the element type {name}"))
    return max(needs)


def _summary(found: list[Message]) -> TensorSummary:
    known = [tensor for tensor in found if tensor.get("data_type") in ELEMENT_TYPES]
    names = Counter(ELEMENT_TYPES[tensor["data_type"]][0] for tensor in known)
    return TensorSummary(len(known), sum(map(tensors.size_of, known)), tuple(names.most_common()))


def _require_whole(model: Message, size: int) -> None:
    """A file that is cut between two fields is still valid protobuf."""
    if "graph" not in model:
        raise FlawError(FlawKind.CUT, "it ends before its graph")
    if "opset_import" not in model and model.get("ir_version", 0) >= FIRST_IR_WITH_OPSETS:
        raise FlawError(FlawKind.CUT, "it lacks the list of opsets, which follows the graph")
    if size > LARGEST_MESSAGE:
        what = "protobuf reads at most 2 GiB, so the weights of this model need external data"
        raise FlawError(FlawKind.CORRUPT, what)


def _read_model(source: Source) -> Facts:
    reader = Reader(source, SCHEMA)
    model = reader.message("Model", None, {})
    _require_whole(model, source.size)
    ir_version = model.get("ir_version", 0)
    externals: list[External] = []
    unknown_parts: set[str] = set()
    ways_out: dict[str, str] = {}
    if reader.has_unknown_fields and ir_version > NEWEST_IR:
        unknown_parts.add(f"fields of IR version {ir_version}")
    for tensor in reader.messages["Tensor"]:
        listed = tensor.pop("external_data", [])
        if tensor.pop("data_location", 0) == tensors.EXTERNAL:
            entries = {entry.get("key", ""): entry.get("value", "") for entry in listed}
            for key in entries.keys() - tensors.EXTERNAL_KEYS:
                unknown_parts.add(f"the key {key!r} in its external data")
            tensor["external"] = len(externals)
            externals.append(tensors.external_of(tensor, entries))
            if way := tensors.way_out_by_name(externals[-1].location):
                ways_out.setdefault(way, externals[-1].location)
        if "external" in tensor or "skipped" in tensor:
            tensors.leave_out_weights(tensor)
            if tensor.get("data_type", 0) > max(ELEMENT_TYPES):
                unknown_parts.add(f"weights of the element type {tensor['data_type']}")
    record = OnnxRecord(
        FORMAT.title,
        LOAD.name,
        trial=TRIAL,
        model=json.dumps(model),
        ir_version=ir_version,
        needs_ir=_needed_ir(reader, ir_version),
        unknown_parts=tuple(sorted(unknown_parts)),
        externals=tuple(externals),
        ways_out=tuple(ways_out.items()),
    )
    return Facts(Format.OTHER, source.size, record, tensors=_summary(reader.messages["Tensor"]))


def read(source: Source) -> Reading:
    try:
        contents = functools.partial(LIBRARY.lazy("weights.contents"), source)
        return Reading(_read_model(source), contents=contents)
    except FlawError as error:
        flaw = Flaw(error.fault, "", str(error))
    except LimitExceeded as error:
        flaw = Flaw(FlawKind.LIMIT, "", str(error))
    record = OnnxRecord(FORMAT.title, LOAD.name, (flaw,), trial=TRIAL)
    return Reading(Facts(Format.OTHER, source.size, record))
