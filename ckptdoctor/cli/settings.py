"""`[tool.ckptdoctor]` in the nearest `pyproject.toml`."""

import os
from typing import Any, NamedTuple

from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.text_files import read_text, read_toml

SINGLE_VALUES = {"index-url": (str, "text"), "offline": (bool, "true or false")}


class Settings(NamedTuple):
    targets: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    index_url: str | None = None
    offline: bool = False


def _nearest() -> str | None:
    folder = os.getcwd()
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return path


def _table(text: str, path: str) -> dict[str, Any]:
    tools = read_toml(text, path).get("tool")
    table = tools.get("ckptdoctor", {}) if isinstance(tools, dict) else {}
    expected = f"{path}: [tool.ckptdoctor] takes targets and ignore, as lists of text"
    if not isinstance(table, dict):
        raise UsageError(expected)
    for key, value in table.items():
        if key in SINGLE_VALUES:
            kind, words = SINGLE_VALUES[key]
            if not isinstance(value, kind):
                raise UsageError(f"{path}: [tool.ckptdoctor] takes {key} as {words}")
        elif key not in ("targets", "ignore"):
            raise UsageError(f"{expected}, and index-url and offline; it has no setting {key!a}")
        elif not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise UsageError(f"{expected}; {key} is not such a list")
    return table


def _check_codes(codes: list[str], path: str) -> None:
    from ckptdoctor.rules import registry

    for code in codes:
        if code not in registry.rules():
            raise UsageError(f"{path}: there is no code {code} to ignore")


def load() -> Settings:
    path = _nearest()
    if path is None:
        return Settings()
    text = read_text(path)
    if "ckptdoctor" not in text:  # Most projects have no settings, and parsing takes time.
        return Settings()
    table = _table(text, path)
    if "ignore" in table:
        _check_codes(table["ignore"], path)
    targets = []
    for target in table.get("targets", ()):
        beside = os.path.join(os.path.dirname(path), target)
        targets.append(beside if os.path.isfile(beside) else target)
    ignore = tuple(table.get("ignore", ()))
    return Settings(tuple(targets), ignore, table.get("index-url"), table.get("offline", False))
