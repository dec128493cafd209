"""Which attributes the reader's code uses, and a file's objects lack."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from ckptdoctor.environments import attribute_use
from ckptdoctor.environments.class_source import Member
from ckptdoctor.environments.tracing.calls import Tracer
from ckptdoctor.environments.tracing.expressions import TooLong
from ckptdoctor.environments.tracing.saved_model import CONSTRUCTORS, ClassFacts, SavedModel
from ckptdoctor.environments.tracing.values import SOMETHING, Arguments, Frame
from ckptdoctor.model.facts import Global, Held, OwnMethod, SavedValue
from ckptdoctor.model.syntax import dotted

OWN_PICKLING = ("__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
ADDING_PARTS = ("add_module", "register_module", "register_parameter", "__setattr__")
REPARAMETRIZED = ("_orig", "_g", "_v")


class Gap(NamedTuple):
    position: int  # of the object, in the model's list
    attribute: str
    is_certain: bool  # False: whether it is read depends on the call, or can't be told
    is_saved: bool = False  # but as a layer of another kind than the code takes it for


def _usual_arguments(forward: Member) -> Arguments:
    """The required ones, or else the first."""
    if not isinstance(forward.node, ast.FunctionDef):
        return Arguments()
    parameters = forward.node.args
    required = len(parameters.posonlyargs + parameters.args) - len(parameters.defaults) - 1
    return Arguments((SOMETHING,) * max(required, 1))


def _start(is_certain: bool) -> Frame:
    return Frame(Member(Global("", ""), ast.Pass()), {}, is_certain)


def _call_as_usual(model: SavedModel, tracer: Tracer) -> None:
    inner = {v.index for values in model.values for v in values.values() if type(v) is Held}
    for index, saved in enumerate(model.objects):
        if saved.layers is not None and index not in inner:
            cls = model.class_of(index)
            forward = cls.source.member("forward") if cls else None
            given = _usual_arguments(forward) if forward else Arguments()
            tracer.invoke(Held(index), given, _start(True))


def _call_each_with_anything(model: SavedModel, tracer: Tracer) -> None:
    """A module is taken to be called, unless only a call with other arguments has reached it."""
    tracer.is_usual_call, usually_called = False, set(tracer.called)
    for index in reversed(range(len(model.objects))):
        if model.objects[index].layers is not None:
            is_certain = index in usually_called or index not in tracer.called
            tracer.invoke(Held(index), Arguments(has_others=True), _start(is_certain))


def _in_models(model: SavedModel) -> Iterator[Gap]:
    tracer, usual, is_complete = Tracer(model), {}, True
    tracer.loose_reads.update(_mentioned_by_decorators(model))
    try:
        _call_as_usual(model, tracer)
        usual = dict(tracer.misses)
        _call_each_with_anything(model, tracer)
    except (TooLong, RecursionError):
        is_complete = False
    for (index, name), is_certain in tracer.misses.items():
        cls = model.classes[model.objects[index].cls]
        if cls.expects(name):
            yield Gap(index, name, is_certain and not cls.may_supply_any)
        elif usual.get((index, name)) and not cls.may_supply_any and not cls.may_inherit(name):
            yield Gap(index, name, False)
    yield from (Gap(index, name, True, is_saved=True) for index, name in tracer.misuses)
    for index, saved in enumerate(model.objects):
        lacking = [name for name in model.lacking(index) if (index, name) not in tracer.misses]
        is_fused = isinstance(model.values[index].get("forward"), OwnMethod)  # and lost layers
        if lacking and saved.is_in_model and not is_fused:
            cls = model.classes[saved.cls]
            if is_complete:
                lacking = sorted(_out_of_sight(cls, tracer, index).intersection(lacking))
            yield from (Gap(index, name, False) for name in lacking)


def _out_of_sight(cls: ClassFacts, tracer: Tracer, index: int) -> set[str]:
    """What code that was not followed may read, such as the public names of what it is handed."""
    names = set(tracer.loose_reads)
    if index in tracer.handed_on:
        own = (*cls.assignments, *_methods(cls))
        names |= {name for name in own if not name.startswith("_")}
    properties = (
        name for name in names if (found := cls.source.member(name)) and found.is_property
    )
    names.update(attribute_use.read_by(cls.source, *properties))
    return {name for name in names if (index, name) not in tracer.optional}


def _methods(cls: ClassFacts) -> list[str]:
    bodies = (node.body for node in cls.source.nodes if isinstance(node, ast.ClassDef))
    return [node.name for body in bodies for node in body if isinstance(node, ast.FunctionDef)]


def _mentioned_by_decorators(model: SavedModel) -> Iterator[str]:
    """A class's decorator may replace its `forward`."""
    for cls in model.classes.values():
        name, node = cls.source.lineage[0]
        for each in getattr(node, "decorator_list", ()):
            spelled = dotted(each.func if isinstance(each, ast.Call) else each)
            definition = model.resolve(Global(name.module, spelled or "?")).definition
            if definition and definition.node:
                yield from attribute_use.mentioned_in(definition.node)


def _in_other_objects(model: SavedModel) -> Iterator[Gap]:
    """What is called on such an object is not known, but every use goes through `__getattr__`."""
    for index, saved in enumerate(model.objects):
        cls = model.class_of(index)
        if saved.is_in_model or cls is None or not cls.source.member("__init__"):
            continue
        for name in model.lacking(index):
            if attribute_use.read_by(cls.source, "__getattr__").get(name):
                yield Gap(index, name, True)
            elif not any(map(cls.source.member, OWN_PICKLING)):
                methods = (method for method in _methods(cls) if method not in CONSTRUCTORS)
                if name in attribute_use.read_by(cls.source, *methods):
                    yield Gap(index, name, False)


def find_gaps(model: SavedModel) -> list[Gap]:
    """The certain ones come first, in the order in which a call would meet them."""
    gaps = [*_in_models(model), *_in_other_objects(model)]
    return sorted(gaps, key=lambda gap: not gap.is_certain)


def _names_each_part(cls: ClassFacts) -> bool:
    """Whether its source spells out every layer and parameter that it can use."""
    if [base.name.rpartition(".")[2] for base in cls.source.unread_bases] != ["Module"]:
        return False
    for node in (inner for each in cls.source.nodes for inner in ast.walk(each)):
        match node:
            case ast.Call(ast.Name("setattr"), [ast.Name("self"), name, _]):
                pass
            case ast.Call(ast.Attribute(_, function), [name, *_]) if function in ADDING_PARTS:
                pass
            case _:
                continue
        if not isinstance(name, ast.Constant):
            return False
    return True


def unused_weights(model: SavedModel, is_of_another_release: bool) -> Iterator[tuple[Global, str]]:
    """Layers and parameters that a library's class doesn't know.

    People add layers of their own to a library's model. So those of the outermost module count only
    if something else shows that another release saved it.
    """
    holders: dict[int, ClassFacts] = {}
    for index, values in enumerate(model.values):
        if cls := model.class_of(index):
            holders |= dict.fromkeys(_parts(model, values), cls)
    for index, saved in enumerate(model.objects):
        cls, holder = model.class_of(index), holders.get(index)
        is_inner = holder and holder.source.name.package == saved.cls.package
        if cls is None or not (is_inner or is_of_another_release):
            continue
        for name in saved.weights:
            # Pruning and weight normalisation keep `weight` as `weight_orig` or `weight_v`.
            spellings = {name, name.rpartition("_")[0]} if name.endswith(REPARAMETRIZED) else {name}
            if spellings & cls.mentioned or (holder and spellings & holder.mentioned):
                continue
            if model.is_installed(saved.cls) and _names_each_part(cls):
                yield saved.cls, name


def _parts(model: SavedModel, values: dict[str, SavedValue]) -> Iterator[int]:
    """The objects among some attributes, and those in torch's containers among them."""
    pending = [value.index for value in values.values() if type(value) is Held]
    seen = set(pending)
    while pending:
        yield (index := pending.pop())
        if model.class_of(index) is None:
            inner = {value.index for value in model.values[index].values() if type(value) is Held}
            pending += inner - seen
            seen |= inner
