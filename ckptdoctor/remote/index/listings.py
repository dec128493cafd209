"""The files that one index lists for one distribution, by the simple API."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ckptdoctor.model.source import File
from ckptdoctor.remote import urls
from ckptdoctor.remote.index import Cause, IndexFailure
from ckptdoctor.remote.index.configuration import Index
from ckptdoctor.remote.index.connection import Connection, check_status, host_of
from ckptdoctor.remote.index.releases import ListedFile, version_in
from ckptdoctor.remote.index.store import Store

LARGEST_PAGE = 64 << 20
JSON_TYPE = "application/vnd.pypi.simple.v1+json"
ACCEPTED = f"{JSON_TYPE}, application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"


class Link(NamedTuple):
    file: ListedFile
    url: str


def local_path(url: str) -> str:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return url2pathname(urlsplit(url).path)


def _links_on(page: bytes, content_type: str, url: str) -> Iterator[Link]:
    import unearth
    from unearth import collector

    parsed, sizes = collector.IndexPage(unearth.Link(url), page, "utf-8", content_type), {}
    if content_type.lower().startswith(JSON_TYPE):
        links = collector.parse_json_response(parsed)
        sizes = {file.get("filename"): file.get("size") for file in json.loads(page)["files"]}
    else:
        links = collector.parse_html_page(parsed)
    for link in links:
        size, digests = sizes.get(link.filename), (link.hash_option or {}).get("sha256")
        file = ListedFile(
            link.filename,
            size if isinstance(size, int) and size > 0 else None,
            str(link.requires_python) if link.requires_python else None,
            link.upload_time.isoformat() if link.upload_time else None,
            link.is_yanked,
            str(digests[0]) if digests else None,
        )
        # A server must not lead to a file on this machine.
        if link.parsed.scheme in urls.WEB or link.parsed.scheme == urls.scheme(url) == "file":
            yield Link(file, link.url_without_fragment)


def _parse(page: bytes, content_type: str, url: str) -> list[Link]:
    try:
        return list(_links_on(page, content_type, url))
    except (ValueError, TypeError, LookupError, AttributeError, AssertionError, RecursionError):
        place = host_of(url) or local_path(url)
        raise IndexFailure(Cause.BROKEN, f"its page at {place} can't be parsed") from None


def _local_links(url: str, is_flat: bool) -> list[Link]:
    path = local_path(url)
    page = path if is_flat else os.path.join(path, "index.html")
    if os.path.isfile(page):
        with File.open(page) as file:
            return _parse(file.read(0, LARGEST_PAGE), "text/html", Path(page).as_uri())
    try:
        names = sorted(os.listdir(path))
    except (OSError, ValueError):
        return []
    files = (ListedFile(name, None, None, None, False, None) for name in names)
    return [Link(file, Path(path, file.name).as_uri()) for file in files]


class Listing:
    def __init__(self, index: Index, distribution: str, connection: Connection) -> None:
        self.index, self.distribution, self.connection = index, distribution, connection
        self.store = Store(distribution, None if index.is_local else (index.address,))
        self._links: dict[str, Link] | None = None
        self._failure: IndexFailure | None = None

    def _fetch(self) -> list[Link]:
        url = self.index.url
        if not self.index.is_flat:
            query = url.partition("?")[2] if "?" in urls.shown(url) else ""
            url = f"{self.index.address}/{self.distribution}/" + (f"?{query}" if query else "")
        if self.index.is_local:
            return _local_links(url, self.index.is_flat)
        self.connection.announce(self.distribution, url)
        answer, final_url = self.connection.get(url, {"Accept": ACCEPTED}, LARGEST_PAGE)
        if answer.status in (404, 410):
            return []
        check_status(answer, url)
        if not answer.is_whole:
            raise IndexFailure(Cause.TOO_LARGE, f"its page has over {LARGEST_PAGE >> 20} MiB")
        return _parse(answer.body, answer.headers.get("Content-Type", ""), final_url)

    def links(self) -> dict[str, Link]:
        """By file name. The index is asked at most once."""
        if self._failure:
            raise IndexFailure(self._failure.cause, str(self._failure))
        if self._links is None:
            try:
                own = [e for e in self._fetch() if version_in(e.file.name, self.distribution)]
            except IndexFailure as failure:
                self._failure = failure
                raise
            self._links = {link.file.name: link for link in own}
            self.store.put_json("listing", [time.time(), [link.file for link in own]])
        return self._links

    def files(self, most_seconds: float) -> list[ListedFile]:
        """Those in the cache, if they are no older than this or the index can't be asked."""
        stored = self.store.get_json("listing") if self._links is None else None
        if not stored or not 0 <= time.time() - stored[0] <= most_seconds:
            try:
                return [link.file for link in self.links().values()]
            except IndexFailure:
                if not stored:
                    raise
        return [ListedFile(*fields) for fields in stored[1]]

    @property
    def is_at_hand(self) -> bool:
        """Whether `files` can answer without a request."""
        return self.index.is_local or self._links is not None or bool(self.store.get("listing"))
