"""conda's ways to name a package: a spec such as `pytorch::pytorch=1.8=*cpu*`, or its file's URL.

Source: `conda/models/match_spec.py`. Versions are compared as PEP 440 has it, where they follow it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote

from packaging.specifiers import InvalidSpecifier, Specifier

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.pins import (
    MEASURED,
    Pin,
    Setting,
    check_name,
    package_name,
    unreadable,
)
from ckptdoctor.environments.version_ranges import ANY, Range, VersionSet

MAMBA_TITLE = "List of packages in environment"
SYSTEMS = {"linux": "linux", "osx": "macos", "win": "windows"}
PIP_BUILDS = ("pypi_0", "<pip>", "dev_0")  # what conda lists for a package that pip installed

_SPEC = re.compile(
    r"""
    (?P<name>\w[\w.-]*)
    (?:
        (?:\ |(?=[=<>!~]))
        (?P<version>(?:[=<>!~]*[\w*(][\w.*+!()]*[,|])*[=<>!~]*[\w*(][\w.*+!()]*)
        (?:[ =](?P<build>[\w.*+]+|<pip>))?
    )?
    """,
    re.VERBOSE | re.ASCII,
)
_BRACKET_FIELD = re.compile(r"""(\w+) *= *(?:'([^']*)'|"([^"]*)"|([^\s,'"]+))[, ]*""")
_CANONICAL = re.compile(r"(.+)-(\d+\.[^-]*)-([^-]+)")  # as `conda list --canonical` prints it
_PACKAGE_FILE = re.compile(r"(?:([^#]*)/)?([\w.-]+)-(\d[^-/]*)-[^-/]+\.(?:conda|tar\.bz2)(?:#.*)?")


def _clause(text: str, has_build: bool) -> Range:
    version = text.lstrip("=<>!~")
    operator = text.removesuffix(version)
    is_series = version.endswith("*") or (operator == "=" and not has_build)
    version = version.removesuffix("*").removesuffix(".")
    if not version:
        return ()
    if not version[0].isdigit() or "*" in version or set(version) & set("()"):
        raise InvalidSpecifier(text)
    if operator in ("", "=", "=="):
        return (version_ranges.series(version) if is_series else version_ranges.exactly(version),)
    return (Specifier(operator + version + (".*" if operator == "!=" and is_series else "")),)


def _versions(text: str, has_build: bool) -> VersionSet:
    if "," in text or "|" in text:  # In `pytorch=1.8|1.9`, the `=` only ends the name.
        text = re.sub(r"^=(?!=)", "", text)
    return tuple(
        tuple(clause for part in alternative.split(",") for clause in _clause(part, has_build))
        for alternative in text.split("|")
    )


def _follows_pep_440(versions: VersionSet) -> bool:
    return all(clause.operator != "===" for clauses in versions for clause in clauses)


def pin_of(name: str, version: str, build: str | None, where: str) -> Pin:
    """A version that can't be read is an error for torch, Python and numpy, and else is noted."""
    check_name(name, where)
    conda_name = None if build in PIP_BUILDS else name.lower()
    pin = Pin(package_name(name), where, ANY, conda_name=conda_name)
    try:
        versions = _versions(version, has_build=build is not None)
    except InvalidSpecifier:
        versions = None
    if pin.name in MEASURED and (versions is None or not _follows_pep_440(versions)):
        raise unreadable(f"{name}{version if version[0] in '=<>!~' else ' ' + version}", where)
    return replace(pin, is_unread=True) if versions is None else replace(pin, versions=versions)


def _bracket_fields(text: str) -> dict[str, str] | None:
    """Reads the inside of `[version='>=1.8', build=*cpu*]`."""
    if _BRACKET_FIELD.sub("", text):
        return None
    return {key: "".join(values) for key, *values in _BRACKET_FIELD.findall(text)}


def parse(text: str, where: str) -> Pin:
    spec, _, brackets = text.partition("[")
    fields = _bracket_fields(brackets.removesuffix("]"))
    spec = " ".join(spec.rpartition("::")[2].split())
    spec = re.sub(r" ?([=<>!~,|]+) ?", r"\1", spec)
    found = _SPEC.fullmatch(spec)
    if found is None or fields is None:
        raise unreadable(text, where)
    if not found["version"] and (canonical := _CANONICAL.fullmatch(spec)):
        return pin_of(canonical[1], canonical[2], canonical[3], where)
    version = fields.get("version", found["version"] or "").replace(" ", "")
    return pin_of(found["name"], version, found["build"], where)


def read_platform(platform: str, where: str) -> Iterator[Setting]:
    """Yields the system of a platform such as `linux-64`, and nothing for `noarch`."""
    system, _, machine = platform.partition("-")
    if system in SYSTEMS and machine:
        yield Setting("os", where, SYSTEMS[system])


def is_package_file(text: str) -> bool:
    is_pip_requirement = re.match(r"[\w.-]+ *@", text)
    return not is_pip_requirement and bool(_PACKAGE_FILE.fullmatch(text))


def read_package_file(url: str, where: str) -> Iterator[Pin | Setting]:
    found = _PACKAGE_FILE.fullmatch(unquote(url))
    if found is None:
        raise unreadable(url, where)
    yield pin_of(found[2], found[3], "", where)
    yield from read_platform((found[1] or "").rpartition("/")[2], where)
