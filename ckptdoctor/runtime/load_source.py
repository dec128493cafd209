"""What a load reads from, as a file that another process can open."""

import contextlib
import io
import os
import shutil
import stat
import tempfile
from typing import Any, Iterator, Optional

from ckptdoctor.runtime.file_identity import lasting_name
from ckptdoctor.runtime.seen_file import SeenFile, see
from ckptdoctor.runtime.wording import printable

_PLAIN_FILES = (io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# Members that only TorchScript has. The archive's directory, at its end, lists them late.
_SCRIPT_MEMBERS = (b"/constants.pkl", b"/model.json")
_TAIL = 1 << 14
_ZIP = b"PK\3\4"


def as_path(f: object) -> Optional[str]:
    path = os.fspath(f) if isinstance(f, (str, os.PathLike)) else None
    return path if isinstance(path, str) else None


def path_behind(stream: Any) -> Optional[str]:
    """The name of an open file, if the same bytes are still found under it."""
    try:
        name = as_path(stream.name) if isinstance(stream, _PLAIN_FILES) else None
        if not name:
            return None
        status = os.fstat(stream.fileno())
        is_there = stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.stat(name))
    except (OSError, ValueError, AttributeError):
        return None
    return name if is_there else None


class LoadSource:
    """A path, or an open file and the position at which the load found it."""

    def __init__(self, f: Any) -> None:
        self.f = f
        self.path = as_path(f)
        self.is_stream = self.path is None
        self.start: Optional[int] = None
        self.seen: Optional[SeenFile] = None
        self.tail: Optional[bytes] = None  # of the file that was seen
        if self.is_stream:
            try:
                self.start = f.tell()
            except Exception:  # whatever is wrong with it, torch will say
                return
            # fsspec, through which Lightning and torch_geometric read, wraps a local file.
            inner = getattr(f, "f", None) if type(f).__name__ == "LocalFileOpener" else f
            self.path = path_behind(inner) if self.start == 0 else None

    def note_file(self) -> None:
        """Notes which file the path leads to now, and how it ends."""
        self.seen = None if self.path is None else see(self.path)
        self.tail = None if self.seen is None else self.seen.last_bytes(_TAIL)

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
        if self.tail is not None:
            return True
        if self.path is not None:
            return os.path.isfile(self.path) and os.access(self.path, os.R_OK)
        with contextlib.suppress(Exception), self.reading() as stream:
            first = stream.read(1)
            return isinstance(first, bytes) and (bool(first) or self.start == 0)
        return False

    def looks_like_torchscript(self) -> bool:
        tail = self._tail_of_stream() if self.path is None else self.tail
        if not tail or not (_SCRIPT_MEMBERS[0] in tail or _SCRIPT_MEMBERS[1] in tail):
            return False
        return self.first_bytes(len(_ZIP)) == _ZIP

    def _tail_of_stream(self) -> Optional[bytes]:
        if not isinstance(self.f, (io.BytesIO, *_PLAIN_FILES)):  # compressed, or remote
            return None
        with contextlib.suppress(OSError, ValueError, TypeError), self.reading() as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL))
            return bytes(stream.read())
        return None

    def first_bytes(self, most: int) -> Optional[bytes]:
        """It is None if they can't be read, or the path now leads to other content."""
        if self.seen is not None:
            if self.tail is not None and len(self.tail) == self.seen.size:
                return self.tail[:most]
            return self.seen.first_bytes(most)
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
