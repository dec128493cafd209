"""From the user's requests and from fixes to passes over a graph."""

import functools
from collections.abc import Callable, Collection, Iterator

from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.edits import (
    arrays,
    attributes,
    casts,
    keys,
    plain,
    salvage,
    stand_ins,
    state_dicts,
    strings,
    tensors,
)
from ckptdoctor.conversion.storing import Pass
from ckptdoctor.conversion.workbench import Edit, Workbench
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import fixes as kinds
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Global
from ckptdoctor.model.fixes import Container, Fix
from ckptdoctor.pickles.nodes import Node

REWRITERS: dict[str, Callable[[Workbench, Node], Node]] = {
    "device tensor from cpu": tensors.from_device,
    "device tensor from numpy": tensors.from_device,
    "foreign path": stand_ins.native_path,
    "numpy buffer": arrays.from_buffer,
    "numpy generator": arrays.oldest_generator,
    "quantized flat": tensors.quantized_with_scheme,
    "quantized per channel, tensors": tensors.quantized_with_lists,
    "quantized per tensor": tensors.quantized_flat,
    "size by new": tensors.size_by_call,
    "sparse coo with flag": tensors.sparse_without_flag,
    "sparse csr": tensors.csr_by_its_own_function,
    "sparse csr function": tensors.csr_like_other_layouts,
    "subclass attributes": tensors.subclass_first_form,
    "subclass v1": tensors.subclass_second_form,
    "subclass without state": tensors.subclass_with_state,
    "torch function": stand_ins.function_by_its_public_name,
    "wrapped hook": stand_ins.hook_without_wrapper,
    "torch version": stand_ins.version_as_text,
    "unordered layers": attributes.ordering_layers,
}
# These forms go by themselves whenever the storages are written afresh.
OF_STORAGES = ("module source", "nested storage", "storage of cuda type", "storage Untyped")
Maker = Callable[[Workbench, Reading, Container], Pass]


def _renamer(bench: Workbench, renames: Collection[tuple[str, str]]) -> Callable[[Global], Global]:
    def rename(name: Global) -> Global:
        for old, new in renames:
            if name.module == old or name.module.startswith(old + "."):
                return Global(new + name.module[len(old) :], name.name)
            if (str(name) + ".").startswith(old + ".") and "." in new:
                return Global(
                    Global.parse(new).module, Global.parse(new).name + str(name)[len(old) :]
                )
        return name

    changed = [name for name in bench.graph.pickle.names if rename(name) != name]
    bench.listed += [Change(f"{name} becomes {rename(name)}") for name in changed]
    return rename


def requested(requests: Requests) -> Iterator[Maker]:
    """Each works on the result of the one before, so that `--drop` sees a state_dict's keys."""

    def first(bench: Workbench, reading: Reading, container: Container) -> Pass:
        edits = [state_dicts.replacing_modules(bench, reading.script_weights)] * requests.state_dict
        return Pass(
            container, edits=edits + ([salvage.dropping_lost(bench)] if requests.salvage else [])
        )

    if requests.state_dict or requests.salvage:
        yield first
    if requests.touches_keys:
        yield lambda bench, _, container: Pass(container, root=keys.KeyEditor(bench, requests).root)
    if requests.plain:
        yield lambda bench, _, container: Pass(container, edits=[plain.for_file(bench)])
    if requests.casts:
        yield lambda bench, _, container: Pass(
            container, edits=[casts.Caster(bench, dict(requests.casts))]
        )
    if requests.renames:
        yield lambda bench, _, container: Pass(container, rename=_renamer(bench, requests.renames))


def fixing(bench: Workbench, fixes: Collection[Fix], container: Container) -> Pass:
    work, said = Pass(container), []
    edits: list[Edit] = []
    renames: dict[Global, Global] = {}
    tags: dict[str, str] = {}
    protocols, added = [], []
    for fix in fixes:
        match fix:
            case kinds.LowerProtocol(highest):
                protocols.append(highest)
            case kinds.PlainOpcodes():
                protocols.append(2)
            case kinds.DecodeStrings():
                edits.append(functools.partial(strings.decoding, bench))
                said.append("Python 2 strings become text, or bytes where they are data")
            case kinds.Rename(old, new):
                renames[old] = new
                said.append(f"{old} becomes {new}")
            case kinds.Retag(old_tag, new_tag):
                tags[old_tag] = new_tag
                said.append(f"tensors on {old_tag} move to {new_tag}")
            case kinds.SetAttribute(cls, attribute, value):
                added.append(fix)
                said.append(f"each {cls.name} gets {attribute}{f' = {value}' if value else ''}")
            case kinds.SwapBytes():
                work.rebuilds_storages = True
                said.append("tensors become little-endian")
            case kinds.Rewrite(form):
                if form in OF_STORAGES:
                    work.rebuilds_storages = True
                elif form == "tensor with negative bit":
                    edits.append(tensors.resolved_bits(bench))
                else:
                    edits.append(functools.partial(REWRITERS[form], bench))
                said.append(f"values of the form '{form}' are stored as the target takes them")
            case kinds.ChangeContainer() | kinds.Repack():
                pass
            case _:
                raise Refusal(f"{type(fix).__name__} doesn't apply to a pickle")
    if protocols:
        said.append(f"the pickle is written at protocol {min(protocols)}")
    bench.listed += map(Change, said)
    work.protocol, work.tags = min(protocols, default=None), tags
    work.edits = edits + ([attributes.adding(bench, added)] if added else [])
    work.rename = (lambda name: renames.get(name, name)) if renames else None
    return work
