"""Which attributes each `torch.nn` class needs, found by taking them away one at a time.

A class's section has one row per attribute, as JSON:

    default   the value that the constructor's default gives, if the attribute is a setting
    needed    `load` or `use`: when a module without it raises
    when      the settings under which it is needed, if it is not needed by default
    unless    the settings under which it is not needed after all

and one row per choice in CHOICES, such as `padding='same'`: `ok`, `ignored` or `fails`.
"""

import copy
import inspect
import json

import torch
from torch import nn

from .isolation import isolated

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterator, List, Optional, Tuple

    from . import Table

ARGUMENTS = [(), (4,), (4, 4), (4, 4, 1), (2,), (2, 4), (4, 4, 4), (1, 0.5), (1, (2, 2))]
CHOICES = [
    ("padding_mode", "reflect", {"padding": 1}),
    ("padding_mode", "replicate", {"padding": 1}),
    ("padding_mode", "circular", {"padding": 2}),
    ("padding", "same", {}),
    ("padding", "valid", {}),
    ("mode", "bicubic", {}),
    ("mode", "nearest-exact", {}),
]  # type: List[Tuple[str, str, Dict[str, int]]]
REGISTRIES = ("_parameters", "_buffers", "_modules")


class Custom(nn.Module):  # type: ignore[misc]
    """Stands for every subclass of Module that a user writes."""

    def __init__(self, buffers=False):
        # type: (bool) -> None
        super(Custom, self).__init__()
        self.weight = nn.Parameter(torch.ones(1))
        if buffers:
            self.register_buffer("steps", torch.ones(1))

    def forward(self, x):
        # type: (Any) -> Any
        return x * self.weight


def candidates(name):
    # type: (str) -> List[Tuple[Any, ...]]
    if name in ("TransformerEncoder", "TransformerDecoder"):
        return [(getattr(nn, name + "Layer")(4, 2, 8), 1)]
    special = {
        "Transformer": (4, 2, 1, 1, 8),
        "TransformerEncoderLayer": (4, 2, 8),
        "TransformerDecoderLayer": (4, 2, 8),
        "MultiheadAttention": (4, 2),
        "Upsample": (None, 2),
        "UpsamplingBilinear2d": (None, 2),
        "UpsamplingNearest2d": (None, 2),
        "Unflatten": (1, (2, 2)),
        "Sequential": (Custom(),),
        "DataParallel": (Custom(),),
        "ModuleList": ([Custom()],),
        "ModuleDict": ({"a": Custom()},),
        "ParameterList": ([nn.Parameter(torch.ones(1))],),
        "ParameterDict": ({"a": nn.Parameter(torch.ones(1))},),
    }  # type: Dict[str, Tuple[Any, ...]]
    return [special[name]] if name in special else list(ARGUMENTS)


def batches():
    # type: () -> Iterator[Optional[Tuple[Any, ...]]]
    flat, row, image, volume = (torch.rand((2,) + (4,) * n) for n in (1, 2, 3, 4))
    labels = torch.tensor([0, 1])
    for batch in (image, row, volume, flat):
        yield (batch,)
    for several in ((row, row), (row, row, row), (flat, labels), (flat, flat), (flat, flat, flat)):
        yield several
    yield (torch.tensor([[0, 1], [1, 0]]),)
    yield None


def use(module, batch):
    # type: (Any, Optional[Tuple[Any, ...]]) -> Any
    """What people do with a model. Returns its output in eval mode."""
    module.load_state_dict(module.state_dict())
    module.to("cpu")
    if batch is None:
        return list(module) if hasattr(module, "__len__") else None
    module.train()(*[part.clone() for part in batch])
    module.eval()(*[part.clone() for part in batch])
    with torch.no_grad():
        return module(*[part.clone() for part in batch])


def example(cls):
    # type: (Any) -> Optional[Tuple[Tuple[Any, ...], Optional[Tuple[Any, ...]]]]
    for batch in batches():
        for arguments in candidates(cls.__name__):
            try:
                use(cls(*arguments), batch)
            except Exception:
                continue
            return arguments, batch
    return None


def settings(cls, given):
    # type: (Any, int) -> Dict[str, Any]
    """The constructor's optional parameters beyond the first `given`, with their defaults."""
    for base in cls.__mro__[:-1]:
        function = vars(base).get("__init__")
        if inspect.isfunction(function) and function.__defaults__:
            names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
            defaults = dict(zip(reversed(names), reversed(function.__defaults__)))
            defaults.update(getattr(function, "__kwdefaults__", None) or {})
            return {name: defaults[name] for name in defaults if name not in names[:given]}
    return {}


def literal(value):
    # type: (Any) -> Optional[str]
    if value is None or isinstance(value, (bool, int, float, str, tuple)):
        return repr(value)
    return "<{}>".format(value.__name__) if inspect.isroutine(value) else None


def state_of(module):
    # type: (Any) -> Dict[str, Any]
    return dict(module.__reduce_ex__(2)[2])


def need(module, attribute, batch):
    # type: (Any, str, Optional[Tuple[Any, ...]]) -> Optional[str]
    state = {k: copy.copy(v) if k in REGISTRIES else v for k, v in state_of(module).items()}
    for holder in [state] + [state[registry] for registry in REGISTRIES]:
        holder.pop(attribute, None)
    revived = object.__new__(type(module))
    try:
        revived.__setstate__(state)
    except Exception:
        return "load"
    try:
        use(revived, batch)
    except Exception:
        return "use"
    return None


def needs(module, batch):
    # type: (Any, Optional[Tuple[Any, ...]]) -> Dict[str, Optional[str]]
    state = state_of(module)
    names = [name for name in state if name not in REGISTRIES]
    for registry in REGISTRIES:
        names += [name for name, value in state[registry].items() if value is None]
    return {name: need(module, name, batch) for name in names}


def seeded(cls, arguments, batch, **options):
    # type: (Any, Tuple[Any, ...], Optional[Tuple[Any, ...]], **Any) -> Tuple[Any, Any]
    torch.manual_seed(0)
    module = cls(*arguments, **options)
    return module, use(module, batch)


def section(cls):
    # type: (Any) -> Dict[str, str]
    found = example(cls)
    if found is None:
        return {".": "unmeasured"}
    arguments, batch = found
    module, defaults = cls(*arguments), settings(cls, len(arguments))
    rows, table = {}, {".": "measured"}  # type: Dict[str, Dict[str, Any]], Dict[str, str]
    for attribute, needed in needs(module, batch).items():
        rows[attribute] = {"needed": needed} if needed else {}
        if attribute in defaults and literal(getattr(module, attribute)):
            rows[attribute]["default"] = literal(getattr(module, attribute))

    flips = [
        (name, not value, {}) for name, value in sorted(defaults.items()) if isinstance(value, bool)
    ]  # type: List[Tuple[str, Any, Dict[str, int]]]
    for name, value, others in flips + [choice for choice in CHOICES if choice[0] in defaults]:
        label = "{}={!r}".format(name, value)
        try:
            variant, output = seeded(cls, arguments, batch, **dict(others, **{name: value}))
        except Exception:
            if not isinstance(value, bool):
                table[label] = "fails"
            continue
        if not isinstance(value, bool):
            ignored = others and torch.equal(output, seeded(cls, arguments, batch, **others)[1])
            table[label] = "ignored" if ignored else "ok"
        for attribute, needed in needs(variant, batch).items():
            row = rows.setdefault(attribute, {})
            always = "needed" in row and "when" not in row
            if needed and not always:
                row.setdefault("needed", needed)
                row.setdefault("when", []).append(label)
            elif always and not needed:
                row.setdefault("unless", []).append(label)

    inherited = set() if cls is Custom else set(vars(Custom()))
    for attribute, row in rows.items():
        if row or attribute not in inherited:
            table[attribute] = json.dumps(row, sort_keys=True)
    return table


def measure():
    # type: () -> Table
    table = {"torch.nn.modules.module.Module": section(Custom)}
    for cls in vars(nn).values():
        if inspect.isclass(cls) and issubclass(cls, nn.Module) and cls is not nn.Module:
            measured = isolated(lambda: section(cls), {".": "unmeasured"})  # noqa: B023
            table[cls.__module__ + "." + cls.__name__] = measured
    return table
