"""What `pickle.dump` writes."""

import re
from dataclasses import dataclass, replace

from ckptdoctor.formats import census, extras
from ckptdoctor.formats.graph import Graph, Reading
from ckptdoctor.formats.registry import FileFormat, Writer
from ckptdoctor.model.call import PICKLE_LOAD, Loader, loaders
from ckptdoctor.model.facts import Facts, Format, Record
from ckptdoctor.model.fixes import Container
from ckptdoctor.model.source import Source
from ckptdoctor.pickles.nodes import Pickle
from ckptdoctor.pickles.window import BrokenPickle

BINARY_PICKLE = re.compile(rb"\x80[\x02-\x05]")
TEXT_PICKLE = re.compile(
    rb"\([dl](p\d|\.)|[\]}][q(]|c[\w.]+\r?\n[\w.]+\r?\n|\(c[\w.]+\r?\n|\(i[\w.]+\r?\n|L119547037146"
)
LONGEST_START = 512


@dataclass(frozen=True)
class PickleRecord(Record):
    """A plain pickle that is meant for another loader than `pickle.load`."""

    loader: str

    def native_loader(self) -> str:
        return self.loader


def with_own_loader(facts: Facts) -> Facts:
    """Notes the loader that a plain pickle is meant for, if its content or wrapper shows one."""
    if facts.pickle and facts.format is Format.PICKLE and facts.record is None:
        for loader in loaders().values():
            if loader.is_meant_by(facts):
                return replace(facts, record=PickleRecord(loader.name))
    return facts


def describe(source: Source, pickle: Pickle, record: Record | None = None) -> Reading:
    graph = Graph(pickle)
    graph.resolve_storages()
    facts = Facts(Format.PICKLE, source.size, record, trailing_bytes=source.size - pickle.size)
    rest = extras.after_value(source, pickle.size)
    return Reading(census.describe(facts, graph), graph, extras=rest)


def _read(source: Source, first: Pickle | BrokenPickle) -> Reading | None:
    head = source.read(0, LONGEST_START)
    is_plausible = BINARY_PICKLE.match(head) or TEXT_PICKLE.match(head) or head == b"\x80"
    if isinstance(first, BrokenPickle):
        damaged = Facts(Format.PICKLE, source.size, damage=(census.broken(first),))
        return Reading(damaged) if is_plausible else None
    return describe(source, first) if is_plausible or first.size == source.size else None


LOAD = Loader(PICKLE_LOAD, reads_pickles=True)
FORMAT = FileFormat(
    Format.PICKLE,
    "plain pickle",
    (PICKLE_LOAD,),
    "a plain pickle",
    is_announced_by=lambda head: bool(BINARY_PICKLE.match(head)),
    read_pickle=_read,
    is_general=True,
    writers=(Writer(Container.PICKLE, "a plain pickle", lambda pickle, storages: pickle),),
)
