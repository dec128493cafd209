"""Turns a graph into Facts: its distinct names, calls, forms and modules, and its tensors."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Generic, TypeVar

from ckptdoctor.formats import object_sizes, self_description, value_forms
from ckptdoctor.formats.graph import DENSE, PARAMETERS, TYPED, Graph, Tensor, inner_call
from ckptdoctor.formats.object_table import list_methods, list_objects, module_attributes
from ckptdoctor.model import dtypes
from ckptdoctor.model.facts import (
    CallShape,
    Damage,
    DamageKind,
    Facts,
    Global,
    ModuleShape,
    PickleFacts,
    TensorSummary,
    Use,
)
from ckptdoctor.pickles import opcodes
from ckptdoctor.pickles.nodes import (
    ABSENT,
    GETATTR,
    CallNode,
    Dict,
    Name,
    Node,
    Pickle,
    class_of,
    fields,
    named,
    sequence,
)
from ckptdoctor.pickles.window import BrokenPickle
from ckptdoctor.runtime import wording

Key = TypeVar("Key", bound=Hashable)


class Tally(Generic[Key]):
    def __init__(self) -> None:
        self.entries: dict[Key, list[int]] = {}

    def add(self, key: Key, offset: int, count: int = 1) -> None:
        entry = self.entries.get(key)
        if entry is None:
            self.entries[key] = [count, offset]
        else:
            entry[0] += count

    def uses(self) -> tuple[tuple[Key, Use], ...]:
        return tuple(
            (key, Use(n, at if at >= 0 else None)) for key, (n, at) in self.entries.items()
        )


def literal(node: Node) -> str | None:
    """A simple value as the profiles spell it."""
    if isinstance(node, str):
        return repr(str(node))
    if node is None or type(node) in (bool, float) or (type(node) is int and abs(node) < 1 << 64):
        return repr(node)
    if type(node) is tuple and all(type(n) is not tuple and literal(n) for n in node):
        return repr(node)
    path = named(node)
    return path and f"<{path.name.rpartition('.')[2]}>"


def _module_shape(cls: Global, attributes: dict[str, Node]) -> ModuleShape:
    settings = {(key, text) for key, value in attributes.items() if (text := literal(value))}
    if any(buffer is not None for buffer in fields(attributes.get("_buffers")).values()):
        settings.add(("buffers", "True"))
    if type(children := attributes.get("_modules")) is Dict and len(fields(children)) > 1:
        settings.add(("_modules", "dict"))  # several, and not in an OrderedDict
    return ModuleShape(cls, frozenset(attributes), frozenset(settings))


def _are_plain(arguments: tuple[Node, ...]) -> bool:
    """Whether nothing in them is computed, so that what they are can be told."""
    parts = (part for argument in arguments for part in sequence(argument) or [argument])
    return all(type(part) is not CallNode for part in parts)


def _state_kind(state: Node) -> str | None:
    if state is ABSENT:
        return None
    slotted = type(state) is tuple and len(state) == 2 and type(state[1]) is Dict
    return "dict" if type(state) is Dict else "slots" if slotted else "other"


class Census:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.names: Tally[Global] = Tally()
        self.calls: Tally[tuple[object, ...]] = Tally()
        self.forms: Tally[str] = Tally()
        self.modules: Tally[ModuleShape] = Tally()
        self.devices: Tally[str] = Tally()
        self.tensors: dict[int, Tensor] = {}
        self.versions: dict[str, str] = {}
        self.malformed: CallNode | None = None

        pickle = graph.pickle
        for name in pickle.names.values():
            self.names.add(name.path, name.offset)
        self.count_persistents()
        for storage in graph.storages.values():
            self.devices.add(storage.device, storage.offset)
        for call in pickle.calls:
            self.count(call, id(call), pickle.repeats.get(id(call), 1))
        for form, offset in value_forms.py2_string_forms(graph):
            self.forms.add(form, offset)
        for node in graph.stand_ins.values():
            if tensor := graph.tensor(node):
                self.tensors[id(node)] = tensor

    def count_persistents(self) -> None:
        """The forms of a whole storage follow from its class, so they are worked out once."""
        graph, known = self.graph, dict[int, list[str]]()
        for node in graph.pickle.persistents:
            parts, is_storage = node.identity, id(node) in graph.references
            is_usual = (
                is_storage and type(parts) is tuple and len(parts) == 5 and not graph.stand_ins
            )
            key = id(parts[1] if is_usual else node)
            if not is_usual or key not in known:
                known[key] = list(value_forms.persistent_forms(node, graph))
            for form in known[key]:
                self.forms.add(form, node.offset)

    def count(self, call: CallNode, identity: int, times: int) -> None:
        callee = call.callee.path if type(call.callee) is Name else named(call.callee)
        arguments = len(call.arguments) if type(call.arguments) is tuple else None
        new = call.how == "new" or (call.how == "instance" and not arguments)
        state = _state_kind(call.state)
        shape = callee, new, arguments, state, call.items is not None, call.appends is not None
        self.calls.add(shape, call.offset, times)
        if arguments is None and type(call.arguments) is not CallNode:
            self.malformed = call
        if callee is None:
            return
        if callee == GETATTR and (nested := named(call)):
            self.names.add(nested, call.offset)
        if state == "dict" and (cls := class_of(call)):
            if attributes := module_attributes(call):
                self.modules.add(_module_shape(cls, attributes), call.offset)
            self.versions |= self_description.versions_in_object(call)
        if callee.module.startswith(("torch", "numpy")):
            for form in value_forms.call_forms(call, callee):
                self.forms.add(form, call.offset, times)
            if callee.name in TYPED:
                if (inner := inner_call(call)) and not inner_call(inner):
                    self.count(inner, identity, times)
            elif callee.name == "TorchVersion":
                self.versions |= self_description.versions_in_object(call)
            elif callee.name not in PARAMETERS and (tensor := self.graph.tensor(call)):
                self.tensors[identity] = tensor
                if tensor.parts and tensor.layout == "strided":
                    self.devices.add(tensor.device, call.offset)
            elif callee.name in DENSE and arguments and _are_plain(call.arguments[:4]):
                self.malformed = call

    def summary(self) -> TensorSummary:
        parts = {id(part) for tensor in self.tensors.values() for part in tensor.parts}
        kinds = Counter(t.dtype for identity, t in self.tensors.items() if identity not in parts)
        size = sum(storage.size for storage in self.graph.storages.values())
        return TensorSummary(kinds.total(), size, tuple(kinds.most_common()))

    def contradictions(self) -> Iterable[Damage]:
        if self.malformed:
            callee = named(self.malformed.callee) or "a function"
            yield Damage(
                DamageKind.CORRUPT, f"the pickle gives {callee} arguments that make no sense"
            )
        for tensor in self.tensors.values():
            packed = tensor.dtype in ("quint4x2", "quint2x4")
            needed = tensor.extent * dtypes.named(tensor.dtype).size
            if tensor.storage and not packed and needed > tensor.storage.size:
                yield Damage(
                    DamageKind.CORRUPT,
                    f"a tensor of shape {list(tensor.shape)} needs {wording.size(needed)}, "
                    f"and its storage has {wording.size(tensor.storage.size)}",
                )
                return


def describe(facts: Facts, graph: Graph, others: Iterable[Pickle] = ()) -> Facts:
    """Adds what the graph says. `others` are the container's own pickles, read by the same call."""
    census, pickle = Census(graph), graph.pickle
    used = {byte: -1 for other in others for byte in other.opcodes} | pickle.opcodes
    objects = list_objects(pickle)
    return replace(
        facts,
        pickle=PickleFacts(
            protocol=pickle.protocol,
            opcodes=tuple(
                (opcodes.NAMES[b], Use(1, at if at >= 0 else None))
                for b, at in sorted(used.items())
            ),
            names=census.names.uses(),
            spellings=tuple((n.path, n.stored) for n in pickle.names.values() if n.stored),
            calls=tuple((CallShape(*shape), use) for shape, use in census.calls.uses()),  # type: ignore[arg-type]
            forms=census.forms.uses(),
            modules=census.modules.uses(),
            objects=objects,
            methods=tuple(dict.fromkeys(list_methods(pickle))) if objects else (),
            size=pickle.size,
            footprint=object_sizes.estimate(pickle),
        ),
        devices=census.devices.uses(),
        damage=(*facts.damage, *census.contradictions()),
        prefixes=tuple(self_description.prefixes(graph)),
        versions=tuple(
            (
                dict(facts.versions) | census.versions | self_description.versions(pickle.root)
            ).items()
        ),
        tensors=census.summary(),
    )


def broken(error: BrokenPickle, start: int = 0, member: str | None = None) -> Damage:
    """The damage of a pickle that begins at `start`."""
    if error.opaque:
        return Damage(DamageKind.OPAQUE, error.what, member)
    if error.cut and member is None:
        return Damage(DamageKind.TRUNCATED, error.what, missing_bytes=error.missing)
    return Damage(DamageKind.CORRUPT, f"at byte {start + error.offset:,}: {error.what}", member)


def with_losses(damage: Damage, graph: Graph) -> Damage:
    """Adds which tensors survive."""
    tensors = [(key or "the tensor", graph.is_whole(t)) for key, t in graph.keyed_tensors()]
    whole = tuple(key for key, is_whole in tensors if is_whole)
    return replace(
        damage, whole=whole, lost=tuple(key for key, is_whole in tensors if not is_whole)
    )
