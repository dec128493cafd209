"""What `torch.load` accepts: containers, forms of values, devices, and `weights_only`."""

import contextlib
import io
import os
import pickle
import re
import shutil
import struct
import sys
import tempfile
import zipfile

import torch

from . import torch_values
from .handmade import Checkpoint, Raw, built, call, early_tar, name, new, zipped
from .isolation import outcome
from .torch_values import VALUES, has_values, vector

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict, Iterator, List

    from . import Table

NEWEST_ARCHIVE_TRIED = 16
HAS_WEIGHTS_ONLY = "weights_only" in torch.load.__code__.co_varnames
TRUSTED = {"weights_only": False} if HAS_WEIGHTS_ONLY else {}  # type: Dict[str, Any]


class Plain(object):
    pass


class Slotted(object):
    __slots__ = ("a",)


Mapping = type("Mapping", (dict,), {"__module__": __name__})
Sequence = type("Sequence", (list,), {"__module__": __name__})


@contextlib.contextmanager
def saved(content, suffix=".pt"):
    # type: (bytes, str) -> Iterator[str]
    folder = tempfile.mkdtemp()
    try:
        path = os.path.join(folder, "file" + suffix)
        with open(path, "wb") as stream:
            stream.write(content)
        yield path
    finally:
        shutil.rmtree(folder)


def attempt(content, check=has_values, suffix=".pt", prepare=lambda: None, options=TRUSTED):
    # type: (bytes, Callable[[Any], Any], str, Callable[[], Any], Dict[str, Any]) -> str
    def load():
        # type: () -> Any
        prepare()
        return torch.load(path, **options)

    with saved(content, suffix) as path:
        return outcome(load, check)


def anything(value):
    # type: (Any) -> bool
    return True


def legacy(value):
    # type: (Any) -> bytes
    return Checkpoint(True).write(value)


def containers():
    # type: () -> Dict[str, str]
    file = Checkpoint(False)
    value = vector(file)
    members = file.members(value)
    swapped = [
        (member, struct.pack(">2f", *VALUES) if member.endswith("/0") else content)
        for member, content in members
    ]
    files = {
        "zip storages under data": zipped(file.members(value, folders=["data"])),
        "zip storages under tensors": zipped(file.members(value, folders=["tensors"])),
        "zip version under .data": zipped(members[:-1] + [("archive/.data/version", b"2\n")]),
        "zip without version": zipped(members[:-1]),
        "zip deflated": zipped(members, zipfile.ZIP_DEFLATED),
        "zip with stray member": zipped(members + [("other/file", b"x")]),
        "zip with folder entry": zipped([("archive/", b"")] + members),
        "zip big-endian": zipped(swapped + [("archive/byteorder", b"big")]),
        "tar": early_tar(VALUES),
    }
    for version in range(NEWEST_ARCHIVE_TRIED + 1):
        files["zip version {}".format(version)] = zipped(file.members(value, version))
    table = {key: attempt(content) for key, content in files.items()}
    table["python 2 text"] = attempt(legacy(Raw(b"U\x02\xc3\xa9")), anything)
    table["plain pickle"] = attempt(pickle.dumps({}, 2), anything)
    header = struct.pack("<Q", 8) + b"{}      "
    result = attempt(header, anything, ".safetensors")
    table["safetensors by suffix"] = "ok" if "install safetensors" in result else result[:5]
    return table


def writer():
    # type: () -> Dict[str, str]
    """What `torch.save` writes, which is evidence of the release that wrote a file."""
    table = {}
    for key, options in (("default", {}), ("zip", {"_use_new_zipfile_serialization": True})):
        stream = io.BytesIO()
        try:
            getattr(torch, "save")(torch.ones(1), stream, **options)  # noqa: B009
        except TypeError:
            continue
        if stream.getvalue()[:2] != b"PK":
            table[key] = "legacy"
            continue
        table[key] = "zip"
        with zipfile.ZipFile(stream) as archive:
            for member in archive.namelist():
                short = re.sub(r"/\d+$", "/", member.split("/", 1)[1])
                number = short.endswith("version")
                table["member " + short] = (
                    archive.read(member).decode().strip() if number else "yes"
                )
    return table


def devices():
    # type: () -> Dict[str, str]
    table = {}
    for device in torch_values.DEVICES:
        file = Checkpoint(True)
        content = file.write(vector(file, device=device if device == "meta" else device + ":0"))
        table["tag " + device] = attempt(content, anything)
        table["tag {} mapped".format(device)] = attempt(
            content, options=dict(TRUSTED, map_location="cpu")
        )
        table["object " + device] = attempt(legacy(call("torch.device", device)), anything)[:5]
    array = call("numpy.array", VALUES)
    for function in ("_rebuild_xla_tensor", "_rebuild_device_tensor_from_numpy"):
        value = call("torch._utils." + function, array, name("torch.float32"), "xla:0", False)
        table[function + " mapped"] = attempt(
            legacy(value), options=dict(TRUSTED, map_location="cpu")
        )
    return table


def restricted(value, allow=(), is_legacy=False):
    # type: (Any, Any, bool) -> str
    def prepare():
        # type: () -> None
        if allow:
            torch.serialization.add_safe_globals(list(allow))

    content = Checkpoint(is_legacy).write(value)
    return attempt(content, anything, prepare=prepare, options={"weights_only": True})


def forced(variable):
    # type: (str) -> Callable[[], None]
    return lambda: os.environ.update({variable: "1"})


def weights_only():
    # type: () -> Dict[str, str]
    if not HAS_WEIGHTS_ONLY:
        return {}
    here = __name__ + "."
    custom = legacy(new(here + "Plain"))
    default = attempt(custom, anything, options={})
    on = attempt(custom, anything, prepare=forced("TORCH_FORCE_WEIGHTS_ONLY_LOAD"))
    off = attempt(custom, anything, prepare=forced("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"), options={})
    fill = b"(K\x01K\x02"
    return {
        "default": "off" if default == "ok" else "on",
        "forced on by variable": "no" if on == "ok" else "yes",
        "forced off by variable": "yes" if off == "ok" else "no",
        "tar": attempt(early_tar(VALUES), options={"weights_only": True}),
        "python 2 names": restricted(call("__builtin__.set", [1]), [set])[:5],
        "new of a default name": restricted(new("torch.Size", (1,))),
        "build of a default name": restricted(built(call("collections.Counter"), {"a": 1})),
        "new and build of an allowed class": restricted(
            built(new(here + "Plain"), {"a": 1}), [Plain]
        ),
        "build of slots": restricted(built(new(here + "Slotted"), (None, {"a": 1})), [Slotted]),
        "items of an allowed class": restricted(
            Raw(new(here + "Mapping").code + fill + b"u"), [Mapping]
        ),
        "appends to an allowed class": restricted(
            Raw(new(here + "Sequence").code + fill + b"e"), [Sequence]
        ),
        "allowed under another name": restricted(new("other.Name"), [(Plain, "other.Name")]),
        "allowed name in os": restricted(name("os.PathLike"), [getattr(os, "PathLike")]),  # noqa: B009
    }


def allowed_names():
    # type: () -> List[str]
    unpickler = sys.modules.get("torch._weights_only_unpickler")
    if unpickler is None:
        return []
    added = getattr(unpickler, "_get_user_allowed_globals", dict)()  # type: Any
    return list(unpickler._get_allowed_globals()) + list(added)


def allowed_opcodes():
    # type: () -> Dict[str, str]
    unpickler = sys.modules.get("torch._weights_only_unpickler")
    if unpickler is None:
        return {}
    table = {}
    for opcode, byte in vars(pickle).items():
        if opcode.isupper() and isinstance(byte, bytes) and len(byte) == 1:
            try:
                unpickler.load(io.BytesIO(byte))
            except Exception as error:
                if "Unsupported operand" in str(error):
                    continue
            table[opcode] = "yes"
    return table


def measure():
    # type: () -> Table
    torch.set_num_threads(1)
    table = {
        "containers": containers(),
        "writer": writer(),
        "devices": devices(),
        "weights_only": weights_only(),
        "weights_only names": dict.fromkeys(allowed_names(), "yes"),
        "weights_only opcodes": allowed_opcodes(),
    }
    reads_zip = table["containers"]["zip version 2"] == "ok"
    for container in ["legacy"] + ["zip"] * reads_zip:
        section = table["values in " + container] = {}
        for key, (make, check) in torch_values.forms().items():
            if key != "storage view" or container == "legacy":
                file = Checkpoint(container == "legacy")
                section[key] = attempt(file.write(make(file)), check)
    return table
