"""Reads the source of a library as text, installed or declared. Nothing is imported."""

from collections.abc import Callable
from typing import TypeVar

from ckptdoctor.environments.environment import Environment
from ckptdoctor.environments.finder import ModulePath
from ckptdoctor.remote.index import IndexFailure

LARGEST_SOURCE = 5_000_000
Learned = TypeVar("Learned")


def source_text(file: ModulePath | str) -> str:
    """Empty if there is no such file. Raises IndexFailure if it can't be fetched."""
    file = ModulePath(file) if isinstance(file, str) else file
    return (file.read(LARGEST_SOURCE) or b"").decode(errors="replace")


def from_source(
    environment: Environment, package: str, read: Callable[[ModulePath], Learned]
) -> Learned | None:
    """What `read` makes of a package's folder. None if there is none, or if a fetch fails."""
    folder = environment.package(package)
    try:
        return None if folder is None else read(folder)
    except IndexFailure as failure:
        environment.note_failure(failure)
        return None
