"""The lock files of uv, Poetry, PDM and Pipenv, and `pylock.toml`."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.markers import Marker

from ckptdoctor.environments import version_ranges
from ckptdoctor.environments.pins import Pin, TomlTable, package_name
from ckptdoctor.environments.target_files import poetry, requirements


def _marker(package: TomlTable, where: str) -> Marker | None:
    """A lock doesn't say which extras and groups are installed, so any of them may be."""
    found = package.get("resolution-markers") or package.get("marker") or package.get("markers")
    if isinstance(found, dict):  # Poetry's, by group. A group that is not listed has no marker.
        if set(found) != set(package.get("groups", found)):
            return None
        found = list(found.values())
    if not found:
        return None
    text = found if isinstance(found, str) else " or ".join(f"({each})" for each in found)
    if re.search(r"\b(extras?|dependency_groups)\b", text):
        return None
    return requirements.parse_marker(text, where)


def _pin(name: str, specifier: str | None, package: TomlTable, path: str) -> Pin:
    where = f"{path}, package {name}"
    if specifier is None:
        location = package.get("file") or package.get("path") or ""
        pin = requirements.pin_at(name, location, where)
    else:
        pin = requirements.parse_requirement(package_name(name) + specifier, where)
    return replace(pin, marker=_marker(package, where), is_choice=True)


def read_toml_lock(document: TomlTable, path: str) -> Iterator[Pin]:
    for package in document.get("package") or document["packages"]:
        specifier = "==" + package["version"] if "version" in package else None
        yield _pin(package["name"], specifier, package, path)
    metadata = document.get("metadata", {})
    pythons = [target.get("requires_python") for target in metadata.get("targets", ())]
    pythons += [document.get("requires-python"), metadata.get("python-versions")]
    where = f"{path}, Python version"
    if allowed := [poetry.parse_versions(text, where) for text in pythons if text]:
        yield Pin("python", where, version_ranges.union(allowed))


def read_pipenv(document: TomlTable, path: str) -> Iterator[Pin]:
    for name, package in document["default"].items():
        yield _pin(name, package.get("version"), package, path)
    requires = document["_meta"].get("requires", {})
    if python := requires.get("python_full_version") or requires.get("python_version"):
        yield requirements.parse_requirement(f"python=={python}", f"{path}, Python version")
