"""Torch files inside a pickle. `pickle.dump` stores each storage as a whole legacy file."""

import codecs
import functools
from dataclasses import replace

from ckptdoctor.formats import census, legacy
from ckptdoctor.formats.graph import LOAD_FROM_BYTES, Graph, Reading, Storage
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Format, Part
from ckptdoctor.model.source import Memory, Source, spool
from ckptdoctor.pickles.machine import parse
from ckptdoctor.pickles.nodes import Blob, CallNode, Node, Py2String, callee_of
from ckptdoctor.pickles.window import BrokenPickle


def bytes_of(node: Node) -> Source | None:
    """The content of a node that is, or builds, a string of bytes."""
    if type(node) is bytes:
        return Memory(node)
    if type(node) is Py2String:
        return Memory(node.encode("latin-1"))
    if type(node) is Blob:
        return node.content if node.kind != "text" else None
    if type(node) is CallNode and callee_of(node) == ("builtins", "bytes") and node.arguments == ():
        return Memory(b"")
    try:
        match callee_of(node), getattr(node, "arguments", None):
            case ("_codecs", "encode"), (str(text), "latin1"):
                return Memory(text.encode("latin-1"))
            case ("_codecs", "encode"), (Blob(kind="text", content=content), "latin1"):
                return spool(
                    text.encode("latin-1") for text in codecs.iterdecode(content.chunks(), "utf-8")
                )
    except UnicodeError:
        pass
    return None


def _open(payload: Node) -> tuple[Facts, Storage | None]:
    source = bytes_of(payload) or Memory(b"")
    try:
        reading = legacy.read(source, parse(source))
    except BrokenPickle:
        reading = None
    if reading is None:
        damage = Damage(DamageKind.CORRUPT, "a tensor's bytes are no torch file")
        return Facts(Format.NONE, source.size, damage=(damage,)), None
    reference = reading.graph and reading.graph.references.get(id(reading.graph.pickle.root))
    return reading.facts, reference[0] if reference else None


def _content(payload: Node) -> Source:
    """Decodes the payload again, so that only one is held at a time."""
    storage = _open(payload)[1]
    return storage.content() if storage and storage.content else Memory(b"")


def _adopt(graph: Graph) -> tuple[Facts, ...]:
    """Makes the nested storages the graph's own, and returns the distinct nested files."""
    distinct: dict[Facts, None] = {}
    for call in graph.pickle.calls:
        if callee_of(call) == LOAD_FROM_BYTES and type(call.arguments) is tuple and call.arguments:
            facts, inner = _open(call.arguments[0])
            distinct[facts] = None
            if inner is not None:
                content = inner.content and functools.partial(_content, call.arguments[0])
                storage = replace(
                    inner, key=f"nested {call.offset}", offset=call.offset, content=content
                )
                graph.storages[storage.key] = storage
                graph.references[id(call)] = storage, 0
    return tuple(distinct)


def include(reading: Reading) -> Reading:
    """Adds the nested files of a reading, if it has any."""
    graph, facts = reading.graph, reading.facts
    if graph is None or LOAD_FROM_BYTES not in graph.pickle.names:
        return reading
    nested = _adopt(graph)
    counted = census.describe(facts, graph)
    damage = [
        replace(d, harm=DamageKind.CORRUPT, whole=(), lost=()) for n in nested for d in n.damage
    ]
    parts = tuple(Part(None, each, is_storage=True) for each in nested)
    facts = replace(facts, parts=parts, tensors=counted.tensors, prefixes=counted.prefixes)
    return replace(reading, facts=replace(facts, damage=(*facts.damage, *damage[:1])))
