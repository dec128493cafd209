"""What a load reads from, as a file that another process can open."""

import contextlib
import io
import os
import shutil
import tempfile
from typing import Any, Iterator, Optional

from ckptdoctor.runtime.file_identity import lasting_name
from ckptdoctor.runtime.wording import printable

_PLAIN_FILES = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# Members that only TorchScript has. The archive's directory, at its end, lists them late.
_SCRIPT_MEMBERS = (b"/constants.pkl", b"/model.json")
_TAIL = 1 << 14


def as_path(f: object) -> Optional[str]:
    path = os.fspath(f) if isinstance(f, (str, os.PathLike)) else None
    return path if isinstance(path, str) else None


def path_behind(stream: Any) -> Optional[str]:
    """The name of an open file, if the same bytes are still found under it."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        name = as_path(stream.name) if isinstance(stream, _PLAIN_FILES) else None
        if name and os.path.samestat(os.fstat(stream.fileno()), os.stat(name)):
            return name if os.path.isfile(name) else None
    return None


class LoadSource:
    """A path, or an open file and the position at which the load found it."""

    def __init__(self, f: Any) -> None:
        self.f = f
        self.path = as_path(f)
        self.is_stream = self.path is None
        self.start: Optional[int] = None
        if self.is_stream:
            with contextlib.suppress(Exception):  # whatever is wrong with it, torch will say
                self.start = f.tell()
            self.path = path_behind(f) if self.start == 0 else None

    @property
    def name(self) -> str:
        name = self.path or as_path(getattr(self.f, "name", None))
        label = name or f"the {type(self.f).__name__}"
        return printable(f"{label} (from byte {self.start:,})" if self.start else label)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Any]:
        """The content. An open file gets its position back afterwards."""
        if not self.is_stream:
            with open(self.f, "rb", buffering=0) as stream:
                start = stream.tell()  # on macOS, `/dev/fd/3` shares the descriptor's position
                try:
                    yield stream
                finally:
                    stream.seek(start)
            return
        position = self.f.tell()
        self.f.seek(self.start)
        try:
            yield self.f
        finally:
            self.f.seek(position)

    def can_be_examined(self) -> bool:
        """False where torch's error says it all, or ends a loop over the values of one file."""
        if self.path is not None:
            return os.path.isfile(self.path) and os.access(self.path, os.R_OK)
        with contextlib.suppress(Exception), self.reading() as stream:
            first = stream.read(1)
            return isinstance(first, bytes) and (bool(first) or self.start == 0)
        return False

    def looks_like_torchscript(self) -> bool:
        seeks_cheaply = isinstance(self.f, (*_PLAIN_FILES, io.BytesIO))  # not compressed or remote
        if not (seeks_cheaply if self.is_stream else os.path.isfile(self.f)):
            return False
        with contextlib.suppress(OSError, ValueError, TypeError), self.reading() as stream:
            if stream.read(4) == b"PK\3\4":
                stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL))
                tail = stream.read()
                return any(member in tail for member in _SCRIPT_MEMBERS)
        return False

    def lasting_path(self) -> Optional[str]:
        """The path for another process, and for a command that is run after this one has ended."""
        return None if self.path is None else lasting_name(self.path)

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[str]:
        """Its path, or that of a temporary copy."""
        path = self.lasting_path()
        if path is not None:
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="ckptdoctor-") as folder:
            path = os.path.join(folder, "stream")
            with self.reading() as stream, open(path, "wb") as copy:
                shutil.copyfileobj(stream, copy)
            yield path
