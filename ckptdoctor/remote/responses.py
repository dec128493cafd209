"""A web server's answer, and the check that it holds the range that was asked for."""

import re
from typing import Any, NamedTuple

from ckptdoctor.remote import failures
from ckptdoctor.remote.failures import Failure


class Response(NamedTuple):
    status: int
    headers: Any
    body: bytes
    is_whole: bool  # False: there is more than was wanted


def file_size(answer: Response, start: int, end: int) -> int:
    """The size of the file, from an answer that holds the range or its first part."""
    if answer.status == 200:
        if start or not answer.is_whole:
            raise Failure(failures.IGNORES_RANGES)
        if "Content-Length" not in answer.headers and "Transfer-Encoding" not in answer.headers:
            raise Failure(failures.IGNORES_RANGES)  # and its end looks like a dropped connection
        return len(answer.body)
    said = answer.headers.get("Content-Range", "")
    found = re.fullmatch(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})", said.strip())
    if not found or not start == int(found[1]) <= int(found[2]) < min(end, int(found[3])):
        raise Failure(f"the server answered bytes {start}-{end - 1} with the range {said!r}")
    if len(answer.body) != int(found[2]) + 1 - start:
        raise Failure(failures.DROPPED)
    return int(found[3])
