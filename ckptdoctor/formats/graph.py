"""A file's value: the graph of its pickle, with the storages and tensors that it refers to."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ckptdoctor.formats.extras import Extras
from ckptdoctor.formats.zip_archive import Member
from ckptdoctor.model import dtypes
from ckptdoctor.model.dtypes import Dtype
from ckptdoctor.model.facts import Damage, DamageKind, Facts, Global
from ckptdoctor.model.source import Source
from ckptdoctor.pickles import walk
from ckptdoctor.pickles.nodes import (
    CallNode,
    Name,
    Node,
    Persistent,
    Pickle,
    call,
    callee_of,
    name,
    named,
    pairs,
    sequence,
)

LOAD_FROM_BYTES = Global("torch.storage", "_load_from_bytes")
REBUILD_V2 = Global("torch._utils", "_rebuild_tensor_v2")
DENSE = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_qtensor")
SPARSE = ("_rebuild_sparse_tensor", "_rebuild_sparse_csr_tensor")
PARAMETERS = ("_rebuild_parameter", "_rebuild_parameter_with_state", "Parameter", "Variable")
TYPED = ("_rebuild_from_type", "_rebuild_from_type_v2")
FROM_NUMPY = ("_rebuild_xla_tensor", "_rebuild_device_tensor_from_numpy")
FROM_CPU = "_rebuild_device_tensor_from_cpu_tensor"


@dataclass(slots=True, eq=False)
class Storage:
    key: str
    dtype: Dtype
    device: str
    count: int
    offset: int = -1  # of its first mention in the pickle
    content: Callable[[], Source] | None = None  # None: the bytes are lost
    crc: int | None = None
    big_endian: bool = False

    @property
    def size(self) -> int:
        return self.count * self.dtype.size


class Tensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    device: str
    layout: str = "strided"
    storage: Storage | None = None
    start: int = 0  # in elements
    strides: tuple[int, ...] = ()
    bits: tuple[str, ...] = ()  # `conj` or `neg`: the stored numbers are not the values
    parts: tuple[Node, ...] = ()  # the tensors that a sparse or nested one is made of

    @property
    def extent(self) -> int:
        """How many elements the storage must have."""
        last = self.start
        for size, stride in zip(self.shape, self.strides, strict=False):
            if size == 0:
                return 0
            last += (size - 1) * stride
        return last + 1


def integers(node: Node) -> tuple[int, ...] | None:
    items = node if type(node) is tuple else sequence(node)
    if items is None:
        return None
    for item in items:
        if type(item) is not int or not 0 <= item < 1 << 63:
            return None
    return tuple(items)


def torch_function(node: Node) -> str | None:
    """The bare name of what a node calls, if that belongs to torch and is given a tuple."""
    callee = callee_of(node)
    is_ordinary = callee and callee.package == "torch" and type(node.arguments) is tuple
    return callee.name if callee and is_ordinary else None


def inner_call(node: CallNode) -> CallNode | None:
    """The call that `_rebuild_from_type` makes before it sets the type and the attributes."""
    match node.arguments:
        case (function, _, arguments, _) if torch_function(node) in TYPED:
            return CallNode(function, arguments, offset=node.offset)
    return None


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * max(1, shape[axis + 1])
    return tuple(strides)


def stored_tensor(
    dtype: str,
    shape: tuple[int, ...],
    size: int,
    content: Callable[[], Source] | None,
    is_fortran: bool = False,
    big_endian: bool = False,
) -> Tensor:
    """A tensor that fills `size` bytes of its own."""
    stored = dtypes.named(dtype)
    storage = Storage("", stored, "cpu", size // stored.size, content=content)
    storage.big_endian = big_endian
    strides = row_major(shape[::-1])[::-1] if is_fortran else row_major(shape)
    return Tensor(dtype, shape, "cpu", storage=storage, strides=strides)


def dense_node(
    storage: Node,
    dtype: Dtype,
    start: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool = False,
) -> CallNode:
    """A tensor as `torch.save` writes it."""
    arguments = storage, start, shape, strides, requires_grad, call("collections.OrderedDict")
    if dtype.storage:
        return call("torch._utils._rebuild_tensor_v2", *arguments)
    return call("torch._utils._rebuild_tensor_v3", *arguments, name(f"torch.{dtype.name}"))


@dataclass(eq=False, repr=False)
class Graph:
    pickle: Pickle
    storages: dict[str, Storage] = field(default_factory=dict)
    # By id of a node that stands for a storage: that storage, and where a view into it starts.
    references: dict[int, tuple[Storage, int]] = field(default_factory=dict)
    # By id: nodes that the container defines outside the pickle, as the tar format does tensors.
    stand_ins: dict[int, Node] = field(default_factory=dict)

    def resolve_storages(self) -> None:
        """Registers the persistent ids that name a storage."""
        storages, references = self.storages, self.references
        for node in self.pickle.persistents:
            parts = node.identity  # a `match` would take five times as long
            if type(parts) is not tuple or len(parts) < 5 or parts[0] != "storage":
                continue
            _, kind, key, device, count = parts[:5]
            is_typed = isinstance(key, str) and isinstance(device, str) and isinstance(count, int)
            if not is_typed or count < 0:
                continue
            storage = storages.get(key)
            if storage is None:
                path = named(kind)
                dtype = dtypes.BY_STORAGE.get(path.name if path else "", dtypes.UNTYPED)
                storage = Storage(str(key), dtype, str(device), count, node.offset)
                storages[storage.key] = storage
            view = parts[5] if len(parts) > 5 else None
            is_view = type(view) is tuple and len(view) == 3 and type(view[1]) is int
            references[id(node)] = storage, parts[5][1] if is_view else 0

    def add(self, storage: Storage) -> Persistent:
        """A node that stands for a storage which the pickle doesn't mention itself."""
        node = Persistent(storage)
        self.storages[storage.key] = storage
        self.references[id(node)] = storage, 0
        self.pickle.shared[id(node)] = node  # keeps its id taken
        return node

    def dense(self, dtype: str | None, arguments: Node, bits: Node = None) -> Tensor | None:
        if type(arguments) is not tuple or len(arguments) < 4 or type(arguments[1]) is not int:
            return None
        reference = self.references.get(id(self.stand_ins.get(id(arguments[0]), arguments[0])))
        shape, strides = integers(arguments[2]), integers(arguments[3])
        if reference is None or shape is None or strides is None:
            return None
        storage, start = reference
        flags = tuple(k for k, on in pairs(bits) or () if on and type(k) is str) if bits else ()
        dtype = dtype or storage.dtype.name
        start += arguments[1]
        return Tensor(dtype, shape, storage.device, "strided", storage, start, strides, flags)

    def tensor(self, node: Node) -> Tensor | None:
        """The tensor that a node builds, through any parameter or subclass around it."""
        if type(node) is CallNode and type(node.callee) is Name and node.callee.path == REBUILD_V2:
            usual = node.arguments
            if type(usual) is tuple and len(usual) == 6 and id(node) not in self.stand_ins:
                return self.dense(None, usual)
        for _ in range(4):
            node = self.stand_ins.get(id(node), node)
            function = torch_function(node)
            if function is None or type(arguments := node.arguments) is not tuple:
                return None
            if function == "_rebuild_tensor_v3" and len(arguments) >= 7:
                dtype = named(arguments[6])
                return self.dense(dtype and dtype.name, arguments, arguments[7:] and arguments[7])
            if function in DENSE:
                has_bits = function == "_rebuild_tensor_v2" and len(arguments) == 7
                return self.dense(None, arguments, arguments[6] if has_bits else None)
            if function.endswith("Tensor") and type(node.state) is tuple:
                return self.dense(None, node.state)
            if function in PARAMETERS:
                early = type(node.state) is tuple and len(node.state) == 5
                node = node.state[0] if early else next(iter(arguments), None)
            elif function in TYPED:
                node = inner_call(node)
            else:
                return self.composite(function, arguments)
        return None

    def composite(self, function: str, arguments: tuple[Node, ...]) -> Tensor | None:
        match function, arguments:
            case _, (CallNode(arguments=(str(layout),)), tuple(data)) if function in SPARSE:
                parts = tuple(part for part in data if torch_function(part) in DENSE)
                values = self.tensor(parts[-1]) if parts else None
                shape = integers(data[len(parts)]) if len(data) > len(parts) else None
                if values and shape is not None:
                    layout = layout.removeprefix("torch.")
                    return Tensor(values.dtype, shape, values.device, layout, parts=parts)
            case "_rebuild_nested_tensor", (buffer, *_) if torch_function(buffer) in DENSE:
                if values := self.tensor(buffer):
                    return Tensor(values.dtype, (), values.device, "nested", parts=arguments)
            case "_rebuild_meta_tensor_no_storage", (kind, size, *_):
                if (dtype := named(kind)) and (shape := integers(size)) is not None:
                    return Tensor(dtype.name, shape, "meta")
            case _, (data, kind, str(device), _) if function in (*FROM_NUMPY, FROM_CPU):
                stored = self.tensor(data) if torch_function(data) in DENSE else None
                state = data.state if type(data) is CallNode and type(data.state) is tuple else ()
                shape = stored.shape if stored else integers(state[1]) if len(state) > 1 else None
                if (dtype := named(kind)) and shape is not None:
                    return Tensor(dtype.name, shape, str(device), parts=(data,))
        return None

    def keyed_tensors(self, root: Node = None) -> Iterator[tuple[str, Tensor]]:
        """Every place that holds a tensor, with its key path."""
        root = self.pickle.root if root is None else root
        for path, node in walk.walk(root, enter=lambda node: self.tensor(node) is None):
            if tensor := self.tensor(node):
                yield walk.spell(path), tensor

    def is_whole(self, tensor: Tensor) -> bool:
        parts = [self.tensor(part) for part in tensor.parts] or [tensor]
        return all(not p or not p.storage or p.storage.content is not None for p in parts)


@dataclass(frozen=True, eq=False, repr=False)
class Bundle:
    """A library's archive of several pickles or checkpoints, each of which can be converted."""

    parts: Mapping[str, Callable[[], Source]]  # by the member of each `Part`
    with_parts: Callable[[Mapping[str, Source]], Source]  # the archive, with some parts replaced


# By key: a tensor, or a graph or a file that holds more of them.
Contents = Iterable[tuple[str, Tensor | Graph | Source]]


class Join(NamedTuple):
    """How the ranks' files in a folder become one file."""

    changes: tuple[str, ...] = ()
    gap: str = ""  # what is missing or damaged, so that only `--salvage` joins the rest
    refusal: str = ""  # why they can't be joined at all


@dataclass(frozen=True, eq=False, repr=False)
class Reading:
    """Facts for the rules, and the content for whatever needs more than facts."""

    facts: Facts
    graph: Graph | None = None
    # Reads every member that has a checksum, and yields the names of those that differ.
    bad_checksums: Callable[[], Iterator[str]] | None = None
    # For TorchScript: by class, the attributes that `state_dict()` returns.
    script_weights: dict[str, list[str]] | None = None
    members: Mapping[str, Member] | None = None  # of a torch archive, by their paths in its folder
    unwrapped: Source | None = None  # the file inside the wrappers, if they hold it as one
    # What the file holds besides the graph. A reader that doesn't say so gets no rewriting.
    extras: Extras | None = None
    beside: tuple[Extras, ...] = ()  # what each wrapper holds besides the file
    close: Callable[[], None] | None = None  # closes the files that a folder's reader has opened
    bundle: Bundle | None = None
    # Lists the tensors that are not in the graph. It gets the file's path, if that is a local one.
    contents: Callable[[str | None], Contents] | None = None
    join: Join | None = None

    def with_facts(self, **changes: Any) -> "Reading":
        return replace(self, facts=replace(self.facts, **changes))


def unread(facts: Facts, harm: DamageKind, what: str, member: str | None = None) -> Reading:
    """The reading of a file whose damage keeps it from being read any further."""
    return Reading(replace(facts, damage=(Damage(harm, what, member),)))
