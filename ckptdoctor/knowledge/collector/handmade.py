"""Pickles and containers put together by hand, so that any release can be shown any form."""

import io
import pickle
import struct
import tarfile
import zipfile

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Sequence, Tuple

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Raw(object):
    """Opcodes that are ready to be written."""

    def __init__(self, code):
        # type: (bytes) -> None
        self.code = code


def code(value):
    # type: (Any) -> bytes
    if isinstance(value, Raw):
        return value.code
    if isinstance(value, tuple):
        return b"(" + b"".join(code(item) for item in value) + b"t"
    if isinstance(value, list):
        return b"](" + b"".join(code(item) for item in value) + b"e"
    if isinstance(value, dict):
        return b"}(" + b"".join(code(key) + code(item) for key, item in value.items()) + b"u"
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value)) + value.encode("ascii")
    return pickle.dumps(value, 2)[2:-1]


def dumps(value):
    # type: (Any) -> bytes
    return b"\x80\x02" + code(value) + b"."


def name(path):
    # type: (str) -> Raw
    return Raw("c{}\n{}\n".format(*path.rsplit(".", 1)).encode("ascii"))


def call(path, *arguments):
    # type: (str, *Any) -> Raw
    return Raw(name(path).code + code(arguments) + b"R")


def new(path, *arguments):
    # type: (str, *Any) -> Raw
    return Raw(name(path).code + code(arguments) + b"\x81")


def built(instance, state):
    # type: (Raw, Any) -> Raw
    return Raw(instance.code + code(state) + b"b")


def zipped(members, method=zipfile.ZIP_STORED):
    # type: (Sequence[Tuple[str, bytes]], int) -> bytes
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for member, content in members:
            archive.writestr(member, content)
    return stream.getvalue()


class Checkpoint(object):
    """Collects the storages of one value, and writes it in the zip or the legacy container."""

    def __init__(self, legacy):
        # type: (bool) -> None
        self.legacy = legacy
        self.storages = []  # type: List[Tuple[int, bytes]]

    def storage(self, kind, count, data, device="cpu", view=None):
        # type: (str, int, bytes, str, Any) -> Raw
        identity = ("storage", name(kind), str(len(self.storages)), device, count)
        self.storages.append((count, data))
        return Raw(code(identity + ((view,) if self.legacy else ())) + b"Q")

    def floats(self, values, **options):
        # type: (Sequence[float], **Any) -> Raw
        data = struct.pack("<{}f".format(len(values)), *values)
        return self.storage("torch.FloatStorage", len(values), data, **options)

    def numbers(self, kind, letter, values, shape):
        # type: (str, str, Sequence[float], Tuple[int, ...]) -> Raw
        data = struct.pack("<{}{}".format(len(values), letter), *values)
        return tensor(self.storage("torch." + kind + "Storage", len(values), data), shape)

    def members(self, value, version=2, folders=("data", "tensors")):
        # type: (Any, int, Sequence[str]) -> List[Tuple[str, bytes]]
        members = [("archive/data.pkl", dumps(value))]
        for folder in folders:
            for key, (_, data) in enumerate(self.storages):
                members.append(("archive/{}/{}".format(folder, key), data))
        return members + [("archive/version", "{}\n".format(version).encode("ascii"))]

    def write(self, value):
        # type: (Any) -> bytes
        if not self.legacy:
            return zipped(self.members(value))
        system = {"protocol_version": 1001, "little_endian": True}
        keys = [str(key) for key in range(len(self.storages))]
        pickles = b"".join(dumps(part) for part in (LEGACY_MAGIC, 1001, system, value, keys))
        return pickles + b"".join(struct.pack("<q", n) + data for n, data in self.storages)


def tensor_arguments(storage, shape):
    # type: (Raw, Tuple[int, ...]) -> Tuple[Any, ...]
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return storage, 0, shape, tuple(strides), False, call("collections.OrderedDict")


def tensor(storage, shape, *extra):
    # type: (Raw, Tuple[int, ...], *Any) -> Raw
    return call("torch._utils._rebuild_tensor_v2", *(tensor_arguments(storage, shape) + extra))


def early_tar(values):
    # type: (Sequence[float]) -> bytes
    """One vector in the tar format of torch 0.1."""
    count = len(values)
    storage = struct.pack("<q{}f".format(count), count, *values)
    members = {
        "sys_info": dumps({"protocol_version": 1000, "little_endian": True}),
        "pickle": dumps(Raw(code("2") + b"Q")),
        "storages": dumps(1) + dumps((1, "cpu", name("torch.FloatStorage"))) + storage + dumps([]),
        "tensors": dumps(1)
        + dumps((2, 1, name("torch.FloatTensor")))
        + struct.pack("<4q", 1, count, 1, 0),
    }  # type: Dict[str, bytes]
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for member, content in sorted(members.items()):
            header = tarfile.TarInfo(member)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return stream.getvalue()
