"""Poetry's way to write versions and dependencies."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, Specifier
from packaging.version import InvalidVersion, Version

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.pins import Pin, TomlTable, package_name, unreadable
from ckptdoctor.environments.target_files import requirements
from ckptdoctor.environments.version_ranges import ANY, Range, VersionSet
from ckptdoctor.knowledge.versions import spelled
from ckptdoctor.model.errors import UsageError

LOCATIONS = ("url", "path", "file", "git")


def _up_to_next(version: str, position: int) -> Range:
    """Allows the versions from this one on, until the number at the position changes."""
    release = Version(version).release
    limit = spelled((*release[:position], release[position] + 1))
    return Specifier(f">={Version(version).public}"), Specifier(f"<{limit}")


def _clause(text: str) -> Range:
    version = text.lstrip("^~=<>!")
    operator = text.removesuffix(version)
    version = re.sub(r"(\.[xX*])+$", ".*", version)
    if version in ("*", "*.*", "x"):
        return ()
    if operator == "^":
        release = Version(version).release
        nonzero = [position for position, number in enumerate(release) if number]
        return _up_to_next(version, nonzero[0] if nonzero else len(release) - 1)
    if operator == "~":
        return _up_to_next(version, min(1, len(Version(version).release) - 1))
    if operator in ("", "=", "==", "!="):
        return (Specifier(("!=" if operator == "!=" else "==") + version),)
    return (Specifier(operator + version.removesuffix(".*").partition("+")[0]),)


def parse_versions(text: str, where: str) -> VersionSet:
    """Reads a constraint such as `^2.1`, `~1.13.1` or `>=1.8 <2 || 2.1.*`."""
    alternatives = []
    for alternative in re.split(r"\|\|?", text):
        parts = re.sub(r"([\^~=<>])\s+", r"\1", alternative).replace(",", " ").split()
        try:
            alternatives.append(tuple(clause for part in parts for clause in _clause(part)))
        except (InvalidSpecifier, InvalidVersion):
            raise unreadable(text, where) from None
    return tuple(alternatives)


def _python_marker(versions: VersionSet) -> str:
    def comparison(clause: Specifier) -> str:
        is_full = clause.version.removesuffix(".*").count(".") > 1
        variable = "python_full_version" if is_full else "python_version"
        return f"{variable} {clause.operator} '{clause.version}'"

    return " or ".join(" and ".join(map(comparison, clauses)) for clauses in versions)


def _marker(fields: TomlTable, where: str) -> Marker | None:
    conditions = [fields["markers"]] if "markers" in fields else []
    if "platform" in fields:
        conditions.append(f"sys_platform == '{fields['platform']}'")
    pythons = version_ranges.widened(parse_versions(fields.get("python", "*"), where))
    if all(pythons):
        conditions.append(_python_marker(pythons))
    if not conditions:
        return None
    return requirements.parse_marker(" and ".join(f"({each})" for each in conditions), where)


def _pin(name: str, fields: TomlTable, where: str) -> Pin:
    location = next((fields[key] for key in LOCATIONS if key in fields), None)
    if location is not None:
        pin = requirements.pin_at(name, location, where)
    else:
        versions = parse_versions(fields["version"], where) if "version" in fields else ANY
        pin = Pin(package_name(name), where, versions)
    return replace(pin, marker=_marker(fields, where))


def read_dependencies(table: TomlTable, path: str) -> Iterator[tuple[Pin, bool]]:
    """Yields each pin, and whether it is optional."""
    for name, value in table.items():
        where = f"{path}, dependency {name}"
        is_list = isinstance(value, list)
        for fields in value if is_list else [value]:
            if isinstance(fields, str):
                fields = {"version": fields}
            if not isinstance(fields, dict):
                raise UsageError(f'{where}: write the version in quotes, as in "{fields}"')
            pin = replace(_pin(name, fields, where), is_choice=is_list)
            yield pin, bool(fields.get("optional"))
