"""`http://` and `https://`.

fsspec's own file doesn't look at what comes back: a login page or a whole file would pass for
the range that was asked for. So the requests are made here, on fsspec's session and settings.
"""

import contextlib
import html
import re
import time
from html.parser import HTMLParser
from typing import Any, cast
from urllib.parse import quote, unquote, urljoin

from ckptdoctor.remote import clients, failures, retries, urls
from ckptdoctor.remote.failures import Failure
from ckptdoctor.remote.ranged import EDGE, Ranged
from ckptdoctor.remote.responses import Response, file_size

PAUSES = (0.1, 0.4)  # seconds, before each further try, unless the server names a time
LONGEST_INDEX = 1 << 26
DEEPEST_INDEX = 16
_STATUSES = {
    401: "access is denied; the server wants a login",
    403: "access is denied; the credentials lack the permission, or the link has expired",
    404: "there is no such file",
    410: "there is no such file",
    412: failures.CHANGED,
    429: failures.BUSY,
    503: failures.BUSY,
}


async def _exchange(system: Any, url: str, extra: dict[str, str], most: int) -> Response:
    import yarl

    options = dict(system.kwargs)
    headers = {**options.pop("headers", {}), "Accept-Encoding": "identity", **extra}
    exact = yarl.URL(quote(url, safe="%/:?#[]@!$&'()*+,;="), encoded=True)
    session = await system.set_session()
    async with session.get(exact if url.isascii() else url, headers=headers, **options) as response:
        body = bytearray()
        while len(body) <= most and (more := await response.content.read(most + 1 - len(body))):
            body += more
        return Response(response.status, response.headers, bytes(body), len(body) <= most)


def _get(url: str, headers: dict[str, str], most: int) -> Response:
    """Tries again after a dropped connection or a passing error of the server."""
    import aiohttp
    from fsspec.asyn import sync

    system = clients.filesystem("https")
    drops = aiohttp.ClientPayloadError, aiohttp.ServerDisconnectedError, aiohttp.ClientOSError

    def ask() -> Response:
        return cast(Response, sync(system.loop, _exchange, system, url, headers, most))

    for pause in PAUSES:
        asked = None
        with contextlib.suppress(*drops):
            answer = ask()
            if answer.status not in retries.PASSING_STATUSES:
                return answer
            asked = retries.asked_wait(answer.status, answer.headers)
        time.sleep(max(pause, asked or 0))
    return ask()


def _check_status(answer: Response) -> None:
    if answer.status not in (200, 206):
        cause = _STATUSES.get(answer.status, "the server gave no file")
        raise Failure(f"{cause} (HTTP {answer.status})")


def _check_is_no_page(answer: Response) -> None:
    """Some servers call every file HTML, so the content must agree."""
    text = answer.body[:EDGE].decode("utf-8-sig", "replace").lstrip()
    if "html" in answer.headers.get("Content-Type", "").lower() and text.startswith("<"):
        found = re.search(r"<title[^>]*>([^<]{1,200})<", text, re.IGNORECASE)
        title = f' ("{" ".join(html.unescape(found[1]).split())}")' if found else ""
        raise Failure(
            f"the server sent a web page{title} in place of the file; "
            "it may want a login, or the link may lead to a page about the file"
        )


def _range(url: str, start: int, end: int) -> Response:
    return _get(url, {"Range": f"bytes={start}-{end - 1}"}, end - start)


def open_file(url: str) -> Ranged:
    """The first request brings the size along with the first bytes."""
    if urls.address(url).endswith("/"):
        raise failures.IsPrefix(f"{urls.shown(url)} is no file")
    opening = _range(url, 0, EDGE)
    if opening.status == 416:  # not even the first byte exists
        return Ranged(url, 0, lambda start, end: b"")
    _check_status(opening)
    _check_is_no_page(opening)
    size = file_size(opening, 0, EDGE)

    def request(start: int, end: int) -> bytes:
        answer = _range(url, start, end)
        if answer.status == 416:
            raise Failure(failures.CHANGED)
        _check_status(answer)
        if answer.status == 200:
            _check_is_no_page(answer)
        mark = "ETag" if "ETag" in opening.headers else "Last-Modified"
        is_same_version = answer.headers.get(mark) == opening.headers.get(mark)
        if file_size(answer, start, end) != size or not is_same_version:
            raise Failure(failures.CHANGED)
        return answer.body

    return Ranged(url, size, request, opening.body)


class _IndexPage(HTMLParser):
    """Collects the `href` of each link."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        # Older Pythons raise on an unknown `<![...`, which a browser takes for a comment. There is
        # no `close()`, which takes them quadratic time on a page that ends in unfinished tags.
        self.feed(page.replace("<![", "<! ["))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (target := dict(attrs).get("href")):
            self.targets.append(target)


def _links(folder: str) -> set[str]:
    """What an index page names directly under its own address, as it is spelled in a URL."""
    answer = _get(folder, {}, LONGEST_INDEX)
    _check_status(answer)
    if not answer.is_whole:
        raise Failure(f"its index page has more than {LONGEST_INDEX:,} bytes")
    base, page = urls.address(folder), answer.body.decode("utf-8", "replace")
    linked = (urls.address(urljoin(base, target)) for target in _IndexPage(page).targets)
    return {link[len(base) :] for link in linked if link.startswith(base) and link != base}


def listing(url: str) -> list[tuple[str, str]] | None:
    """The URL and relative name of each file under a URL that ends in a slash, by index pages."""
    if not urls.address(url).endswith("/"):
        return None
    top, mark, query = url.partition("?")
    files, pending, seen = set(), [""], set()
    while pending:
        if (folder := pending.pop()) in seen:
            continue
        seen.add(folder)
        if folder.count("/") > DEEPEST_INDEX:
            raise Failure(f"its index pages nest more than {DEEPEST_INDEX} deep")
        for link in _links(top + folder + mark + query):
            if link.endswith("/"):
                pending.append(folder + link)
            else:
                files.add(folder + link)
    return [(top + name + mark + query, unquote(name)) for name in sorted(files)]
