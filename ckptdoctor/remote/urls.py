"""Tells a URL from a path, and keeps its credentials out of everything that is printed."""

import re

HIDDEN = "***"
WEB = ("http", "https")
# Every other parameter of a query may be a token or part of a signature.
HARMLESS_PARAMETERS = (
    "download", "dl", "raw", "export", "ref", "revision", "versionid", "generation", "alt",
)  # fmt: skip
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]+://"  # one letter is a Windows drive
_GENERATION = r"(?:#|\?generation=)([0-9]+)$"
_VERSIONS = {"s3": r"\?versionId=(.*)$", "gs": _GENERATION, "gcs": _GENERATION}


def is_url(path: str) -> bool:
    return "://" in path and re.match(_SCHEME, path) is not None


def scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def login(url: str) -> str:
    """What stands before the host. A secret key may hold a slash that nobody escaped."""
    rest = url.partition("://")[2]
    authority = re.split(r"[/?#]", rest)[0]
    host = authority.rpartition("@")[2]
    is_host = re.fullmatch(r"(\[[^\]]*\]|[^:]*)(:\d{1,5})?", host)
    return (authority if is_host else rest).rpartition("@")[0]


def _split(url: str) -> tuple[str, str]:
    """The address without its login, and the query. Only the web has queries."""
    start, _, rest = url.partition("://")
    rest = rest[len(login(url)) :].removeprefix("@")
    if scheme(url) in WEB:
        rest = rest.partition("#")[0]
    elif not re.search(r"\?.*=", rest):
        return f"{start}://{rest}", ""
    address, _, query = rest.partition("?")
    return f"{start}://{address}", query


def _masked(parameter: str) -> str:
    key, _, value = parameter.partition("=")
    if key.lower() in HARMLESS_PARAMETERS:
        return parameter
    return f"{key}={HIDDEN}" if value.strip("=") else HIDDEN


def split_version(url: str) -> tuple[str, str | None]:
    """A bucket's URL without the S3 version or GCS generation at its end, and that version."""
    pattern = _VERSIONS.get(scheme(url))
    found = re.search(pattern, url) if pattern else None
    return (url[: found.start()], found[1]) if found else (url, None)


def address(path: str) -> str:
    """A URL without its login, query and version; a path as it is."""
    return split_version(_split(path)[0])[0] if is_url(path) else path


def shown(path: str) -> str:
    """A path or URL as it may be printed."""
    if not is_url(path):
        return path
    bare, query = _split(path)
    if login(path):
        bare = bare.replace("://", f"://{HIDDEN}@", 1)
    return bare + ("?" + "&".join(map(_masked, query.split("&"))) if query else "")


def scrubbed(text: str, url: str) -> str:
    """What a library or a server said about a URL, without the credentials of any URL."""
    if not is_url(url):
        return text
    from urllib.parse import unquote

    hidden = (p for p in _split(url)[1].split("&") if _masked(p) != p)
    secrets = {*login(url).split(":", 1), *(p.partition("=")[2] or p for p in hidden)}
    text = re.sub(_SCHEME + r"[^\s'\"<>]+", lambda found: shown(found[0]), text)
    for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", HIDDEN, text)
    return text
