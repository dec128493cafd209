"""One pass over a graph: its edits are applied, and it is put in a container."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ckptdoctor.conversion.graph_editor import Edit, GraphEditor
from ckptdoctor.formats import elements, legacy, registry
from ckptdoctor.formats.graph import DENSE, Storage, torch_function
from ckptdoctor.model import dtypes
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Facts, Format, Global, ZipRecord
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Memory, Source, spool
from ckptdoctor.pickles.emitter import Emitter, dumps
from ckptdoctor.pickles.nodes import ABSENT, Blob, CallNode, Node, Persistent, call, name, named

MOST_EDITS = 64  # of one node; more would be a circle
ZIPS = (Container.ZIP, Container.EARLY_ZIP)


@dataclass
class Pass:
    container: Container
    protocol: int | None = None  # None: as it is
    edits: list[Edit] = field(default_factory=list)
    rename: Callable[[Global], Global] | None = None
    tags: dict[str, str] = field(default_factory=dict)
    rebuilds_storages: bool = False
    root: Node = ABSENT  # a value to write in place of the graph's own
    edits_only_tensors: bool = False

    @property
    def keeps_pickle(self) -> bool:
        changes = self.protocol, self.edits, self.rename, self.tags, self.rebuilds_storages
        return not any(changes) and self.root is ABSENT


class _Storer:
    """The last edit of every pass: nodes that stand for storages, as the container wants them."""

    def __init__(self, editor: GraphEditor, work: Pass) -> None:
        self.editor, self.graph, self.work = editor, editor.graph, work
        self.storages: dict[str, Storage] = {}
        self.written: dict[int, Node] = {}  # by id of a Storage
        self.final: set[int] = set()
        self.dtypes = {}
        if any(storage.big_endian for storage in self.graph.storages.values()):
            tensors = filter(None, map(self.graph.tensor, self.graph.pickle.calls))
            self.dtypes = {id(tensor.storage): dtypes.named(tensor.dtype) for tensor in tensors}
        for text in ("storage", "cpu"):
            self.graph.pickle.shared[id(text)] = text

    def _reference(self, storage: Storage, key: str, is_legacy: bool) -> Persistent:
        # The legacy reader needs a typed storage, and a tensor of a newer dtype takes any.
        kind = storage.dtype.storage or ("ByteStorage" if is_legacy else "storage.UntypedStorage")
        device = self.work.tags.get(storage.device, storage.device)
        identity = "storage", name(f"torch.{kind}"), key, "cpu" if device == "cpu" else device
        return Persistent((*identity, storage.count, *([None] if is_legacy else [])))

    def _node_for(self, storage: Storage) -> Node:
        if storage.big_endian:
            content = elements.content_of(storage, self.dtypes.get(id(storage)))
            storage = replace(storage, content=lambda: content, big_endian=False, crc=None)
        if self.work.container is Container.PICKLE:
            pickle = Memory(dumps(self._reference(storage, "0", True)))
            nested = Blob("bytes", legacy.write(pickle, {"0": storage}))
            return call("torch.storage._load_from_bytes", nested)
        key = str(len(self.storages))
        self.storages[key] = storage
        return self._reference(storage, key, self.work.container is Container.LEGACY)

    def _whole(self, storage: Storage) -> Node:
        if id(storage) not in self.written:
            node = self.written[id(storage)] = self._node_for(storage)
            self.graph.pickle.shared[id(node)] = node
            self.final.add(id(node))
        return self.written[id(storage)]

    def _is_view(self, node: Node) -> bool:
        node = self.graph.stand_ins.get(id(node), node)
        if type(node) is not Persistent or id(node) not in self.graph.references:
            return False
        return node.identity is None or (type(node.identity) is tuple and any(node.identity[5:]))

    def __call__(self, node: Node) -> Node:
        graph = self.graph
        if id(node) in self.final:
            return node
        if id(node) in graph.stand_ins:
            return graph.stand_ins[id(node)]
        if id(node) in graph.references:
            if self._is_view(node):
                raise self.editor.refusal(node, "a view of a storage exists only in old formats")
            is_nested = type(node) is CallNode and self.work.container is Container.PICKLE
            if is_nested and not self.work.rebuilds_storages:
                return node
            return self._whole(graph.references[id(node)][0])
        if type(node) is Persistent and named(node):
            return node.identity[1]  # a class, without the source code that only warns of changes
        if (function := torch_function(node)) and type(node.arguments) is tuple:
            part = "arguments" if function in DENSE else "state"
            values = getattr(node, part)
            if type(values) is tuple and values and self._is_view(values[0]):
                if (tensor := graph.tensor(node)) and tensor.storage:
                    moved = graph.add(tensor.storage), tensor.start, *values[2:]
                    return replace(node, **{part: moved})
        return node


def _chained(edits: Sequence[Edit], editor: GraphEditor) -> Edit:
    """A node that an edit gives back is edited in turn, with one result wherever it occurs."""
    shared = editor.graph.pickle.shared
    results: dict[int, Node] = {}

    def edit(node: Node) -> Node:
        passed = []
        for _ in range(MOST_EDITS):
            if id(node) in results:
                node = results[id(node)]
                break
            passed.append(node)
            for each in edits:
                if (node := each(passed[-1])) is not passed[-1]:
                    break
            else:
                break
        else:
            raise Refusal("a value stands for itself, so it has no other form")
        for earlier in passed:
            if id(earlier) in shared:
                results[id(earlier)], shared[id(node)] = node, node
        return node

    return edit


def container_of(facts: Facts) -> Container | None:
    is_early = isinstance(facts.record, ZipRecord) and facts.record.storage_folder == "tensors"
    if is_early and facts.format is Format.ZIP:
        return Container.EARLY_ZIP
    known = registry.formats().get(facts.format)
    return known.writers[0].container if known and known.writers else None


def store(editor: GraphEditor, work: Pass, was: Container | None) -> Source:
    graph, pickle = editor.graph, editor.graph.pickle
    fits = was is work.container or (was in ZIPS and work.container in ZIPS)
    has_references = bool(pickle.persistents or graph.storages)
    is_swapped = any(storage.big_endian for storage in graph.storages.values())
    is_copyable = pickle.size and pickle.is_verbatim and not is_swapped
    if work.keeps_pickle and is_copyable and (fits or not has_references):
        content, storages = pickle.source.slice(0, pickle.size), graph.storages
    elif pickle.irregular:
        raise Refusal(f"the pickle can't be rewritten safely: {pickle.irregular}")
    else:
        storer = _Storer(editor, work)
        protocol = work.protocol or max(2, pickle.protocol)
        edit = _chained([*work.edits, storer], editor)
        rename = work.rename or (lambda name: name)
        keeps_data = work.edits_only_tensors or not work.edits
        if not keeps_data:
            pickle.unfold_near()
        emitter = Emitter(protocol, pickle, edit, rename, editor.enter_span, keeps_data)
        root = pickle.root if work.root is ABSENT else work.root
        content, storages = spool(emitter.chunks(root)), storer.storages
    write = registry.writer_for(work.container).write
    assert write, "a container without a pickle is written by flattening"
    return write(content, storages)
