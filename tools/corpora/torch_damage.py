"""What befalls a checkpoint between its save and its load.

Damage whose name starts with `lost` destroys data. After any other, every value is still there.
"""

import gzip
import io
import tarfile
import zipfile

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n"
WEB_PAGE = b"<!DOCTYPE html><html><title>Quota exceeded</title></html>\n"


def zipped(members, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return stream.getvalue()


def tarred(name, content):
    stream, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def versions_of(data):
    """The name of each damage, and the bytes that it leaves."""
    half = data[: len(data) // 2]
    yield "lost-empty", b""
    yield "lost-after-40-bytes", data[:40]
    yield "lost-half", half
    yield "lost-zeroed-tail", half.ljust(len(data), b"\0")
    yield "lost-crlf", data.replace(b"\n", b"\r\n")
    yield "lost-lfs-pointer", LFS_POINTER % (b"5e" * 32, len(data))
    yield "lost-html", WEB_PAGE
    yield "gzipped", gzip.compress(data, mtime=0)
    yield "inside-zip", zipped({"model.pt": data})
    yield "inside-tar", tarred("model.pt", data)
    yield "trailing-bytes", data + b"\n" * 7
    if data.startswith(b"PK"):
        yield from _versions_of_zip(data)


def _versions_of_zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    yield "no-directory", data[: data.index(b"PK\x01\x02")]
    yield "rezipped", zipped(members)
    yield "rezipped-flat", zipped({name.partition("/")[2]: members[name] for name in members})
    yield "rezipped-deeper", zipped({f"download/{name}": members[name] for name in members})
    yield "rezipped-macos", zipped(members | {"__MACOSX/._archive": b"\0\5\26\7"})
    del members[next(name for name in members if "/data/" in name)]
    yield "lost-storage", zipped(members, zipfile.ZIP_STORED)
