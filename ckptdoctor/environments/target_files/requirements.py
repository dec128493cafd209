"""pip's requirements files, conda's lists with one spec on each line, and our own specs."""

import argparse
import functools
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn
from urllib.parse import unquote, urlsplit

from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.environment import UnreadPin
from ckptdoctor.environments.pins import (
    MEASURED,
    SETTINGS,
    Declaration,
    Include,
    Pin,
    Setting,
    check_name,
    package_name,
    unreadable,
)
from ckptdoctor.environments.target_files import conda_specs
from ckptdoctor.model.errors import UsageError

# pip's options that say where packages come from or how they are built, but not which they are.
IGNORED_OPTIONS = (
    "-i", "--index-url", "--pypi-url", "--extra-index-url", "-f", "--find-links", "--trusted-host",
    "--no-binary", "--only-binary", "--use-feature", "--hash", "-C", "--config-settings",
    "--global-option", "--install-option", "--all-releases", "--only-final",
)  # fmt: skip
IGNORED_FLAGS = (
    "--no-index",
    "--prefer-binary",
    "--require-hashes",
    "--pre",
    "-Z",
    "--always-unzip",
)
ARCHIVES = (".whl", ".tar.gz", ".tgz", ".tar.bz2", ".zip")
# `pip freeze` gives the version of an editable package in a comment above it.
_EDITABLE_COMMENT = re.compile(r"# Editable .*\((\S+==\S+)\)")


class _OptionParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@functools.cache
def _option_parser() -> _OptionParser:
    parser = _OptionParser(add_help=False)
    parser.add_argument("-r", "--requirement", action="append", default=[])
    parser.add_argument("-c", "--constraint", action="append", default=[])
    parser.add_argument("-e", "--editable", action="append", default=[])
    for option in IGNORED_OPTIONS:
        parser.add_argument(option, dest="ignored")
    parser.add_argument(*IGNORED_FLAGS, dest="ignored", action="store_true")
    return parser


def _file_name(location: str) -> str:
    path = re.split(r"[#?]", location)[0].replace("\\", "/")
    return unquote(path.rstrip("/").rpartition("/")[2])


def _archive_pin(location: str, where: str) -> Pin | None:
    """Returns the pin that the name of a wheel or source archive stands for."""
    file_name = re.sub(r"\[[^\[]*\]$", "", _file_name(location))
    try:
        if file_name.endswith(".whl"):
            name, version = parse_wheel_filename(file_name)[:2]
        else:
            name, version = parse_sdist_filename(file_name)
    except ValueError:
        return None
    return Pin(package_name(name), where, ((version_ranges.exactly(str(version)),),))


def pin_at(name: str, location: str, where: str) -> Pin:
    """Returns the pin of a package that is installed from a path or URL."""
    archive = _archive_pin(location, where)
    if archive and archive.name == package_name(name):
        return archive
    return Pin(package_name(name), where, is_unread=True)


def parse_marker(text: str, where: str) -> Marker:
    try:
        return Marker(text)
    except InvalidMarker:
        raise UsageError(f"{where}: can't read the marker {text.strip()!a}") from None


def _parse_location(text: str, where: str) -> Pin | UnreadPin:
    """Reads a path or URL that stands alone, without `name @` before it."""
    location, _, marker = text.partition("; " if "://" in text else ";")
    location = location.strip()
    egg = re.search(r"[#&]egg=([\w.-]+)", location)
    pin = pin_at(egg[1], location, where) if egg else _archive_pin(location, where)
    if pin is None:
        name = _file_name(location)
        shown = f"the folder {name!a}" if name.startswith(".") else name
        return UnreadPin(shown, where, is_named=False)
    return replace(pin, marker=parse_marker(marker, where)) if marker else pin


def _is_location(text: str) -> bool:
    start = re.split(r"[=<>@;\s]", text)[0]
    return start.startswith(".") or "/" in start or "\\" in start or start.endswith(ARCHIVES)


def parse_requirement(text: str, where: str) -> Pin:
    """Reads a requirement of PEP 508, or else one as conda spells it."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        # With a space or a word after `==`, it is more likely a slip than conda's spelling.
        if re.search(r"(?<![=<>,])\s+(?![=<>!~,\s])|==\s*[^\d\s]", text):
            raise unreadable(text, where) from None
        return conda_specs.parse(text, where)
    check_name(requirement.name, where)
    if requirement.url:
        return replace(pin_at(requirement.name, requirement.url, where), marker=requirement.marker)
    name, clauses = package_name(requirement.name), sorted(requirement.specifier, key=str)
    arbitrary = [clause.version for clause in clauses if clause.operator == "==="]
    if name in MEASURED and not all(map(version_ranges.parse_version, arbitrary)):
        raise unreadable(text, where)
    return Pin(name, where, (tuple(clauses),), requirement.marker)


def _parse_pin_or_setting(text: str, where: str) -> Pin | Setting:
    setting = re.fullmatch(r"(\w+)\s*==?\s*(\S+)", text)
    if setting and setting[1].lower() in SETTINGS:
        return Setting(setting[1].lower(), where, setting[2])
    return parse_requirement(text, where)


def read_spec(spec: str, where: str) -> Iterator[Declaration]:
    """Reads a list such as `torch>=2.1,<2.9,python==3.11,os=linux`."""
    for part in re.split(r",(?!\s*[<>=!~])", spec):
        if not part.strip():
            continue
        entry = _parse_pin_or_setting(part.strip(), where)
        if isinstance(entry, Pin):
            entry = replace(entry, versions=version_ranges.widened(entry.versions), conda_name=None)
        yield entry


def _include(location: str, where: str, is_constraint: bool) -> Include:
    if location.startswith("file:"):
        from urllib.request import url2pathname

        location = url2pathname(urlsplit(location).path)
    elif "://" in location:
        raise UsageError(f"{where}: a file at a URL is not fetched; save it, and include the copy")
    return Include(location, where, is_constraint)


def _read_options(text: str, where: str) -> Iterator[Declaration | Include]:
    words = shlex.shlex(text, posix=True)
    words.whitespace_split = True
    words.commenters = words.escape = ""  # A backslash belongs to a Windows path.
    try:
        options = _option_parser().parse_args(list(words))
    except ValueError as error:
        raise UsageError(f"{where}: can't read pip's options: {error}") from None
    for location in options.requirement:
        yield _include(location, where, is_constraint=False)
    for location in options.constraint:
        yield _include(location, where, is_constraint=True)
    for location in options.editable:
        yield _parse_location(location, where)


def read_line(line: str, where: str) -> Iterator[Declaration | Include]:
    """Reads one line of a requirements file, with its continuation lines joined."""
    line = re.split(r"(?:^|\s)#", line)[0]
    text, *options = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
    text = text.strip()
    if conda_specs.is_package_file(text):
        yield from conda_specs.read_package_file(text, where)
    elif _is_location(text) and "::" not in text:
        yield _parse_location(text, where)
    elif text:
        yield _parse_pin_or_setting(text, where)
    if options:
        yield from _read_options(options[0], where)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Joins the lines that end in a backslash. As in pip, a comment is never continued."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        is_comment = line.lstrip().startswith("#")
        if line.rstrip().endswith("\\") and not is_comment:
            parts.append(line.rstrip().removesuffix("\\"))
            continue
        yield number - len(parts), ("".join(parts) + (" " if is_comment else "") + line).strip()
        parts = []


def read(text: str, path: str) -> Iterator[Declaration | Include]:
    previous = ""
    for number, line in _logical_lines(text):
        where = f"{path}, line {number}"
        editable = _EDITABLE_COMMENT.fullmatch(previous)
        if editable and line.startswith("-e "):
            yield parse_requirement(editable[1], where)
        elif line.startswith("# platform:"):
            yield from conda_specs.read_platform(line.partition(":")[2].strip(), where)
        elif line != "@EXPLICIT" and not line.startswith(conda_specs.MAMBA_TITLE):
            yield from read_line(line, where)
        previous = line
