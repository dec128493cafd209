"""The private cache of converted copies that `fix=True` loads from."""

import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import List, Optional, Sequence

from ckptdoctor import __version__
from ckptdoctor.runtime import doctor
from ckptdoctor.runtime.errors import CheckpointError
from ckptdoctor.runtime.own_cache import CACHE_VARIABLE, own_cache
from ckptdoctor.runtime.process_locks import locked
from ckptdoctor.runtime.wording import printable

_EDGE = 1 << 16


def _folder() -> Path:
    folder = own_cache() / "fixed"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        # Whoever can write a pickle here can run code in this process.
        status = folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise CheckpointError(
                f"others can write to {printable(folder)}; set {CACHE_VARIABLE} to a private folder"
            )
    return folder


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def state_of(path: str) -> str:
    """Changes when the file does. Its edges count too, because a clock's ticks can be coarse."""
    with open(path, "rb") as stream:
        status = os.fstat(stream.fileno())
        edges = hashlib.sha256(stream.read(_EDGE))
        stream.seek(max(0, status.st_size - _EDGE))
        edges.update(stream.read(_EDGE))
    times = status.st_mtime_ns, status.st_ctime_ns
    return _digest(status.st_ino, status.st_size, times, edges.hexdigest())


def _content_hash(path: str) -> str:
    content = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            content.update(chunk)
    return content.hexdigest()[:24]


def converted_copy(
    path: str, flags: List[str], temporary: bool = False, changes: Sequence[str] = ()
) -> Optional[str]:
    """A copy that loads by the call that `flags` describe, or None if the file needs none.

    A `temporary` file is known by its content. `changes` are flags of `convert` that the call
    needs in any case. Raises CheckpointError if the file can't be converted.
    """
    identity = _content_hash(path) if temporary else os.path.realpath(path)
    libraries = [getattr(sys.modules.get(name), "__version__", "") for name in ("torch", "numpy")]
    copies = _folder() / _digest(identity, [*flags, *changes])
    before = state_of(path)
    state = _digest(identity if temporary else before, libraries, sys.version, __version__)
    copy = copies / state / os.path.basename(path)
    with locked(str(copies)):
        if copy.exists():
            return str(copy)
        if not changes and not doctor.ask("inspect", flags, path).is_bad:
            return None
        shutil.rmtree(copies, ignore_errors=True)  # copies of what the file used to be
        copy.parent.mkdir(parents=True)
        try:
            answer = doctor.ask("convert", [*flags, *changes, "--force", "-o", str(copy)], path)
            if not copy.exists():
                raise CheckpointError(f"it can't be converted:{answer.describe(commands=False)}")
            if state_of(path) != before:
                raise CheckpointError("it changed while it was converted")
        except BaseException:
            with contextlib.suppress(OSError):
                shutil.rmtree(copies)
            raise
    return str(copy)
