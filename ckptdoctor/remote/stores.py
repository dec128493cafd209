"""`s3://`, `gs://` and `hf://`."""

from collections.abc import Iterator
from typing import Any

from ckptdoctor.remote import clients, urls
from ckptdoctor.remote.failures import CHANGED, Failure, IsPrefix
from ckptdoctor.remote.ranged import Ranged

SCHEMES = ("s3", "gs", "gcs", "hf")


def _located(url: str) -> tuple[Any, str]:
    scheme = urls.scheme(url)
    if scheme not in SCHEMES:
        raise Failure("a URL must start with https://, http://, s3://, gs:// or hf://")
    if urls.login(url):
        raise Failure(f"{scheme}:// takes its credentials from the environment, not from the URL")
    path = url.partition("://")[2]
    if not path.strip("/"):
        raise Failure("it names no bucket or repository")
    return clients.filesystem(scheme), path


def open_file(url: str) -> Ranged:
    system, path = _located(url)
    if path.endswith("/") or "/" not in path:
        raise IsPrefix(f"{urls.shown(url)} is no file")
    file = system.open(path, "rb", cache_type="none")
    if file.details["type"] != "file":
        raise IsPrefix(f"{urls.shown(url)} is no file")

    def request(start: int, end: int) -> bytes:
        file.seek(start)
        data = bytes(file.read(end - start))
        # s3fs refuses an object that was replaced meanwhile, and gcsfs doesn't.
        generation = file.details.get("generation")
        if generation and system.info(path).get("generation") != generation:
            raise Failure(CHANGED)
        return data

    return Ranged(url, file.size, request)


def listing(url: str) -> Iterator[tuple[str, str]] | None:
    """The URL and relative name of each object under a prefix; None if it names an object."""
    system, path = _located(url)
    found = system.info(path.rstrip("/"))
    if found["type"] == "file" and not path.endswith("/"):
        return None
    top = found["name"].rstrip("/") + "/"
    names = (name[len(top) :] for name in system.find(top) if name.startswith(top))
    kept = sorted(name for name in names if name and not name.endswith("/"))
    return ((f"{url.rstrip('/')}/{name}", name) for name in kept)
