"""Opens or lists a URL of any kind. Whatever goes wrong in transit raises Unreadable."""

from ckptdoctor.model.source import Source
from ckptdoctor.remote import failures, stores, urls, web


def open_file(url: str) -> Source:
    with failures.explained(url):
        return web.open_file(url) if urls.scheme(url) in urls.WEB else stores.open_file(url)


def listing(url: str) -> list[tuple[str, str]] | None:
    """The URL and relative name of each file under a prefix; None if the URL names a file."""
    with failures.explained(url):
        return web.listing(url) if urls.scheme(url) in urls.WEB else stores.listing(url)
