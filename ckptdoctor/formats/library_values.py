"""Lets the libraries that a pickle names describe their own objects in it."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ckptdoctor.formats import plain_pickle
from ckptdoctor.formats.census import Tally
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import plugins
from ckptdoctor.pickles.nodes import Pickle


class ValueReader(NamedTuple):
    library: plugins.Library
    # Gives what releases differ on, each with its offset. Text goes to `PickleFacts.forms`, and
    # any other value to `PickleFacts.shapes`.
    describe: Callable[[Pickle], Iterable[tuple[Hashable, int]]]


def include(reading: Reading) -> Reading:
    facts, graph = reading.facts, reading.graph
    if graph is None or facts.pickle is None:
        return reading
    named = {library for name in graph.pickle.names for library in plugins.named_by(name.module)}
    if not named:
        return reading
    forms: Tally[str] = Tally()
    shapes: Tally[Hashable] = Tally()
    for reader in plugins.declared(ValueReader):
        for trait, offset in reader.describe(graph.pickle) if reader.library in named else ():
            if isinstance(trait, str):
                forms.add(trait, offset)
            else:
                shapes.add(trait, offset)
    pickle = replace(facts.pickle, forms=(*facts.pickle.forms, *forms.uses()), shapes=shapes.uses())
    return replace(reading, facts=plain_pickle.with_own_loader(replace(facts, pickle=pickle)))
