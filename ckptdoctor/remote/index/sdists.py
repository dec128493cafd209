"""Lays the text of an sdist out as a wheel would have it, in memory. Nothing is built or run."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from ckptdoctor.model.source import Source
from ckptdoctor.remote.index import Cause, IndexFailure, wheels

LARGEST_UNPACKED = 256 << 20
PACKAGE_ROOTS = ("src", "lib", "python")
TEXT_SUFFIXES = (
    ".py", ".pyi", ".pyx", ".json", ".yaml", ".yml", ".cfg", ".toml", ".txt", "PKG-INFO",
)  # fmt: skip


class _Budget:
    def __init__(self) -> None:
        self.count = self.size = 0

    def wants(self, name: str, size: int) -> bool:
        """Counts a file, and says whether its content is kept."""
        self.count, self.size = self.count + 1, self.size + size
        if self.count > wheels.MOST_MEMBERS or self.size > LARGEST_UNPACKED:
            limits = f"{wheels.MOST_MEMBERS:,} files or {LARGEST_UNPACKED >> 20} MiB"
            raise IndexFailure(Cause.TOO_LARGE, f"its sdist unpacks to over {limits}")
        return name.endswith(TEXT_SUFFIXES) and size <= wheels.LARGEST_MEMBER


class _BoundedTarInfo(tarfile.TarInfo):
    """`tarfile` reads an extended header into memory, whatever size it states."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_BoundedTarInfo":
        info = super().frombuf(buf, encoding, errors)
        if not info.isfile() and info.size > 1 << 20:
            raise tarfile.ReadError
        return info


def _files(sdist: Source, is_zip: bool) -> Iterator[tuple[str, bytes | None]]:
    budget = _Budget()
    if is_zip:
        with wheels.open_zip(sdist) as zipped:
            for entry in zipped.infolist():
                if budget.wants(entry.filename, entry.file_size):
                    with zipped.open(entry) as stream:
                        yield entry.filename, stream.read(entry.file_size)
                elif not entry.is_dir():
                    yield entry.filename, None
        return
    with tarfile.open(fileobj=sdist.stream(), mode="r:*", tarinfo=_BoundedTarInfo) as tarred:
        for info in tarred:
            is_wanted = budget.wants(info.name, info.size) and info.isfile()
            content = tarred.extractfile(info) if is_wanted else None
            if not info.isdir():
                yield info.name, content.read() if content else None


def as_wheel(sdist: Source, is_zip: bool) -> tuple[bytes, list[str]]:
    """A zip of the text files, and the paths of all the others."""
    try:
        files = {
            name.removeprefix("./").partition("/")[2]: data for name, data in _files(sdist, is_zip)
        }
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError,
            RuntimeError):  # fmt: skip
        raise IndexFailure(Cause.BROKEN, "its sdist is broken") from None
    roots = [f"{root}/" for root in PACKAGE_ROOTS if f"{root}/__init__.py" not in files]
    placed = {}
    for name, data in files.items():
        root = next(filter(name.startswith, roots), "")
        placed[name.removeprefix(root).encode(errors="replace").decode()] = data
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, data in placed.items():
            if data is not None and 0 < len(name) < 1000:
                wheel.writestr(zipfile.ZipInfo(name), data)
    return packed.getvalue(), [name for name, data in placed.items() if data is None]
