"""From the user's requests and from fixes to passes over a graph."""

import functools
from collections.abc import Callable, Collection, Iterator

from ckptdoctor.conversion.changes import Change, Requests
from ckptdoctor.conversion.edits import (
    arrays,
    attributes,
    casts,
    model_weights,
    plain,
    salvage,
    stand_ins,
    strings,
    tensors,
)
from ckptdoctor.conversion.edits.keys.editor import KeyEditor
from ckptdoctor.conversion.edits.plain.equivalents import making_equivalent
from ckptdoctor.conversion.graph_editor import GraphEditor
from ckptdoctor.conversion.storing import Pass
from ckptdoctor.formats.graph import Reading
from ckptdoctor.model import fixes as kinds
from ckptdoctor.model.errors import Refusal
from ckptdoctor.model.facts import Global
from ckptdoctor.model.fixes import Container, Fix, Form
from ckptdoctor.pickles.nodes import Node

REWRITERS: dict[Form, Callable[[GraphEditor, Node], Node]] = {
    Form.DEVICE_TENSOR_FROM_CPU: tensors.from_device,
    Form.DEVICE_TENSOR_FROM_NUMPY: tensors.from_device,
    Form.FOREIGN_PATH: stand_ins.native_path,
    Form.NUMPY_BUFFER: arrays.from_buffer,
    Form.NUMPY_GENERATOR: arrays.oldest_generator,
    Form.NUMPY_RANDOM_STATE: arrays.random_state_with_list,
    Form.QUANTIZED_FLAT: tensors.quantized_with_scheme,
    Form.QUANTIZED_PER_CHANNEL_TENSORS: tensors.quantized_with_lists,
    Form.QUANTIZED_PER_TENSOR: tensors.quantized_flat,
    Form.SIZE_BY_NEW: tensors.size_by_call,
    Form.SPARSE_COO_WITH_FLAG: tensors.sparse_without_flag,
    Form.SPARSE_CSR: tensors.csr_by_its_own_function,
    Form.SPARSE_CSR_FUNCTION: tensors.csr_like_other_layouts,
    Form.SUBCLASS_ATTRIBUTES: tensors.subclass_first_form,
    Form.SUBCLASS_V1: tensors.subclass_second_form,
    Form.SUBCLASS_WITHOUT_STATE: tensors.subclass_with_state,
    Form.TORCH_FUNCTION: stand_ins.function_by_its_public_name,
    Form.WRAPPED_HOOK: stand_ins.hook_without_wrapper,
    Form.TORCH_VERSION: stand_ins.version_as_text,
    Form.UNORDERED_LAYERS: attributes.ordering_layers,
}
# These forms go by themselves whenever the storages are written afresh.
STORAGE_FORMS = (
    Form.MODULE_SOURCE,
    Form.NESTED_STORAGE,
    Form.STORAGE_OF_CUDA_TYPE,
    Form.STORAGE_UNTYPED,
)
Maker = Callable[[GraphEditor, Reading], Pass]


def _renamer(
    editor: GraphEditor, renames: Collection[tuple[str, str]]
) -> Callable[[Global], Global]:
    def rename(name: Global) -> Global:
        for old, new in renames:
            if name.module == old or name.module.startswith(old + "."):
                return Global(new + name.module[len(old) :], name.name)
            if (str(name) + ".").startswith(old + ".") and "." in new:
                start = Global.parse(new)
                return Global(start.module, start.name + str(name)[len(old) :])
        return name

    changed = [name for name in editor.graph.pickle.names if rename(name) != name]
    editor.listed += [Change(f"{name} becomes {rename(name)}") for name in changed]
    return rename


def requested(requests: Requests, container: Container) -> Iterator[Maker]:
    """Each works on the result of the one before, so that `--drop` sees a state_dict's keys."""

    def extracting(editor: GraphEditor, reading: Reading) -> Pass:
        work = Pass(container)
        if requests.state_dict:
            work.edits.append(model_weights.replacing_modules(editor, reading.script_weights or {}))
        if requests.salvage:
            work.edits.append(salvage.dropping_lost(editor))
        return work

    if requests.state_dict or requests.salvage:
        yield extracting
    if requests.touches_keys:
        yield lambda editor, _: Pass(container, root=KeyEditor(editor, requests).root)
    if requests.plain:
        yield lambda editor, _: Pass(container, edits=[plain.for_file(editor)])
    if requests.casts:
        yield lambda editor, _: Pass(container, edits=[casts.Caster(editor, dict(requests.casts))])
    if requests.renames:
        yield lambda editor, _: Pass(container, rename=_renamer(editor, requests.renames))


def fixing(editor: GraphEditor, fixes: Collection[Fix], container: Container) -> Pass:
    work, said = Pass(container), []
    renames: dict[Global, Global] = {}
    protocols, added = [], []
    for fix in fixes:
        match fix:
            case kinds.LowerProtocol(highest):
                protocols.append(highest)
            case kinds.PlainOpcodes():
                protocols.append(2)
            case kinds.DecodeStrings():
                work.edits.append(functools.partial(strings.decoding, editor))
                said.append("Python 2 strings become text, or bytes where they are data")
            case kinds.Rename(old, new):
                renames[old] = new
                said.append(f"{old} becomes {new}")
            case kinds.Retag(old_tag, new_tag):
                work.tags[old_tag] = new_tag
                said.append(f"tensors on {old_tag} move to {new_tag}")
            case kinds.SetAttribute(cls, attribute, value):
                added.append(fix)
                said.append(f"each {cls.name} gets {attribute}{f' = {value}' if value else ''}")
            case kinds.SwapBytes():
                work.rebuilds_storages = True
                said.append("tensors become little-endian")
            case kinds.UseEquivalents():
                work.edits.append(functools.partial(making_equivalent, editor))
            case kinds.StoreNumber(number):
                work.root = number
                editor.listed.append(Change(f"the value is stored as the number {number}", ""))
            case kinds.Rewrite(form):
                if form in STORAGE_FORMS:
                    work.rebuilds_storages = True
                elif form == Form.TENSOR_WITH_NEGATIVE_BIT:
                    work.edits.append(tensors.resolved_bits(editor))
                else:
                    work.edits.append(functools.partial(REWRITERS[form], editor))
                said.append(
                    f"values of the form '{form.value}' are stored as the target takes them"
                )
            case kinds.ChangeContainer() | kinds.Repack():
                pass
            case _:
                raise Refusal(f"{type(fix).__name__} doesn't apply to a pickle")
    if protocols:
        work.protocol = min(protocols)
        said.append(f"the pickle is written at protocol {work.protocol}")
    if added:
        work.edits.append(attributes.adding(editor, added))
    if renames:
        work.rename = lambda name: renames.get(name, name)
    editor.listed += map(Change, said)
    return work
