"""Reads a declared target from a spec, a requirements or lock file, or `env --json`."""

import json
import os
import re
from collections.abc import Iterator

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from ckptdoctor.environments.environment import canonical
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.text_files import read_text, read_toml

SETTINGS = ("os", "device", "gpus")
CONDA_NAMES = {"pytorch": "torch", "pytorch-cpu": "torch", "pytorch-gpu": "torch"}
# By name, a version specifier or the value of a setting; and the marker under which it holds.
Entry = tuple[str, str, Marker | None]


def _entry(text: str, where: str) -> Entry:
    if (found := re.fullmatch(r"(\w+)\s*==?\s*(\S+)", text)) and found[1] in SETTINGS:
        return found[1], found[2], None
    if found := re.fullmatch(r"(?:[\w-]+::)?([\w.-]+)=(\d[^=]*?)(?:\.?\*)?(?:=.*)?", text):
        text = f"{found[1]}=={found[2].replace('_', '.')}"  # as conda spells it
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        hint = "write it like torch==1.4.0 or torch>=2.1,<2.9"
        raise UsageError(f"{where}: can't read {text!r}; {hint}") from None
    name, specifier = canonical(requirement.name), str(requirement.specifier)
    if wheel := re.search(r"-(\d[\w.]*)(?:(?:\+|%2B)[\w.]+)?-[^/]*\.whl", requirement.url or ""):
        specifier = f"=={wheel[1]}"
    return CONDA_NAMES.get(name, name), specifier, requirement.marker


def _of_requirements(text: str, path: str, seen: tuple[str, ...]) -> Iterator[Entry]:
    for number, line in enumerate(text.replace("\\\n", " ").split("\n"), 1):
        line = re.sub(r"(^|\s)#.*|\s--[\w-]+[= ].*", "", line).strip()
        if included := re.fullmatch(r"(?:-r\s*|--requirement[= ]\s*)(.+)", line):
            yield from _of_file(os.path.join(os.path.dirname(path), included[1]), seen)
        elif line and not re.match(r"[-./_]|[\w+]+://|\w:\\", line):  # options, paths and URLs
            yield _entry(line, f"{path}, line {number}")


def _of_conda_file(text: str, path: str) -> Iterator[Entry]:
    listed = re.split(r"^\w", text.partition("dependencies:")[2], flags=re.MULTILINE)[0]
    for item in re.findall(r"^\s*- +['\"]?([a-zA-Z][^#'\"\n]*?)['\"]?\s*(?:#.*)?$", listed, re.M):
        if not item.endswith(":") and "://" not in item:
            yield _entry(re.sub(r"^[\w-]+::", "", item), path)


def _of_json(text: str, path: str) -> Iterator[Entry]:
    document = json.loads(text)
    if "target" in document:
        yield from _of_spec(document["target"], path)
        return
    for name, package in document["default"].items():  # Pipfile.lock
        marker = f"; {package['markers']}" if "markers" in package else ""
        yield _entry(name + package.get("version", "") + marker, path)
    if python := document["_meta"].get("requires", {}).get("python_version"):
        yield _entry(f"python=={python}", path)


def _of_lock(text: str, path: str) -> Iterator[Entry]:
    """uv, Poetry, PDM and pylock.toml. One that has several versions of a package gets them all."""
    document = read_toml(text, path)
    versions: dict[str, list[str]] = {}
    for package in document.get("package") or document["packages"]:
        pin = _entry(f"{package['name']}=={package.get('version', '0')}", path)
        versions.setdefault(pin[0], []).append(pin[1])
    yield from ((name, " ".join(pins), None) for name, pins in versions.items())
    if python := document.get("requires-python"):
        yield _entry(f"python{python}", path)


def _of_file(path: str, seen: tuple[str, ...]) -> Iterator[Entry]:
    if os.path.realpath(path) in seen:
        raise UsageError(f"{path} includes itself")
    text = read_text(path)
    try:
        if text.lstrip().startswith("{"):
            yield from _of_json(text, path)
        elif re.search(r"^\[\[packages?\]\]", text, re.MULTILINE):
            yield from _of_lock(text, path)
        elif re.search(r"^dependencies:", text, re.MULTILINE):
            yield from _of_conda_file(text, path)
        else:
            yield from _of_requirements(text, path, (*seen, os.path.realpath(path)))
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{path} is no lock file and no output of `env --json`") from None


def _of_spec(spec: str, where: str) -> Iterator[Entry]:
    for part in re.split(r",(?!\s*[<>=!~])", spec):
        if part.strip():
            yield _entry(part.strip(), where)


def entries(spec: str) -> list[Entry]:
    is_path = re.fullmatch(r"[^=<>]*([/\\][^=<>]*|\.(txt|in|lock|toml|json|ya?ml))", spec)
    found = list(
        _of_file(spec, ()) if is_path or os.path.isfile(spec) else _of_spec(spec, "target")
    )
    if not found:
        raise UsageError(f"the target {spec!r} names no package")
    return found
