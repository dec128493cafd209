"""Makes and compares folders of files, and lets a chosen write fail."""

import contextlib
import errno
import io
import json
import os
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
import torch

WEIGHTS = {"w": torch.arange(3.0)}


def _can_link():
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        os.symlink(folder, os.path.join(folder, "link"))
        return os.path.islink(os.path.join(folder, "link"))
    return False


CAN_LINK = _can_link()
NO_LINKS = "Wine, and Windows without a privilege, make no symbolic links"
needs_links = pytest.mark.skipif(not CAN_LINK, reason=NO_LINKS)
needs_posix = pytest.mark.skipif(
    os.name == "nt", reason="Windows has no such signals, pipes or modes"
)


def saved(value, **options):
    stream = io.BytesIO()
    torch.save(value, stream, **options)
    return stream.getvalue()


def legacy(value):
    return saved(value, _use_new_zipfile_serialization=False)


def put(path, content=WEIGHTS):
    """Writes bytes or text as they are, and any other value as torch saves it."""
    if isinstance(content, str):
        content = content.encode()
    data = content if isinstance(content, bytes) else saved(content)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return data


def members_of(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, method=zipfile.ZIP_STORED, comment=b""):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.comment = comment
        for name, data in members.items():
            member = zipfile.ZipInfo()
            member.filename = name  # the constructor would change backslashes on Windows
            archive.writestr(member, data, method)
    return stream.getvalue()


def tarred(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def model_folder(folder, *shards):
    """With one dict of tensors it has one file of weights, and with several an index."""
    put(f"{folder}/config.json", "{}")
    if len(shards) < 2:
        put(f"{folder}/pytorch_model.bin", shards[0] if shards else WEIGHTS)
        return
    homes, size = {}, 0
    for number, shard in enumerate(shards, 1):
        name = f"pytorch_model-{number:05}-of-{len(shards):05}.bin"
        put(f"{folder}/{name}", shard)
        homes |= dict.fromkeys(shard, name)
        size += sum(tensor.nbytes for tensor in shard.values())
    index = {"metadata": {"total_size": size}, "weight_map": homes}
    put(f"{folder}/pytorch_model.bin.index.json", json.dumps(index))


def snapshot(top="."):
    """By relative path: a file's bytes, a link's target as text, or None for a folder."""
    found = {}
    for parent, folders, names in os.walk(top):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink():
                content = os.readlink(path)
            else:
                content = path.read_bytes() if path.is_file() else None
            found[path.relative_to(top).as_posix()] = content
    return found


class Killed(BaseException):
    """Stands for the end of the process: no write succeeds after it."""


class _Writes:
    """Counts the calls that change something under a folder, whichever function makes them."""

    EVENTS = ("os.rename", "os.link", "os.symlink", "os.mkdir", "os.remove", "os.rmdir")
    top, left, error = None, 0, None

    def audit(self, event, arguments):
        if self.top is None:
            return
        if event == "open":
            if not arguments[2] & (os.O_WRONLY | os.O_RDWR):
                return
        elif event not in self.EVENTS:
            return
        path = arguments[1 if event in ("os.symlink", "os.link") else 0]
        if not isinstance(path, int) and os.path.abspath(path).startswith(self.top):
            self.step()

    def step(self):
        self.left -= 1
        if self.left == 0:
            raise self.error
        if self.left < 0 and isinstance(self.error, Killed):
            raise OSError(errno.EROFS, "the process is dead")


_writes = _Writes()
sys.addaudithook(_writes.audit)
FAILURES = {
    "full disk": lambda: OSError(errno.ENOSPC, "No space left on device"),
    "interrupt": KeyboardInterrupt,
    "kill": Killed,
}


@contextlib.contextmanager
def failing(number, failure):
    """Lets the write of this number fail. Gives a function that says whether it came to that."""
    _writes.top, _writes.left, _writes.error = os.getcwd(), number, FAILURES[failure]()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "fsync", lambda descriptor: _writes.step())
            with contextlib.suppress(KeyboardInterrupt, Killed):
                yield lambda: _writes.left <= 0
    finally:
        _writes.top = None
