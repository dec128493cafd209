"""Lets the libraries that a pickle names, or whose `top_key` it has, describe its objects.

A library does so with `pickle_traits(pickle)` in its `read`. That yields `(trait, offset)` for each
property that some release rejects. A string goes to `PickleFacts.forms`, and any other hashable
value to `PickleFacts.shapes`.
"""

from collections.abc import Hashable
from dataclasses import replace

from ckptdoctor.formats import plain_pickle
from ckptdoctor.formats.census import Tally
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import plugins
from ckptdoctor.pickles.nodes import Dict


def include(reading: Reading) -> Reading:
    facts, graph = reading.facts, reading.graph
    if graph is None or facts.pickle is None:
        return reading
    named = {library for name in graph.pickle.names for library in plugins.named_by(name.module)}
    root, keyed = graph.pickle.root, plugins.by_top_key()
    if type(root) is Dict:
        named |= {keyed[key] for key in root.items[::2] if type(key) is str and key in keyed}
    if not named:
        return reading
    forms: Tally[str] = Tally()
    shapes: Tally[Hashable] = Tally()
    for library in sorted(named, key=lambda each: each.name):
        traits = getattr(library.submodule("read"), "pickle_traits", None)
        if traits is None:
            continue
        graph.pickle.unfold_near()
        for trait, offset in traits(graph.pickle):
            if isinstance(trait, str):
                forms.add(trait, offset)
            else:
                shapes.add(trait, offset)
    pickle = replace(facts.pickle, forms=(*facts.pickle.forms, *forms.uses()), shapes=shapes.uses())
    return replace(reading, facts=plain_pickle.with_own_loader(replace(facts, pickle=pickle)))
