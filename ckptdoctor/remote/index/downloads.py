"""A file on the index as a Source: by range or, where the server has no ranges, as a whole."""

from collections.abc import Callable

from ckptdoctor.model.source import Memory, Source
from ckptdoctor.remote.failures import Failure
from ckptdoctor.remote.index import Cause, IndexFailure
from ckptdoctor.remote.index.connection import Connection, check_status, host_of
from ckptdoctor.remote.ranged import LEAST, Ranged
from ckptdoctor.remote.responses import Response, file_size

LARGEST_DOWNLOAD = 64 << 20


class _RangedWheel(Ranged):
    edge = 1 << 15  # the central directory of a library with some 300 files
    most_ahead = LEAST  # the directory says exactly what is needed


def _get(connection: Connection, url: str, headers: dict[str, str], why_whole: str) -> Response:
    answer, _ = connection.get(url, {"Accept-Encoding": "identity", **headers}, LARGEST_DOWNLOAD)
    check_status(answer, url)
    if not answer.is_whole:
        limit = f"it has over {LARGEST_DOWNLOAD >> 20} MiB"
        raise IndexFailure(Cause.TOO_LARGE, f"{why_whole}, and {limit}")
    return answer


def download_sdist(connection: Connection, url: str) -> Source:
    return Memory(_get(connection, url, {}, "it has only an sdist").body)


def open_wheel(
    connection: Connection, url: str, size: int | None, keep: Callable[[bytes], None]
) -> Source:
    """`keep` gets the whole wheel, if that is what the server sends."""
    host, whole = host_of(url), None

    def request(start: int, end: int) -> bytes:
        nonlocal size, whole
        if whole is None:
            wanted = {"Range": f"bytes={start}-{end - 1}"}
            answer = _get(connection, url, wanted, f"{host} sends a wheel only as a whole")
            try:
                said = file_size(answer, start, end) if answer.status == 206 else len(answer.body)
            except Failure as failure:
                raise IndexFailure(Cause.BROKEN, str(failure)) from None
            if size not in (None, said):
                listed = f"its wheel has {said:,} bytes at {host}, and was listed with {size:,}"
                raise IndexFailure(Cause.BROKEN, listed)
            size = said
            if answer.status == 206:
                return answer.body
            whole = answer.body
            keep(whole)
        return whole[start:end]

    head = request(0, 1) if size is None else b""
    return _RangedWheel(f"https://{host}", size or 0, request, head)
