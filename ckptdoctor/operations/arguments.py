"""The keyword arguments that every judging function takes."""

import os
from collections.abc import Iterable
from typing import TypedDict

from ckptdoctor.diagnosis.options import Options
from ckptdoctor.remote.index import IndexSettings

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


class Judging(TypedDict, total=False):
    """Each stands for the command-line flag of the same name; `code_paths` for `--path`."""

    python: PathLike | None
    target: Paths | None
    loader: str | None
    map_location: str | None
    weights_only: bool | None
    safe_globals: Iterable[str]
    code_paths: Paths
    script: PathLike | None
    memory: int | None
    rehearsal: bool
    offline: bool
    index_url: str | None


def several(given: Paths | None) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        return (os.fspath(given),)
    return tuple(os.fspath(path) for path in given or ())


def options_of(given: Judging) -> Options:
    if unexpected := sorted(given.keys() - Judging.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unexpected[0]!r}")
    python, script, device = given.get("python"), given.get("script"), given.get("map_location")
    return Options(
        python=None if python is None else os.fspath(python),
        targets=several(given.get("target")),
        loader=given.get("loader"),
        map_location=None if device is None else str(device),
        weights_only=given.get("weights_only"),
        safe_globals=several(given.get("safe_globals")),
        code_paths=several(given.get("code_paths")),
        script=None if script is None else os.fspath(script),
        memory=given.get("memory"),
        rehearsal=given.get("rehearsal", True),
        index=IndexSettings(given.get("index_url"), given.get("offline", False)),
    )
