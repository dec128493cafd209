"""What `torch.jit.load` accepts: the constructs of the stored code, and its operators."""

import json
import re

import torch

from .handmade import built, dumps, new, zipped
from .isolation import outcome
from .torch_loading import TRUSTED, saved

MYPY = False
if MYPY:
    from typing import Any, Dict, List

    from . import Table

CLASS = """{header}class Net(Module):
  __parameters__ = []
  training : bool
{member}  def forward(self: __torch__.Net,
    x: Tensor) -> Tensor:
{statement}    return torch.neg(x)
"""
HEADER = "op_version_set = 1\n"
NAMESPACES = ("aten", "prim", "quantized")


def archive(header=HEADER, member="", statement="", state=None):
    # type: (str, str, str, Any) -> bytes
    source = CLASS.format(header=header, member=member, statement=statement)
    value = built(new("__torch__.Net"), dict(state or {}, training=True))
    return zipped(
        [
            ("archive/version", b"1\n"),
            ("archive/data.pkl", dumps(value)),
            ("archive/code/__torch__.py", source.encode("ascii")),
            ("archive/constants.pkl", dumps(())),
        ]
    )


def json_archive(**tensor_fields):
    # type: (**Any) -> bytes
    """The form that came before `data.pkl`: the model is described by `model.json`."""
    source = (
        "op_version_set = 0\ndef forward(self,\n    x: Tensor) -> Tensor:\n  return torch.neg(x)\n"
    )
    stored = dict(
        tensor_fields, dataType="FLOAT", data={"key": "tensors/0"}, device="cpu", offset="0"
    )
    module = {"name": "archive", "torchscriptArena": {"key": "code/archive.py"}}
    model = {"mainModule": module, "tensors": [stored]}
    return zipped(
        [
            ("archive/version", b"1\n"),
            ("archive/code/archive.py", source.encode("ascii")),
            ("archive/tensors/0", b"\0" * 4),
            ("archive/model.json", json.dumps(model).encode("ascii")),
        ]
    )


def runs(module):
    # type: (Any) -> Any
    return module.eval()(torch.ones(1)).item() == -1


def language():
    # type: () -> Dict[str, str]
    files = {
        "data.pkl": archive(),
        "no op_version_set": archive(header=""),
        "__buffers__": archive(member="  __buffers__ = []\n"),
        "__annotations__": archive(
            member='  __annotations__ = []\n  __annotations__["0"] = int\n', state={"0": 1}
        ),
        "Final": archive(member="  size : Final[int] = 2\n"),
        "NoneType": archive(member="  hook : NoneType\n", state={"hook": None}),
        "Union": archive(statement="    y = annotate(Union[int, str], 1)\n"),
        "Any": archive(statement="    y = annotate(List[Any], [])\n"),
        "complex": archive(statement="    y = annotate(List[complex], [])\n"),
        "unchecked_cast": archive(statement="    y = unchecked_cast(Tensor, x)\n"),
        "uninitialized": archive(statement="    y = uninitialized(Tensor)\n"),
        "model.json": json_archive(),
        "model.json isQuantized": json_archive(isQuantized=False),
    }
    table = {}
    for key, content in files.items():
        with saved(content) as path:
            table[key] = outcome(lambda: getattr(torch.jit, "load")(path), runs)  # noqa: B009
    with saved(archive()) as path:
        table["through torch.load"] = outcome(lambda: torch.load(path, **TRUSTED), runs)
    return table


def overload(schema):
    # type: (Any) -> str
    """`LEAST-MOST` positional arguments, then the names of the keyword-only ones."""
    text = re.sub(
        r"\([^()]*\)|\[[^\[\]]*\]", "", str(schema).split("(", 1)[1].rsplit(") -> ", 1)[0]
    )
    text = re.sub(r"\([^()]*\)|\"[^\"]*\"", "", text)
    positional, _, keywords = text.partition("*")
    arguments = [part for part in positional.split(",") if part.strip()]
    open_ended = "..." in positional
    least = sum("=" not in part and "..." not in part for part in arguments)
    names = [part.split("=")[0].split()[-1] for part in keywords.split(",") if part.strip()]
    return " ".join(["{}-{}".format(least, "" if open_ended else len(arguments))] + names)


def operators():
    # type: () -> Table
    shapes = {}  # type: Dict[str, List[str]]
    for schema in getattr(torch._C, "_jit_get_all_schemas", list)():
        shape = overload(schema)
        if not shape.endswith(" out"):
            shapes.setdefault(schema.name, []).append(shape)
    table = {}  # type: Table
    for operator, found in shapes.items():
        namespace, _, short = operator.partition("::")
        if namespace in NAMESPACES:
            table.setdefault(namespace, {})[short] = "; ".join(sorted(set(found)))
    return table
