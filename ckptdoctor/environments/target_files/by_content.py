"""Chooses the reader of a target file mostly by its content, as people name such files freely."""

import json
import os
import re
from collections.abc import Iterable

from ckptdoctor.environments.pins import Declaration, Include
from ckptdoctor.environments.target_files import (
    conda_environment,
    lock_files,
    package_lists,
    pyproject,
    requirements,
)
from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.text_files import read_toml

_JSON = re.compile(r"\s*(\{|\[\s*\{)")
_TOML_TABLE = re.compile(r"^[ \t]*\[\[? *[\w\"'][\w\"'. -]*\]", re.MULTILINE)
_CONDA_KEY = re.compile(r"^[ \t]*[\"']?(name|channels|dependencies)[\"']? *:(?!:)", re.MULTILINE)
_KNOWN = "no lock file, pyproject.toml, conda environment, package list or output of `env --json`"


def _read_json(text: str, path: str) -> Iterable[Declaration | Include]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if isinstance(document, list):
        return package_lists.read_records(document, path)
    if "target" in document:
        return requirements.read_spec(document["target"], path)
    if "dependencies" in document:
        return conda_environment.read(text.expandtabs(), path)
    if "packages" in document:
        return package_lists.read_records(document["packages"], path)
    return lock_files.read_pipenv(document, path)


def _read_toml(text: str, path: str) -> Iterable[Declaration | Include]:
    document = read_toml(text, path)
    if "package" in document or "packages" in document:
        return lock_files.read_toml_lock(document, path)
    return pyproject.read(document, path)


def _entries(text: str, path: str) -> Iterable[Declaration | Include]:
    if not text.strip():
        return ()
    suffix = os.path.splitext(path)[1].lower()
    has_yaml_name = suffix in (".yml", ".yaml")
    if suffix == ".json" or (_JSON.match(text) and not has_yaml_name):
        return _read_json(text, path)
    if suffix == ".toml":
        return _read_toml(text, path)
    if _CONDA_KEY.search(text) or (has_yaml_name and "{" in text):
        return conda_environment.read(text, path)
    if _TOML_TABLE.search(text):
        return _read_toml(text, path)
    if package_lists.is_table(text):
        return package_lists.read_table(text, path)
    return requirements.read(text, path)


def read(text: str, path: str) -> list[Declaration | Include]:
    try:
        return list(_entries(text, path))
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{path} is {_KNOWN}: a field is missing or of the wrong type") from None
