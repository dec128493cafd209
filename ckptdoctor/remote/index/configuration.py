"""Which indexes pip or uv is set up with, and how it connects to them.

Sources: "Configuration" in pip's user guide; "Package indexes" and "Configuration files" in uv's.
"""

import configparser
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ckptdoctor.model.errors import CkptDoctorError
from ckptdoctor.model.text_files import read_text, read_toml
from ckptdoctor.remote import urls

PYPI = "https://pypi.org/simple"
TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Index:
    url: str = field(repr=False)  # it may hold a login
    is_flat: bool = False  # one folder or page has the files of all distributions: `find-links`

    @property
    def address(self) -> str:
        return urls.address(self.url).rstrip("/")

    @property
    def is_local(self) -> bool:
        return urls.scheme(self.url) == "file"


@dataclass(frozen=True)
class Configuration:
    indexes: tuple[Index, ...]
    first_wins: bool  # as in uv: no later index is asked for a distribution that one has
    logins: tuple[str, ...] = field(repr=False)  # the URLs that have one
    cert: str | None
    client_cert: str | None
    proxy: str | None = field(repr=False)
    trusted_hosts: tuple[str, ...]


def _system_and_user_folders() -> list[Path]:
    """Later ones override earlier ones."""
    if sys.platform == "win32":
        return [Path(os.environ[name]) for name in ("PROGRAMDATA", "APPDATA") if name in os.environ]
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = [os.environ.get("XDG_CONFIG_HOME") or "~/.config"]
    if sys.platform == "darwin":
        system.append("/Library/Application Support")
        user.append("~/Library/Application Support")
    return [Path(os.path.expanduser(folder)) for folder in (*system, "/etc", *user)]


def _pip_files() -> list[Path]:
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    name, legacy = ("pip.ini", "~/pip") if sys.platform == "win32" else ("pip.conf", "~/.pip")
    folders = [Path("/etc"), Path(os.path.expanduser(legacy))]
    folders += [folder / "pip" for folder in _system_and_user_folders()]
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    folders.sort(key=lambda folder: folder.is_relative_to(os.path.expanduser("~")))
    return [folder / name for folder in (*folders, Path(active))] + ([Path(named)] if named else [])


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _pip_files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, ValueError):
            # The parser's message is left out, because it quotes the line.
            raise CkptDoctorError(f"pip's settings in {path} can't be parsed") from None
    pairs = [
        pair for name in ("global", "install") if name in parser for pair in parser.items(name)
    ]
    pairs += [(k[4:], value) for k, value in os.environ.items() if k.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in pairs}


def _uv_table(path: Path) -> dict[str, Any] | None:
    if not os.path.isfile(path):
        return None
    table: Any = read_toml(read_text(str(path)), str(path))
    for key in ("tool", "uv") if path.name == "pyproject.toml" else ():
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else None


def _uv_tables() -> Iterator[dict[str, Any]]:
    """Those of the nearest project, the user and the system, in that order."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        yield _uv_table(Path(named)) or {}
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in TRUE:
        return
    folders = (Path.cwd(), *Path.cwd().parents)
    nearby = (folder / name for folder in folders for name in ("uv.toml", "pyproject.toml"))
    yield next((table for table in map(_uv_table, nearby) if table is not None), {})
    for folder in reversed(_system_and_user_folders()):
        yield _uv_table(folder / "uv" / "uv.toml") or {}


def _with_uv_login(name: str, url: str) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login) or urls.login(url):
        return url
    return url.replace("://", "://" + ":".join(quote(part, safe="") for part in login) + "@", 1)


def _uv_variable(*names: str) -> list[str]:
    """An entry is a URL, or `name=URL`."""
    found = []
    for entry in " ".join(os.environ.get(name, "") for name in names).split():
        named = re.fullmatch(r"([\w.-]+)=(.+)", entry)
        found.append(_with_uv_login(named[1], named[2]) if named else entry)
    return found


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _uv_indexes() -> tuple[list[str], list[str]]:
    """The extra indexes and the default ones, each with the highest priority first."""
    extras = _uv_variable("UV_INDEX", "UV_EXTRA_INDEX_URL")
    defaults = _uv_variable("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    for table in _uv_tables():
        for entry in _as_list(table.get("index")):
            if isinstance(entry, dict) and "url" in entry and not entry.get("explicit"):
                url = _with_uv_login(str(entry.get("name", "")), str(entry["url"]))
                (defaults if entry.get("default") else extras).append(url)
        for section in (table.get("pip"), table):
            if isinstance(section, dict):
                extras += map(str, _as_list(section.get("extra-index-url")))
                defaults += map(str, _as_list(section.get("index-url")))
    return extras, defaults


def _as_url(place: str) -> str:
    if urls.is_url(place):
        return place
    return Path(os.path.abspath(os.path.expanduser(place.removeprefix("file:")))).as_uri()


def configuration(url: str | None) -> Configuration:
    """`url` replaces every index. If uv has any, they count, unless PIP_INDEX_URL is set."""
    pip = _pip_settings()
    pip_default = pip.get("index-url") or PYPI
    of_pip = [pip_default, *pip.get("extra-index-url", "").split()]
    extras, defaults = _uv_indexes()
    of_uv = [*extras, defaults[0] if defaults else pip_default]
    is_uv = bool(extras or defaults) and not os.environ.get("PIP_INDEX_URL")
    flat = pip.get("find-links", "").split()
    if url:
        simple, flat = [url], []
    elif pip.get("no-index", "").lower() in TRUE:
        simple = []
    else:
        simple = of_uv if is_uv else of_pip
    indexes = [Index(_as_url(place)) for place in simple]
    indexes += [Index(_as_url(place), is_flat=True) for place in flat]
    trusted = f"{pip.get('trusted-host', '')} {os.environ.get('UV_INSECURE_HOST', '')}"
    bundles = map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    return Configuration(
        tuple(dict.fromkeys(indexes)),
        first_wins=is_uv,
        logins=tuple(each for each in (*simple, *flat, *of_pip, *of_uv) if urls.login(each)),
        cert=pip.get("cert") or next(filter(None, bundles), None),
        client_cert=pip.get("client-cert") or os.environ.get("SSL_CLIENT_CERT"),
        proxy=pip.get("proxy"),
        trusted_hosts=tuple(host.rpartition("://")[2] for host in trusted.split()),
    )
