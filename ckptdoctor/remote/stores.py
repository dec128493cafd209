"""`s3://`, `gs://` and `hf://`."""

from typing import Any
from urllib.parse import unquote

from ckptdoctor.remote import clients, urls
from ckptdoctor.remote.failures import CHANGED, Failure, IsPrefix
from ckptdoctor.remote.ranged import Ranged

SCHEMES = ("s3", "gs", "gcs", "hf")
NO_VERSION = "there is no such version of the file"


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


def _is_prefix(path: str) -> bool:
    return path.endswith("/") or "/" not in path


def _version(url: str) -> str | None:
    """The version of an object that the URL names, if it names one."""
    _, version = urls.split_version(url)
    if version is None:
        return None
    system, path = _located(url)
    if urls.scheme(url) != "s3" and system.isfile(path):  # `#1` may be a part of a name
        return None
    return unquote(version)


def _open_version(url: str, version: str) -> Any:
    _, path = _located(urls.split_version(url)[0])
    if not version:
        raise Failure("its versionId is empty")
    if _is_prefix(path):
        raise Failure("a prefix has no versions; name one object")
    system = clients.filesystem(urls.scheme(url), by_version=True)
    is_s3 = urls.scheme(url) == "s3"
    try:
        if is_s3:
            file = system.open(path, "rb", cache_type="none", version_id=version)
        else:
            file = system.open(f"{path}#{version}", "rb", cache_type="none")
    except FileNotFoundError:
        raise Failure(NO_VERSION) from None
    if file.details["type"] != "file":
        raise Failure(NO_VERSION)
    # An object from before its bucket kept versions has the version `null`, or none.
    given = file.details.get("VersionId" if is_s3 else "generation") or "null"
    if str(given) != version:
        raise Failure("the server doesn't give the version that was asked for")
    return file


def _open_newest(url: str) -> Any:
    system, path = _located(url)
    if not _is_prefix(path):
        file = system.open(path, "rb", cache_type="none")
        if file.details["type"] == "file":
            return file
    raise IsPrefix(f"{urls.shown(url)} is no file")


def open_file(url: str) -> Ranged:
    system, path = _located(url)
    version = _version(url)
    file = _open_newest(url) if version is None else _open_version(url, version)

    def request(start: int, end: int) -> bytes:
        file.seek(start)
        data = bytes(file.read(end - start))
        # s3fs refuses an object that was replaced meanwhile, and gcsfs doesn't.
        generation = file.details.get("generation")
        if generation and version is None and system.info(path).get("generation") != generation:
            raise Failure(CHANGED)
        return data

    return Ranged(url, file.size, request)


def listing(url: str) -> list[tuple[str, str]] | None:
    """The URL and relative name of each object under a prefix; None if it names an object."""
    system, path = _located(url)
    if _version(url) is not None:
        return None
    found = system.info(path.rstrip("/"))
    if found["type"] == "file" and not path.endswith("/"):
        return None
    top = found["name"].rstrip("/") + "/"
    names = (name[len(top) :] for name in system.find(top) if name.startswith(top))
    kept = sorted(name for name in names if name and not name.endswith("/"))
    return [(f"{url.rstrip('/')}/{name}", name) for name in kept]
