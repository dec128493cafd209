"""What a TorchScript archive asks of its reader: language constructs and operators."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ckptdoctor.formats.graph import Graph
from ckptdoctor.formats.registry import FileFormat
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import limits
from ckptdoctor.model.call import JIT_LOAD, Loader
from ckptdoctor.model.facts import (
    Damage,
    DamageKind,
    Facts,
    Format,
    TensorSummary,
    Use,
    ZipRecord,
)
from ckptdoctor.model.syntax import dotted, parse

CONSTRUCTS = frozenset({
    "__buffers__", "__annotations__", "Final", "NoneType", "Union", "Any", "complex",
    "unchecked_cast", "uninitialized",
})  # fmt: skip
CUSTOM_CLASSES = "__torch__.torch.classes."
# A parameter's default. Unlike Python, TorchScript lets a parameter without one follow it.
_DEFAULT = re.compile(rb"(\b\w{1,99}: [\w\[\], .]{1,999})=[^\n]{1,999}?(?=,\n|\) -> )")


class OperatorCall(NamedTuple):
    namespace: str
    name: str
    arguments: int
    keywords: frozenset[str]


@dataclass(frozen=True)
class ScriptRecord(ZipRecord):
    constructs: frozenset[str] = frozenset()
    operators: frozenset[OperatorCall] = frozenset()
    custom_classes: frozenset[str] = frozenset()
    unparsed: str | None = None  # a code member that could not be analysed


@dataclass
class _Code:
    constructs: set[str] = field(default_factory=set)
    operators: set[OperatorCall] = field(default_factory=set)
    custom_classes: set[str] = field(default_factory=set)
    weights: dict[str, list[str]] = field(default_factory=dict)
    unparsed: str | None = None

    @classmethod
    def parse_members(cls, members: Mapping[str, Member]) -> "_Code":
        code = cls()
        names = [name for name in members if name.startswith("code/") and name.endswith(".py")]
        limits.DESCRIPTION.check(sum(members[name].size for name in names))
        for name in names:
            text = members[name].open().read()
            if not text.startswith(b"op_version_set"):
                code.constructs.add("no op_version_set")
            if (tree := parse(text) or parse(_DEFAULT.sub(rb"\1", text))) is None:
                code.unparsed = name
            else:
                code.add(tree, name.removeprefix("code/").removesuffix(".py").replace("/", "."))
        return code

    def add(self, tree: ast.Module, module: str) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in CONSTRUCTS:
                self.constructs.add(node.id)
            elif isinstance(node, ast.Attribute) and (path := dotted(node)).startswith(
                CUSTOM_CLASSES
            ):
                if path.count(".") == 4:
                    self.custom_classes.add(path.removeprefix(CUSTOM_CLASSES))
            elif isinstance(node, ast.Call):
                match dotted(node.func).split("."):
                    case ["torch", name]:
                        self.call("aten", name, node)
                    case ["ops", namespace, name]:
                        self.call(namespace, name, node)
            elif isinstance(node, ast.ClassDef):
                self.weights[f"{module}.{node.name}"] = [
                    str(item.value)
                    for line in node.body
                    if isinstance(line, ast.Assign) and isinstance(line.value, ast.List)
                    if dotted(line.targets[0]) in ("__parameters__", "__buffers__")
                    for item in line.value.elts
                    if isinstance(item, ast.Constant)
                ]

    def call(self, namespace: str, name: str, node: ast.Call) -> None:
        keywords = frozenset(keyword.arg or "" for keyword in node.keywords)
        self.operators.add(OperatorCall(namespace, name, len(node.args), keywords))

    def record(self, archive: ZipRecord, *constructs: str) -> ScriptRecord:
        return ScriptRecord(
            **vars(archive),
            constructs=frozenset({*self.constructs, *constructs}),
            operators=frozenset(self.operators),
            custom_classes=frozenset(self.custom_classes),
            unparsed=self.unparsed,
        )


def describe(
    facts: Facts, archive: ZipRecord, members: Mapping[str, Member], constants: list[Graph]
) -> tuple[Facts, dict[str, list[str]]]:
    """The facts of an archive with `data.pkl`, and which attributes of its classes are weights."""
    code = _Code.parse_members(members)
    devices = {storage.device: Use() for graph in constants for storage in graph.storages.values()}
    wanted = ["constants.pkl"] + [
        f"code/{name.module.replace('.', '/')}.py"
        for name, _ in (facts.pickle.names if facts.pickle else ())
        if name.package == "__torch__" and not str(name).startswith(CUSTOM_CLASSES)
    ]
    missing = [name for name in wanted if name not in members]
    lost = [
        Damage(DamageKind.MEMBER_MISSING, f"the archive lacks {name}", name) for name in missing[:1]
    ]
    facts = replace(
        facts,
        format=Format.TORCHSCRIPT,
        record=code.record(archive, "data.pkl"),
        devices=tuple((devices | dict(facts.devices)).items()),
        damage=(*facts.damage, *lost),
    )
    return facts, code.weights


def describe_json(facts: Facts, archive: ZipRecord, members: Mapping[str, Member]) -> Facts:
    """The facts of the earliest form, in which `model.json` describes the model."""
    limits.DESCRIPTION.check(members["model.json"].size)
    facts = replace(facts, format=Format.TORCHSCRIPT)
    try:
        model = json.loads(members["model.json"].open().read())
        tensors = model.get("tensors", [])
        keys = {str(tensor["data"]["key"]) for tensor in tensors}
        kinds = Counter(str(tensor["dataType"]).lower() for tensor in tensors)
        devices = Counter(str(tensor.get("device", "cpu")) for tensor in tensors)
        quantizable = any("isQuantized" in tensor for tensor in tensors)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        damage = Damage(
            DamageKind.CORRUPT, f"it is no description of a model ({error})", "model.json"
        )
        return replace(facts, damage=(damage,))
    missing = sorted(keys - set(members))
    size = sum(members[key].size for key in keys if key in members)
    return replace(
        facts,
        record=_Code.parse_members(members).record(
            archive, "model.json" + " isQuantized" * quantizable
        ),
        devices=tuple((device, Use(count)) for device, count in devices.items()),
        tensors=TensorSummary(len(tensors), size, tuple(kinds.most_common())),
        damage=tuple(
            Damage(DamageKind.MEMBER_MISSING, f"the archive lacks {m}", m) for m in missing[:1]
        ),
    )


LOAD = Loader(JIT_LOAD)
# `torch_zip` reads the archive, and has it described here.
FORMAT = FileFormat(Format.TORCHSCRIPT, "TorchScript", (JIT_LOAD,), "a TorchScript archive")
