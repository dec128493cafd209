"""`[tool.ckptdoctor]` in the nearest `pyproject.toml`."""

import os
from typing import NamedTuple

from ckptdoctor.model.errors import UsageError
from ckptdoctor.model.text_files import read_text, read_toml


class Settings(NamedTuple):
    targets: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


def _nearest() -> str | None:
    folder = os.getcwd()
    while not os.path.isfile(path := os.path.join(folder, "pyproject.toml")):
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return path


def load() -> Settings:
    path = _nearest()
    if path is None or "tool.ckptdoctor" not in (text := read_text(path)):
        return Settings()
    from ckptdoctor.rules import table

    found = read_toml(text, path).get("tool", {}).get("ckptdoctor", {})
    for key, value in found.items() if isinstance(found, dict) else [("", None)]:
        is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
        if key not in Settings._fields or not is_list:
            raise UsageError(
                f"{path}: [tool.ckptdoctor] takes targets and ignore, as lists of text"
            )
    if strange := [code for code in found.get("ignore", ()) if code not in table.rules()]:
        raise UsageError(f"{path}: there is no code {strange[0]} to ignore")
    beside = {
        target: os.path.join(os.path.dirname(path), target) for target in found.get("targets", ())
    }
    targets = (file if os.path.isfile(file) else target for target, file in beside.items())
    return Settings(tuple(targets), tuple(found.get("ignore", ())))
