"""What a load reads from, as a file that another process can open."""

import contextlib
import io
import os
import shutil
import stat
import tempfile
from typing import Any, Iterator, Optional

from ckptdoctor.runtime.file_identity import lasting_name
from ckptdoctor.runtime.seen_file import SeenFile
from ckptdoctor.runtime.wording import printable

_PLAIN_FILES = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# Members that only TorchScript has. The archive's directory, at its end, lists them late.
_SCRIPT_MEMBERS = (b"/constants.pkl", b"/model.json")
_TAIL = 1 << 14


def as_path(f: Any) -> Optional[str]:
    path = os.fspath(f) if isinstance(f, str) or hasattr(type(f), "__fspath__") else None
    return path if isinstance(path, str) else None


def _file_behind(stream: Any) -> Optional[SeenFile]:
    try:
        name = as_path(stream.name) if isinstance(stream, _PLAIN_FILES) else None
        if not name:
            return None
        status = os.stat(name)
        is_same = os.path.samestat(os.fstat(stream.fileno()), status)
    except (OSError, ValueError, AttributeError):
        return None
    return SeenFile(name, status) if is_same and stat.S_ISREG(status.st_mode) else None


def path_behind(stream: Any) -> Optional[str]:
    """The name of an open file, if the same bytes are still found under it."""
    file = _file_behind(stream)
    return file.name if file else None


class LoadSource:
    """A path and what it led to, or an open file and the position at which the load found it.

    Every load makes one, so all else is worked out when it is wanted.
    """

    start: Optional[int] = None
    _status: Optional[os.stat_result] = None

    def __init__(self, f: Any) -> None:
        self.f = f
        self._path = as_path(f)
        self.is_stream = self._path is None
        try:
            if self._path is None:
                self.start = f.tell()
            else:
                self._status = os.stat(self._path)
        except Exception:  # whatever is wrong with it, torch will say
            return

    def _is_regular(self) -> bool:
        return self._status is not None and stat.S_ISREG(self._status.st_mode)

    def file(self) -> Optional[SeenFile]:
        """The regular file that the load reads, if a name leads to it."""
        if self._path is not None and self._status is not None:
            return SeenFile(self._path, self._status) if self._is_regular() else None
        if self.start != 0:
            return None
        # fsspec, through which Lightning and torch_geometric read, wraps a local file.
        is_wrapped = type(self.f).__name__ == "LocalFileOpener"
        return _file_behind(getattr(self.f, "f", None) if is_wrapped else self.f)

    @property
    def path(self) -> Optional[str]:
        file = self.file() if self.is_stream else None
        return file.name if file else self._path

    @property
    def name(self) -> str:
        name = self._path or as_path(getattr(self.f, "name", None))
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
        if self._path is not None:
            return self._is_regular() and os.access(self._path, os.R_OK)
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

    def first_bytes(self, most: int) -> Optional[bytes]:
        """It is None if they can't be read."""
        pieces, left = [], most
        try:
            with self.reading() as stream:
                while left > 0:
                    piece = stream.read(min(left, 1 << 16))
                    if not piece:
                        break
                    pieces.append(piece)
                    left -= len(piece)
        except Exception:
            return None
        return b"".join(pieces)

    def lasting_path(self) -> Optional[str]:
        """The path for another process, and for a command that is run after this one has ended."""
        path = self.path
        return None if path is None else lasting_name(path)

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
